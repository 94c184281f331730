"""A stand-in for an OpenTelemetry collector: OTLP over HTTP, read with the official messages."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from support.server import until


class Span(NamedTuple):
    name: str
    trace: str
    id: str
    parent: str
    start: int
    end: int
    is_error: bool
    attributes: dict


def _span(sent):
    attributes = {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in sent.attributes}
    ids = (each.hex() for each in (sent.trace_id, sent.span_id, sent.parent_span_id))
    times = sent.start_time_unix_nano, sent.end_time_unix_nano
    return Span(sent.name, *ids, *times, sent.status.code == 2, attributes)


class Collector:
    def __init__(self):
        self.bodies, self.spans = bodies, spans = [], []

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                bodies.append(body := self.rfile.read(int(self.headers["Content-Length"])))
                for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
                    spans.extend(_span(s) for scope in resource.scope_spans for s in scope.spans)
                self.send_response(200)
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1/traces"
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def of_run(self, run):
        return [s for s in self.spans if s.attributes.get("roost.run.id") == run["runId"]]

    def tree(self, run, children):
        """The run's span and those right below it, oldest first, once that many have come."""
        (own,) = until(lambda: self.of_run(run))
        until(lambda: sum(span.parent == own.id for span in self.spans) >= children)
        return own, sorted((s for s in self.spans if s.parent == own.id), key=lambda s: s.start)

    def close(self):
        self._server.shutdown()
        self._server.server_close()
