"""Python functions as steps. sprag starts this server once, and calls it for each step."""

import statistics

from mcp.server.mcpserver import MCPServer
from pydantic import BaseModel

server = MCPServer("tools")


class Summary(BaseModel):
    mean: float
    outliers: list[float]


@server.tool()
def summarize(values: list[float]) -> Summary:
    """Give the mean, and the values that are more than twice the median."""
    limit = 2 * statistics.median(values)
    return Summary(mean=statistics.mean(values), outliers=[value for value in values if value > limit])


if __name__ == "__main__":
    server.run()
