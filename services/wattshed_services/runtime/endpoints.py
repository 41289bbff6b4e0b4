"""Serves `/healthz`, `/readyz` and `/metrics` with uvicorn, on the service's own event loop.

A server in a thread of its own would answer `/healthz` while that loop hangs.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from http import HTTPStatus

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route
from uvicorn.protocols.http.h11_impl import H11Protocol

from wattshed.messages._base import checked
from wattshed_services.runtime import metrics
from wattshed_services.runtime.listening import listen_on, url_of
from wattshed_services.runtime.logs import get_logger
from wattshed_services.runtime.monitor import Monitor
from wattshed_services.runtime.tasks import race

log = get_logger(__name__)

_MOST_CONNECTIONS = 64
_CONNECTION_SECONDS = 10
_PROMETHEUS_TEXT = "text/plain; version=0.0.4; charset=utf-8"


@contextlib.asynccontextmanager
async def serving(monitor: Monitor, address: str) -> AsyncIterator[None]:
    """Listen on `[HOST:]PORT`. The host defaults to loopback."""
    listener = checked("--monitor", listen_on, address)
    config = uvicorn.Config(
        _application(monitor),
        http=_BoundedConnection,
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        headers=[("Connection", "close")],
    )
    server = _EmbeddedServer(config)
    running = asyncio.create_task(server.serve([listener]))
    log.info("serving health and metrics", address=url_of(listener))
    try:
        yield
    finally:
        server.should_exit = True
        await running


def _application(monitor: Monitor) -> Starlette:
    one_at_a_time = asyncio.Lock()

    async def health(_: Request) -> Response:
        return PlainTextResponse("ok\n")

    async def readiness(_: Request) -> Response:
        if monitor.ready:
            return PlainTextResponse("ready\n")
        why = "not ready; see the log\n" if monitor.connected else "no bus\n"
        return PlainTextResponse(why, HTTPStatus.SERVICE_UNAVAILABLE)

    async def scrape(request: Request) -> Response:
        async def render() -> Response:
            async with one_at_a_time:
                text = await metrics.exposition(await monitor.gather())
            return Response(text, media_type=_PROMETHEUS_TEXT)

        # uvicorn lets a request run on when its caller has left, so slow scrapes would pile up.
        return await race(render(), _until_disconnected(request))

    async def no_such_page(request: Request, _: Exception) -> Response:
        if request.method in ("GET", "HEAD"):
            return PlainTextResponse("try /healthz, /readyz or /metrics\n", HTTPStatus.NOT_FOUND)
        return PlainTextResponse("use GET\n", HTTPStatus.METHOD_NOT_ALLOWED, {"Allow": "GET, HEAD"})

    app = Starlette(
        routes=[Route("/healthz", health), Route("/readyz", readiness), Route("/metrics", scrape)],
        exception_handlers={404: no_such_page, 405: no_such_page},
    )
    app.router.redirect_slashes = False
    return app


async def _until_disconnected(request: Request) -> Response:
    while (await request.receive())["type"] != "http.disconnect":
        pass
    return Response(status_code=HTTPStatus.REQUEST_TIMEOUT)


class _BoundedConnection(H11Protocol):
    """uvicorn would wait for ever for a first request, on any number of connections."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        seconds = _CONNECTION_SECONDS if len(self.connections) <= _MOST_CONNECTIONS else 0
        self._time_limit = self.loop.call_later(seconds, transport.abort)

    def connection_lost(self, exc: Exception | None) -> None:
        self._time_limit.cancel()
        super().connection_lost(exc)

    def shutdown(self) -> None:
        self.transport.abort()  # a service that is stopping does not wait for a scrape


class _EmbeddedServer(uvicorn.Server):
    def capture_signals(self) -> contextlib.nullcontext[None]:  # type: ignore[override]
        """The service handles signals, and stops this server last."""
        return contextlib.nullcontext()
