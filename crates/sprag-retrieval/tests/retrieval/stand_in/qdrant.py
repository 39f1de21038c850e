"""Stands in for a Qdrant server, with the official client's models and its local mode.

It prints its port, and ends when its input does. The first part of a path says how to behave: `new`, `old` (version
1.15), or `cut-NAME-N`, which refuses every change after the first N that came by that path.
"""

import json
import os
import sys
import threading
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, TypeVar

from pydantic import BaseModel, TypeAdapter
from qdrant_client import models
from qdrant_client.local.qdrant_local import QdrantLocal

KEY = "stand-in-key"
Model = TypeVar("Model", bound=BaseModel)

local = QdrantLocal(":memory:")
lock = threading.Lock()
indexed: defaultdict[str, dict[str, models.PayloadIndexInfo]] = defaultdict(dict)
changes: Counter[str] = Counter()


class Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def fields(condition: Any, prefix: str = "") -> Iterator[str]:
    """The payload fields that a filter names."""
    if isinstance(condition, list):
        for inner in condition:
            yield from fields(inner, prefix)
    elif isinstance(condition, dict):
        if "nested" in condition:
            yield from fields(condition["nested"]["filter"], condition["nested"]["key"] + "[].")
        elif "key" in condition:
            yield prefix + condition["key"]
        else:
            yield from fields(list(condition.values()), prefix)


def read(model: type[Model], body: bytes) -> Model:
    return model.model_validate_json(body, strict=True, extra="forbid")


def look(name: str, route: str, body: bytes) -> Any:
    if route == "POST points":
        wanted = read(models.PointRequest, body)
        return local.retrieve(name, wanted.ids, wanted.with_payload or False)
    if route == "POST points/count":
        return local.count(name, read(models.CountRequest, body).filter)
    if route == "POST points/scroll":
        page = read(models.ScrollRequest, body)
        points, offset = local.scroll(name, page.filter, page.limit or 10, with_payload=page.with_payload or False)
        assert offset is None or isinstance(offset, int | str)
        return models.ScrollResult(points=points, next_page_offset=offset)
    if route == "POST points/query":
        query = read(models.QueryRequest, body)
        assert isinstance(query.query, list | models.SparseVector)
        return local.query_points(
            name,
            models.NearestQuery(nearest=query.query),
            query.using,
            query_filter=query.filter,
            limit=query.limit or 10,
            with_payload=query.with_payload or False,
        )
    raise Refusal(404, f"no route {route}")


def change(name: str, route: str, body: bytes) -> Any:
    if route == "PUT index":
        index = read(models.CreateFieldIndex, body)
        assert isinstance(index.field_schema, models.PayloadSchemaType)
        indexed[name][index.field_name] = models.PayloadIndexInfo(data_type=index.field_schema, points=0)
        return models.UpdateResult(status=models.UpdateStatus.COMPLETED)
    if route == "PUT points":
        points = read(models.PointsList, body)
        return local.upsert(name, points.points, points.update_filter)
    if route == "POST points/delete":
        return local.delete(name, read(models.FilterSelector, body))
    if route == "POST points/payload":
        payload = read(models.SetPayload, body)
        assert payload.filter is not None
        return local.set_payload(name, payload.payload, payload.filter)
    raise Refusal(404, f"no route {route}")


def answer(manner: str, name: str, route: str, query: str, body: bytes) -> Any:
    if route == "GET exists":
        return models.CollectionExistence(exists=local.collection_exists(name))
    if manner.startswith("cut-") and (route == "PUT " or query.startswith("wait")):
        changes[manner] += 1
        if changes[manner] > int(manner.rsplit("-", 1)[1]):
            raise Refusal(503, "cut off")
    if route == "PUT ":
        if local.collection_exists(name):
            raise Refusal(409, f"Collection `{name}` already exists!")
        made = read(models.CreateCollection, body)
        return local.create_collection(name, made.vectors, made.sparse_vectors, made.metadata)
    if not local.collection_exists(name):
        raise Refusal(404, f"Collection `{name}` doesn't exist!")
    if route == "GET ":
        return local.get_collection(name).model_copy(update={"payload_schema": indexed[name]})
    if route == "DELETE ":
        indexed.pop(name, None)
        return local.delete_collection(name)
    sent = json.loads(body)
    if unindexed := set(fields([sent.get("filter"), sent.get("update_filter")])) - set(indexed[name]):
        raise Refusal(400, f"strict mode needs an index for {unindexed}")
    if query == "wait=true&ordering=strong":
        return change(name, route, body)
    assert query == "consistency=majority", query
    return look(name, route, body)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def reply(self, body: bytes) -> Any:
        path, _, query = self.path.partition("?")
        _, manner, *parts = path.split("/")
        if self.headers.get("api-key") != KEY:
            raise Refusal(401, f"the key {self.headers.get('api-key')} is not valid")
        if parts == [""]:
            return models.VersionInfo(title="stand-in", version="1.15.5" if manner == "old" else "1.16.0")
        if parts[0] != "collections":
            raise Refusal(404, "no such path")
        result = answer(manner, parts[1], f"{self.command} {'/'.join(parts[2:])}", query, body)
        return {"result": result, "status": "ok", "time": 0.0}

    def serve(self) -> None:
        length = int(self.headers.get("content-length", 0))
        body = self.rfile.read(length)
        with lock:
            try:
                status, data = 200, ANY.dump_json(self.reply(body))
            except (Refusal, ValueError, AssertionError) as error:
                status = error.status if isinstance(error, Refusal) else 400
                data = json.dumps({"status": {"error": repr(error)}}).encode()
        self.send_response(status)
        self.send_header("content-length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_PUT = do_POST = do_DELETE = serve

    def log_message(self, format: str, *args: Any) -> None:
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Tests kill their clients."""
        if not isinstance(sys.exc_info()[1], ConnectionError):
            super().handle_error(request, client_address)


ANY: TypeAdapter[Any] = TypeAdapter(Any)

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    server = Server(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(server.server_address[1], flush=True)
    sys.stdin.read()
    os._exit(0)
