"""The console as a web application, and as a process."""

import asyncio
import contextlib
import signal
import socket
from collections.abc import AsyncIterator

import uvicorn
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.gzip import GZipMiddleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from wattshed import BusOptions
from wattshed_services.console import dialogs, forms, pages
from wattshed_services.console.access import Access, Guard
from wattshed_services.console.cell import Cell
from wattshed_services.console.settings import TOKEN_VARIABLE
from wattshed_services.console.visit import Visit
from wattshed_services.runtime import exporters, logs, metrics
from wattshed_services.runtime.listening import url_of
from wattshed_services.runtime.tasks import stop

log = logs.get_logger(__name__)

_CONNECTIONS = 1_024
_STOP_SECONDS = 2
_SHORTEST_SAFE_TOKEN = 16


def run_console(options: BusOptions, access: Access, listener: socket.socket) -> None:
    """The body of `wattshed serve console`. Unlike the other services it answers with no bus."""
    logs.configure("console")
    exporters.configure("console")
    server = web_server(options, access)
    # Having stopped, uvicorn raises the signal again; with this handler that is a clean exit.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, server.handle_exit)
    log.info("started", url=url_of(listener), bus=options.address, prefix=options.prefix)
    if not access.token:
        log.warning(f"read-only; set {TOKEN_VARIABLE} to allow changes")
    elif len(access.token) < _SHORTEST_SAFE_TOKEN:
        log.warning("the token is short enough to guess; make one with `openssl rand -hex 16`")
    server.run([listener])
    log.info("stopped")


def web_server(options: BusOptions, access: Access) -> uvicorn.Server:
    config = uvicorn.Config(
        Guard(_application(Cell(options), access), access),
        lifespan="on",
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        limit_concurrency=_CONNECTIONS,
        timeout_graceful_shutdown=_STOP_SECONDS,
    )
    return uvicorn.Server(config)


def _application(cell: Cell, access: Access) -> Starlette:
    @contextlib.asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[None]:
        pushing = asyncio.create_task(exporters.push_metrics("console", cell.monitor.gather))
        yield
        await stop(pushing)
        await cell.close()

    async def health(_: Request) -> Response:
        return PlainTextResponse("ok\n")

    async def readiness(request: Request) -> Response:
        troubles = await Visit(request).pulses("allocator")
        return PlainTextResponse("not ready\n", 503) if troubles else PlainTextResponse("ready\n")

    async def scrape(request: Request) -> Response:
        await Visit(request).pulses(*cell.pulses)
        text = await metrics.exposition(await cell.monitor.gather())
        return Response(text, media_type="text/plain; version=0.0.4")

    routes = [
        *pages.ROUTES,
        *dialogs.ROUTES,
        *forms.ROUTES,
        Route("/healthz", health),
        Route("/readyz", readiness),
        Route("/metrics", scrape),
        Mount("/static", StaticFiles(packages=[(__package__, "static")])),
    ]
    compress = Middleware(GZipMiddleware, compresslevel=4)
    app = Starlette(routes=routes, middleware=[compress], lifespan=lifespan)
    app.state.cell, app.state.access = cell, access
    return app
