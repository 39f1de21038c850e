"""Uses sprag's MCP server through the official client, and prints what it saw.

Usage: visitor.py auto|legacy URL|COMMAND...
"""

import asyncio
import json
import sys

from mcp import Client, MCPError, StdioServerParameters


async def visit(client: Client) -> dict[str, object]:
    heard: list[str | None] = []

    async def note(progress: float, total: float | None, message: str | None) -> None:
        heard.append(message)

    tools = await client.list_tools()
    greeted = await client.call_tool("greet", {"name": "Ada", "title": None}, progress_callback=note)
    parked = (await client.call_tool("confirm")).structured_content
    answered = await client.call_tool("sprag_answer", {"run": parked["run"], "value": True})
    errors = [(await client.call_tool(name)).is_error for name in ("greet", "doomed")]
    unknown = None
    try:
        await client.call_tool("nothing")
    except MCPError as error:
        unknown = error.code
    return {
        "version": client.protocol_version,
        "tools": len(tools.tools),
        "greeting": greeted.structured_content["outputs"],
        "progress": heard[1:],
        "parked": parked["status"],
        "answered": answered.structured_content["outputs"],
        "errors": errors,
        "unknown": unknown,
    }


async def main(mode: str, target: str, *args: str) -> None:
    server = StdioServerParameters(command=target, args=list(args)) if args else target
    async with Client(server, mode=mode) as client:
        print(json.dumps(await visit(client)))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
