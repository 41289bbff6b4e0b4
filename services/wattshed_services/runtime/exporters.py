"""Decides from the standard `OTEL_*` variables what leaves this process, and sends it.

The SDK is slow to load and its spans are dear, so it is used only where they have somewhere to go.
"""

import asyncio
import atexit
import functools
import logging
import os
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from wattshed_services.runtime.logs import get_logger

if TYPE_CHECKING:
    from prometheus_client import Metric

    from wattshed_services.runtime.metrics import Gather

log = get_logger(__name__)

T = TypeVar("T")

_PROTOCOL = "http/protobuf"
_INTERVAL_MILLISECONDS = "60000"
_PARTING_SECONDS = 0.75

_exiting = threading.Event()


def configure(service: str) -> None:
    """Set up this process's traces. A setting that cannot be used is logged, and stops nothing."""
    if _is_wanted("TRACES"):
        from wattshed_services.runtime import otlp

        if flush := _built(lambda: otlp.export_spans(service)):
            _LastSend("trace_exporter", flush)


async def push_metrics(service: str, gather: "Gather") -> None:
    """Until cancelled: send the metrics at each interval and at the end, where that is wanted."""
    if _is_wanted("METRICS"):
        from wattshed_services.runtime import otlp_metrics

        if built := _built(lambda: (_interval_seconds(), otlp_metrics.MetricSender(service).send)):
            await _push(gather, *built)
    await asyncio.Future()


async def _push(
    gather: "Gather", interval_seconds: float, send: Callable[[list["Metric"]], None]
) -> None:
    sending: threading.Thread | None = None
    try:
        while True:
            await asyncio.sleep(interval_seconds)
            if not (sending and sending.is_alive()):
                sending = _in_background(functools.partial(send, await gather()))
    except asyncio.CancelledError:
        _LastSend("metric_exporter", functools.partial(send, await gather()))
        raise


def _is_wanted(signal: str) -> bool:
    if _setting("SDK_DISABLED").lower() == "true":
        return False
    named = {word.strip() for word in _setting(f"{signal}_EXPORTER").lower().split(",")} - {""}
    if others := named - {"otlp", "none"}:
        log.error(
            f"OTEL_{signal}_EXPORTER: {', '.join(sorted(others))} is not supported; "
            "use otlp or none (Prometheus scrapes a service's --monitor port)"
        )
    if not ("otlp" in named if named else _otlp_setting(signal, "ENDPOINT")):
        return False
    protocol = _otlp_setting(signal, "PROTOCOL") or _PROTOCOL
    if protocol.lower() != _PROTOCOL:
        log.error(
            f"{signal.lower()} are not exported: the OTLP protocol {protocol!r} is not supported; "
            f"set OTEL_EXPORTER_OTLP_PROTOCOL={_PROTOCOL}, with the collector's HTTP port (4318)"
        )
        return False
    return True


def _setting(name: str) -> str:
    return os.environ.get(f"OTEL_{name}", "").strip()


def _otlp_setting(signal: str, name: str) -> str:
    return _setting(f"EXPORTER_OTLP_{signal}_{name}") or _setting(f"EXPORTER_OTLP_{name}")


def _interval_seconds() -> float:
    text = _setting("METRIC_EXPORT_INTERVAL") or _INTERVAL_MILLISECONDS
    if not text.isdecimal() or not int(text):
        raise ValueError(f"OTEL_METRIC_EXPORT_INTERVAL: {text!r} is no number of milliseconds")
    return int(text) / 1000


def _built(build: Callable[[], T]) -> T | None:
    try:
        return build()
    except (ValueError, OSError) as error:
        log.error("not exporting; check the OTEL_* variables", cause=str(error))
        return None


def _in_background(job: Callable[[], object]) -> threading.Thread:
    """Unlike an executor's thread, this one does not keep the process alive."""
    thread = threading.Thread(target=job, daemon=True)
    thread.start()
    return thread


class _LastSend(logging.Handler):
    """Sends what is left as the process exits, unless the collector is dead.

    An exporter would retry for ten seconds, and tells of a failure only in its log.
    """

    def __init__(self, exporter: str, send: Callable[[], object]) -> None:
        super().__init__(logging.WARNING)
        self._over = threading.Event()
        logging.getLogger(f"opentelemetry.exporter.otlp.proto.http.{exporter}").addHandler(self)
        # Python starts no thread once it is exiting, so this one waits from now.
        _in_background(functools.partial(self._send_at_exit, send))
        atexit.register(lambda: self._over.wait(_begin_exit() - time.monotonic()))

    def emit(self, record: logging.LogRecord) -> None:
        if _exiting.is_set():
            self._over.set()

    def _send_at_exit(self, send: Callable[[], object]) -> None:
        _exiting.wait()
        send()
        self._over.set()


@functools.cache
def _begin_exit() -> float:
    """Start all the last sends, and give the one deadline that they share."""
    _exiting.set()
    return time.monotonic() + _PARTING_SECONDS
