"""Structured logs on standard error: JSON, or readable on a terminal."""

import contextlib
import logging
import os
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any

import msgspec
import structlog
from structlog.typing import EventDict, FilteringBoundLogger, Processor

from wattshed._transport import traces
from wattshed.errors import InvalidRequest

_LEVELS = ("debug", "info", "warning", "error")

_held: ContextVar[list[str] | None] = ContextVar("held lines", default=None)
_encode = msgspec.json.Encoder(enc_hook=str).encode


def get_logger(name: str) -> FilteringBoundLogger:
    """A logger that follows `configure`, even if that is called later."""
    logger: FilteringBoundLogger = structlog.get_logger(name)
    return logger


def configure(service: str, default_level: str = "info") -> None:
    """`WATTSHED_LOG_LEVEL` and `WATTSHED_LOG_FORMAT` (json, text) override the defaults."""
    level = _choice("WATTSHED_LOG_LEVEL", default_level, _LEVELS)
    style = _choice(
        "WATTSHED_LOG_FORMAT", "text" if sys.stderr.isatty() else "json", ("json", "text")
    )

    def add_context(_logger: Any, method: str, event: EventDict) -> EventDict:
        event["level"] = "error" if method == "exception" else method
        event["timestamp"] = datetime.now(UTC)
        event["service"] = service
        if "trace_id" not in event:
            event["trace_id"] = traces.current_trace_id()
        return event

    processors: list[Processor] = [add_context, structlog.processors.format_exc_info]
    if style == "text":
        colors = sys.stderr.isatty()
        processors += [
            _tidy,
            structlog.dev.ConsoleRenderer(
                colors=colors,
                repr_native_str=True,
                exception_formatter=structlog.dev.plain_traceback,
            ),
        ]
    else:
        processors.append(_render_json)
    structlog.configure(
        processors=processors,
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=_Lines,
        cache_logger_on_first_use=True,
    )
    logging.basicConfig(level=logging.WARNING, handlers=[_LibraryLogs()], force=True)


@contextlib.contextmanager
def together() -> Iterator[None]:
    """The lines logged within go out in one write, which costs as much as making one of them."""
    lines: list[str] = []
    token = _held.set(lines)
    try:
        yield
    finally:
        _held.reset(token)
        if lines:
            _write("\n".join(lines))


class _Lines:
    """Where structlog hands its rendered lines."""

    def __init__(self, *_names: str) -> None:
        pass

    def info(self, line: str) -> None:
        if (held := _held.get()) is None:
            _write(line)
        else:
            held.append(line)

    debug = warning = error = exception = critical = info


class _LibraryLogs(logging.Handler):
    """Brings the lines of libraries into our format."""

    def emit(self, record: logging.LogRecord) -> None:
        level = logging.ERROR if record.levelno >= logging.ERROR else logging.WARNING
        get_logger(record.name).log(
            level, "library", logger=record.name, text=record.getMessage(), exc_info=record.exc_info
        )


def _choice(variable: str, default: str, choices: tuple[str, ...]) -> str:
    value = (os.environ.get(variable) or default).lower()
    if value not in choices:
        raise InvalidRequest(f"{variable}: {value!r} is not one of {', '.join(choices)}")
    return value


def _write(text: str) -> None:
    # A full disk or a closed pipe must not stop a service.
    with contextlib.suppress(OSError):
        sys.stderr.write(text + "\n")
        sys.stderr.flush()


def _tidy(_logger: Any, _method: str, event: EventDict) -> EventDict:
    event["timestamp"] = f"{event['timestamp']:%Y-%m-%dT%H:%M:%S.%f}"[:-3] + "Z"
    return {key: value for key, value in event.items() if value is not None}


def _render_json(_logger: Any, _method: str, event: EventDict) -> str:
    return _encode(event).decode()
