"""A server made with the official SDK. With the argument `http` it listens on loopback, and writes its port down."""

import os
import socket
import sys
from pathlib import Path
from typing import Annotated

import uvicorn
from mcp.server.mcpserver import (
    AcceptedElicitation,
    Elicit,
    ElicitationResult,
    Image,
    MCPServer,
    RequestStateSecurity,
    Resolve,
)
from mcp.server.mcpserver.exceptions import ToolError
from mcp_types import ToolAnnotations
from pydantic import BaseModel, Field

key = os.environ.get("STATE_KEY")
server = MCPServer("shop", request_state_security=RequestStateSecurity(keys=[key], ttl=86400) if key else None)


class Amount(BaseModel):
    cents: int = Field(ge=1)


class Reason(BaseModel):
    why: str


def record(line: str) -> None:
    with Path("ledger").open("a") as ledger:
        ledger.write(line + "\n")


def ask_amount() -> Elicit[Amount]:
    return Elicit("How much?", Amount)


def ask_reason(amount: Annotated[Amount, Resolve(ask_amount)]) -> Elicit[Reason]:
    return Elicit(f"Why {amount.cents}?", Reason)


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool()
def route(region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})]) -> str:
    return region


@server.tool()
def logo() -> Image:
    return Image(data=b"\x89PNG", format="png")


@server.tool()
def refuse() -> str:
    raise ToolError("the till is closed")


@server.tool()
def crash() -> str:
    record("crashed")
    os._exit(3)


@server.tool()
def tip(amount: Annotated[ElicitationResult[Amount], Resolve(ask_amount)]) -> str:
    """Give a tip."""
    if not isinstance(amount, AcceptedElicitation):
        return amount.action
    record(f"tip {amount.data.cents}")
    return "thanks"


@server.tool()
def refund(amount: Annotated[Amount, Resolve(ask_amount)], reason: Annotated[Reason, Resolve(ask_reason)]) -> str:
    record(f"refund {amount.cents} {reason.why}")
    return "refunded"


if sys.argv[1:] == ["http"]:
    listener = socket.create_server(("127.0.0.1", 0))
    Path("port").write_text(f"{listener.getsockname()[1]}\n")
    uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="error")).run([listener])
else:
    server.run()
