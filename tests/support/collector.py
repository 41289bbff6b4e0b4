"""An OTLP receiver on loopback that decodes the real protobuf, and a Prometheus scrape."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import httpx2
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families


class Span(NamedTuple):
    resource: dict
    attributes: dict
    raw: object


def plain(attributes):
    return {pair.key: _value(pair.value) for pair in attributes}


def _value(value):
    kind = value.WhichOneof("value")
    if kind == "array_value":
        return [_value(item) for item in value.array_value.values]
    return getattr(value, kind)


class Collector(ThreadingHTTPServer):
    """Use with `with`. `metrics` holds the last of each, by the service's name and its own."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Receiver)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.spans, self.metrics, self.headers = [], {}, []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def trace(self, trace_id):
        """Its spans by name."""
        return {s.raw.name: s for s in self.spans if s.raw.trace_id.hex() == trace_id}


class _Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.headers.append(self.headers)
        {"/v1/traces": self._take_spans, "/v1/metrics": self._take_metrics}[self.path](body)
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass

    def _take_spans(self, body):
        self.server.spans += [
            Span(plain(sender.resource.attributes), plain(span.attributes), span)
            for sender in ExportTraceServiceRequest.FromString(body).resource_spans
            for scope in sender.scope_spans
            for span in scope.spans
        ]

    def _take_metrics(self, body):
        self.server.metrics |= {
            (plain(sender.resource.attributes)["service.name"], metric.name): metric
            for sender in ExportMetricsServiceRequest.FromString(body).resource_metrics
            for scope in sender.scope_metrics
            for metric in scope.metrics
        }


async def get(port, path):
    """The response, or None while nothing listens."""
    async with httpx2.AsyncClient(trust_env=False, verify=False, timeout=30) as web:
        try:
            return await web.get(f"http://127.0.0.1:{port}{path}")
        except httpx2.ConnectError:
            return None


async def answers(port, path, status=200):
    response = await get(port, path)
    return response is not None and response.status_code == status


def series(text):
    """Values by the series' name and then its labels' values, in the order of the labels' names."""
    return {
        (sample.name, *(value for _, value in sorted(sample.labels.items()))): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


async def scrape(port):
    return series((await get(port, "/metrics")).text)
