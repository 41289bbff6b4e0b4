"""OpenTelemetry's SDK, set to send OTLP over HTTP. It reads its own `OTEL_*` variables."""

import functools
import socket
import uuid
from collections.abc import Callable
from importlib.metadata import version

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor


def export_spans(service: str) -> Callable[[], None]:
    """Record spans from now on, and give the way to send the last of them."""
    provider = TracerProvider(resource=resource(service), shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
    return provider.shutdown


@functools.cache
def resource(service: str) -> Resource:
    ours = {
        "service.name": f"wattshed-{service}",
        "service.version": version("wattshed"),
        "service.instance.id": str(uuid.uuid4()),
        "host.name": socket.gethostname(),
    }
    return Resource.create({**ours, **OTELResourceDetector().detect().attributes})
