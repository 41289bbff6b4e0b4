"""A service's health, readiness and metrics, and the small HTTP server that tells of them."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from http import HTTPStatus
from typing import TYPE_CHECKING

from prometheus_client import PROCESS_COLLECTOR, Metric

from wattshed._transport.bus import Bus
from wattshed.messages._base import checked
from wattshed_services.runtime import metrics
from wattshed_services.runtime.listening import listen_on, url_of
from wattshed_services.runtime.logs import get_logger

if TYPE_CHECKING:
    from wattshed_services.runtime.service import Service

log = get_logger(__name__)

_MOST_HEAD_BYTES = 16_384
_MOST_CONNECTIONS = 64
_CONNECTION_SECONDS = 10
_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class Monitor:
    """Outlives the `bus` and the `service` that it looks at, as those may start afresh."""

    def __init__(self) -> None:
        self.bus: Bus | None = None
        self.service: Service | None = None
        self._connections: set[asyncio.StreamWriter] = set()
        self._scraping = asyncio.Lock()

    @property
    def connected(self) -> bool:
        return self.bus is not None and self.bus.nats.is_connected

    @property
    def ready(self) -> bool:
        return self.connected and self.service is not None and self.service.ready.is_set()

    async def gather(self) -> list[Metric]:
        faults = self.bus.faults.items() if self.bus else ()
        families = [
            metrics.gauge("ready", "1 while the service can do its work.", self.ready),
            metrics.gauge("bus_connected", "1 while it is connected to NATS.", self.connected),
            metrics.counters(
                "message_faults",
                "Messages that were malformed, dropped, denied or turned away.",
                ["cause"],
                (([cause], count) for cause, count in faults),
            ),
            *PROCESS_COLLECTOR.collect(),
        ]
        if isinstance(self.service, metrics.Measured):
            try:
                families += await self.service.metrics()
            except Exception:
                log.exception("the service's own metrics are left out")  # it must not stop for them
        return families

    @contextlib.asynccontextmanager
    async def serving(self, address: str | None) -> AsyncIterator[None]:
        """Listen on `[HOST:]PORT`, if one is given. The host defaults to loopback."""
        if address is None:
            yield
            return
        listener = checked("--monitor", listen_on, address)
        server = await asyncio.start_server(self._converse, sock=listener, limit=_MOST_HEAD_BYTES)
        log.info("serving health and metrics", address=url_of(listener))
        try:
            yield
        finally:
            server.close()
            for connection in self._connections:
                connection.transport.abort()

    async def _converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """One request a connection."""
        self._connections.add(writer)
        try:
            if len(self._connections) <= _MOST_CONNECTIONS:
                async with asyncio.timeout(_CONNECTION_SECONDS):
                    writer.write(await self._respond(await reader.readuntil(b"\r\n\r\n")))
                    writer.close()
                    await writer.wait_closed()
        except (OSError, EOFError, asyncio.LimitOverrunError):
            pass  # the caller left, dawdled or rambled
        finally:
            self._connections.remove(writer)
            if not writer.is_closing() or writer.transport.get_write_buffer_size():
                writer.transport.abort()

    async def _respond(self, head: bytes) -> bytes:
        method, _, rest = head.partition(b" ")
        status, body = HTTPStatus.METHOD_NOT_ALLOWED, b"use GET\n"
        if method in (b"GET", b"HEAD"):
            status, body = await self._page(rest.partition(b" ")[0].partition(b"?")[0])
        return (
            f"HTTP/1.1 {status.value} {status.phrase}\r\nContent-Type: {_CONTENT_TYPE}\r\n"
            f"Content-Length: {len(body)}\r\nAllow: GET, HEAD\r\nConnection: close\r\n\r\n"
        ).encode() + (b"" if method == b"HEAD" else body)

    async def _page(self, path: bytes) -> tuple[HTTPStatus, bytes]:
        match path:
            case b"/healthz":
                return HTTPStatus.OK, b"ok\n"
            case b"/readyz" if self.ready:
                return HTTPStatus.OK, b"ready\n"
            case b"/readyz":
                why = b"not ready; see the log\n" if self.connected else b"no bus\n"
                return HTTPStatus.SERVICE_UNAVAILABLE, why
            case b"/metrics":
                async with self._scraping:
                    return HTTPStatus.OK, await metrics.exposition(await self.gather())
        return HTTPStatus.NOT_FOUND, b"try /healthz, /readyz or /metrics\n"
