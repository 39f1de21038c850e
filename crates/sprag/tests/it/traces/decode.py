"""Decodes the OTLP requests in the named files with the official definitions, and prints their spans as JSON."""

import json
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status


def plain(value: AnyValue) -> object:
    kind = value.WhichOneof("value")
    assert kind is not None, "an attribute has no value"
    return [plain(item) for item in value.array_value.values] if kind == "array_value" else getattr(value, kind)


def by_key(pairs: Iterable[KeyValue]) -> dict[str, object]:
    found: dict[str, object] = {}
    for pair in pairs:
        assert pair.key not in found, f"{pair.key} is given twice"
        found[pair.key] = plain(pair.value)
    return found


def spans(body: bytes) -> Iterator[dict[str, object]]:
    request = ExportTraceServiceRequest.FromString(body)
    size = request.ByteSize()
    request.DiscardUnknownFields()
    assert request.ByteSize() == size, "a field is not in the definitions"
    for of_resource in request.resource_spans:
        for of_scope in of_resource.scope_spans:
            for span in of_scope.spans:
                assert (len(span.trace_id), len(span.span_id)) == (16, 8)
                assert 0 < span.start_time_unix_nano <= span.end_time_unix_nano
                yield {
                    "trace": span.trace_id.hex(),
                    "id": span.span_id.hex(),
                    "parent": span.parent_span_id.hex(),
                    "name": span.name,
                    "kind": Span.SpanKind.Name(span.kind),
                    "start": span.start_time_unix_nano,
                    "end": span.end_time_unix_nano,
                    "error": span.status.message if span.status.code == Status.STATUS_CODE_ERROR else None,
                    "attributes": by_key(span.attributes),
                    "resource": by_key(of_resource.resource.attributes),
                }


json.dump([span for name in sys.argv[1:] for span in spans(Path(name).read_bytes())], sys.stdout)
