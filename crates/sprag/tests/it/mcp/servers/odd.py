"""A stdio server with the habits that break clients. Its arguments name them, and it logs what it does to files."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import Any

habits = sys.argv[1:]
PAGES = {None: (["stock.list", "stock_list"], "empty"), "empty": ([], ""), "": (["reply"], None)}
output = threading.Lock()


def note(file: str, line: object) -> None:
    with Path(file).open("a") as log:
        log.write(f"{line}\n")


def say(line: str) -> None:
    with output:
        sys.stdout.write(line + "\n")
        sys.stdout.flush()


def send(**message: Any) -> None:
    say('[boot] a log line\n{"level": "info", "id": 1, "result": "a log in JSON"}\n')
    say(json.dumps({"jsonrpc": "2.0", **message}))


def wait_for(file: str) -> None:
    while not Path(file).exists() and Path("pids").exists():
        time.sleep(0.01)


def page(cursor: str | None) -> dict[str, Any]:
    names, following = PAGES[cursor]
    if cursor == "":
        if "circle" in habits:
            following = "empty"
        if "twins" in habits:
            names = ["stock_list"]
        if "half" in habits:
            return {}
    hints = {"stock.list": {"readOnlyHint": True}, "stock_list": {"idempotentHint": True}}
    tools = [{"name": name, "inputSchema": {"type": "object"}, "annotations": hints.get(name)} for name in names]
    return {"tools": tools, "nextCursor": following}


def call(request: int, params: dict[str, Any]) -> None:
    name, args = params["name"], params["arguments"]
    note("calls", json.dumps(params))
    result: Any = {"content": [], "structuredContent": {"tool": name, "pid": os.getpid()}}
    match name:
        case "reply":
            result = args["results"][int(params.get("requestState", 0))] if "results" in args else args
        case "raw":
            return say(args["line"].replace("ID", str(request)))
        case "huge":
            return say("x" * (33 << 20))
        case "env":
            result["structuredContent"] = {"cwd": os.getcwd(), **{key: os.environ.get(key) for key in args["names"]}}
        case "hold":
            note(f"{args['name']}.held", os.getpid())
            wait_for(f"{args['name']}.go")
        case "die":
            print("out of cheese", file=sys.stderr, flush=True)
            os._exit(3)
        case "ask":
            send(id="ping", method="ping")
            send(id="form", method="elicitation/create", params={"message": "Sure?"})
            wait_for("form.response")
        case "missing":
            return send(id=request, error={"code": -32602, "message": "no such tool"})
    send(id=request, result=result)


def serve(message: dict[str, Any]) -> None:
    params = message.get("params", {})
    match message.get("method"):
        case None:
            note(f"{message['id']}.response", json.dumps(message))
        case "server/discover" if "modern" in habits:
            send(id=message["id"], result={"supportedVersions": ["2026-07-28"]})
        case "server/discover" if "touchy" in habits:
            os._exit(1)
        case "server/discover" if "mute" in habits:
            pass
        case "initialize":
            version = "1999-01-01" if "ancient" in habits else "2025-11-25"
            send(id=message["id"], result={"protocolVersion": version, "capabilities": {"tools": {}}})
        case "tools/list":
            send(id=message["id"], result=page(params.get("cursor")))
        case "tools/call" if params["name"] == "last":
            call(message["id"], params)
            wait_for("last.go")
            os._exit(0)
        case "tools/call":
            threading.Thread(target=call, args=(message["id"], params), daemon=True).start()
        case "notifications/cancelled":
            note("cancelled", params["requestId"])
        case _ if "id" in message:
            send(id=message["id"], error={"code": -32601, "message": "unknown method"})


note("pids", os.getpid())
if "stubborn" in habits:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    note("helpers", subprocess.Popen(["sleep", "120"]).pid)
for line in sys.stdin:
    serve(json.loads(line))
if "stubborn" in habits:
    time.sleep(120)
