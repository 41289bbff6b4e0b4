"""Spans for messages, and their context in NATS headers.

Only OpenTelemetry's API is used here, so a program that imports `Client` keeps its own setup.
Where nothing is set up to record spans, work still gets a trace id, for decisions and logs.
"""

import random
import re
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext

from opentelemetry import context, propagate, trace
from opentelemetry.context import Context
from opentelemetry.trace import NonRecordingSpan, Span, SpanContext, SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from wattshed.errors import WattshedError

tracer = trace.get_tracer("wattshed")

_MOST_HEADER_BYTES = 1_024
_TRACEPARENT = re.compile(r"00-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}")
_TRACESTATE = re.compile(r"[ -~]{1,512}")
_IDLE_PROVIDERS = (trace.ProxyTracerProvider, trace.NoOpTracerProvider)
_W3C = TraceContextTextMapPropagator()
_NO_SPAN = nullcontext(trace.INVALID_SPAN)
# Our own, so that a program that seeds `random` repeats no ids.
_random_bytes = random.Random().randbytes


class _Unrecorded(NonRecordingSpan):
    """Stands in for the sender's span, so that a trace passes through us unbroken.

    Its ids stay text. Parsing and printing them through the SDK costs twenty times as much.
    """

    def __init__(self, received: Mapping[str, str] | None) -> None:
        carried = _lowered(received) if received else {}
        parent = carried.get("traceparent", "")
        if not _TRACEPARENT.fullmatch(parent):
            ids = _random_bytes(24).hex()
            # Marked as sampled, or a service that does record would drop its own part.
            parent, carried = f"00-{ids[:32]}-{ids[32:]}-01", {}
        self.trace_id = parent[3:35]
        self.headers = {"traceparent": parent}
        state = carried.get("tracestate", "")
        if _TRACESTATE.fullmatch(state):
            self.headers["tracestate"] = state

    def get_span_context(self) -> SpanContext:
        return span_context(self.headers["traceparent"])

    def __repr__(self) -> str:
        return f"<unrecorded span {self.headers['traceparent']}>"


def headers(span: Span | None = None) -> dict[str, str] | None:
    """The headers that carry the current trace, or that of `span`."""
    if span is None:
        if not context.get_current():
            return None
        span = trace.get_current_span()
    if type(span) is _Unrecorded:
        return span.headers
    carrier: dict[str, str] = {}
    propagate.inject(carrier, trace.set_span_in_context(span))
    if sum(map(len, carrier.values())) > _MOST_HEADER_BYTES:
        return {key: value for key, value in carrier.items() if key == "traceparent"} or None
    return carrier or None


def traceparent() -> str | None:
    """The current span, in a form to store and later link to."""
    if type(span := trace.get_current_span()) is _Unrecorded:
        return span.headers["traceparent"]
    carrier: dict[str, str] = {}
    _W3C.inject(carrier)
    return carrier.get("traceparent")


def span_context(stored: str) -> SpanContext:
    """What `traceparent` gave, to link to. It is not valid if the text is not."""
    return trace.get_current_span(_W3C.extract({"traceparent": stored})).get_span_context()


def trace_id(span: Span) -> str | None:
    if type(span) is _Unrecorded:
        return span.trace_id
    ids = span.get_span_context()
    return trace.format_trace_id(ids.trace_id) if ids.is_valid else None


def current_trace_id() -> str | None:
    return trace_id(trace.get_current_span())


def start_working(name: str) -> Span:
    """A new trace for what no message asked for. The caller ends the span."""
    return tracer.start_span(name, Context()) if _recording() else _Unrecorded(None)


def working(name: str) -> AbstractContextManager[Span]:
    return trace.use_span(start_working(name), end_on_exit=True)


def start_sending(destination: str, parent: Span) -> Span:
    """A span for a message that `parent` caused. The caller ends it."""
    within = trace.set_span_in_context(parent)
    return _start_messaging("send", destination, SpanKind.PRODUCER, within)


def sending(destination: str) -> AbstractContextManager[Span]:
    if not _recording():
        return _NO_SPAN
    return trace.use_span(start_sending(destination, trace.get_current_span()), end_on_exit=True)


def start_processing(destination: str, received: Mapping[str, str] | None) -> Span:
    """A span for a received message, which the caller ends."""
    if not _recording():
        return _Unrecorded(received)
    parent = propagate.extract(_lowered(received), Context()) if received else Context()
    return _start_messaging("process", destination, SpanKind.CONSUMER, parent)


def processing(
    destination: str, received: Mapping[str, str] | None
) -> AbstractContextManager[Span]:
    return trace.use_span(start_processing(destination, received), end_on_exit=True)


def mark_failed(error: WattshedError, span: Span | None = None) -> None:
    span = span or trace.get_current_span()
    span.set_attribute("error.type", error.code)
    span.set_status(StatusCode.ERROR, error.message[:500])


def _recording() -> bool:
    return type(trace.get_tracer_provider()) not in _IDLE_PROVIDERS


def _lowered(received: Mapping[str, str]) -> dict[str, str]:
    """NATS headers keep their case, and Go clients send `Traceparent`."""
    return {key.lower(): value for key, value in received.items()}


def _start_messaging(operation: str, destination: str, kind: SpanKind, parent: Context) -> Span:
    which = "template" if destination.endswith(("*", ">")) else "name"
    attributes = {
        "messaging.system": "nats",
        "messaging.operation.name": operation,
        "messaging.operation.type": operation,
        f"messaging.destination.{which}": destination,
    }
    return tracer.start_span(f"{operation} {destination}", parent, kind, attributes)
