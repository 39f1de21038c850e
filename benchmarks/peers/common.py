"""What the peers' scripts share: the case to run, its meter, and the line that they print.

A script is called as `SCRIPT WORKLOAD MODE N` in an empty folder, as `sprag-sample` is.
"""

import asyncio
import hashlib
import inspect
import json
import os
import sqlite3
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

STEPS_PER_RUN = 10
DATABASE = Path("state.db").resolve()
TOOL_SCHEMA = {
    "type": "function",
    "function": {
        "name": "lookup",
        "description": "Return the record stored under a key.",
        "parameters": {"type": "object", "properties": {"key": {"type": "integer"}}},
    },
}

Message = dict[str, Any]


def lookup(key: int) -> str:
    """Return the record stored under a key."""
    return hashlib.shake_128(str(key).encode()).hexdigest(512)


def tool_reply(assistant: Message) -> Message:
    """Answer the one tool call of an assistant's message."""
    (call,) = assistant["tool_calls"]
    content = lookup(**json.loads(call["function"]["arguments"]))
    return {"role": "tool", "tool_call_id": call["id"], "content": content}


def mock_url() -> str:
    return os.environ["MOCK_URL"]


def expect(actual: object, expected: object) -> None:
    if actual != expected:
        raise AssertionError(f"expected {expected!r:.200}, got {actual!r:.200}")


def expect_synced(connection: Any) -> None:
    """Check that the peer's own connection waits for the disk at each commit."""
    expect(connection.execute("PRAGMA synchronous").fetchone()[0], 2)


def side_effect(index: int) -> None:
    with Path("effects").open("a") as effects:
        effects.write(f"{index}\n")


def mark(name: str) -> None:
    """Make a system call that a tracer can find."""
    os.access(name, os.F_OK)


@dataclass
class Case:
    mode: str
    n: int
    found: dict[str, float] = field(default_factory=dict)

    @property
    def model(self) -> str:
        """The mock answers this model with `n` tool calls, and then with `answer`."""
        return f"mock-{self.n}"

    @property
    def answer(self) -> str:
        return f"done after {self.n}"

    @contextmanager
    def timed(self) -> Iterator[None]:
        mark("timed-from")
        wall, cpu = time.monotonic(), time.process_time()
        yield
        self.found |= {"wall": time.monotonic() - wall, "cpu": time.process_time() - cpu, "ended_at": time.time()}
        mark("timed-until")
        status = Path("/proc/self/status").read_text()
        self.found["memory"] = int(status.split("VmHWM:")[1].split()[0]) * 1024


def live_bytes() -> int:
    """The size of the database's pages that hold data, with those still in its log."""
    with closing(sqlite3.connect(DATABASE)) as connection:
        names = ("page_count", "freelist_count", "page_size")
        pages, free, size = (int(connection.execute(f"PRAGMA {name}").fetchone()[0]) for name in names)
    return (pages - free) * size


def main(**workloads: Callable[[Case], Any]) -> None:
    workload, mode, n = sys.argv[1:]
    case = Case(mode, int(n))
    if inspect.iscoroutine(pending := workloads[workload](case)):
        asyncio.run(pending)
    if DATABASE.exists():
        case.found["journal"] = live_bytes()
    print(json.dumps(case.found), flush=True)
