"""`wattshed serve`: one service in this process. Each is imported only when it is asked for."""

import os
import socket
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option, Typer

from wattshed.options import BusOptions
from wattshed_services.cli.remote import with_bus_options
from wattshed_services.console.settings import DEFAULT_PORT, TOKEN_VARIABLE
from wattshed_services.runtime.listening import LOOPBACK, listen_on

if TYPE_CHECKING:
    from wattshed._transport.bus import Bus
    from wattshed_services.runtime.monitor import Service

app = Typer(help="Run one service, until SIGTERM. It waits for the bus.", no_args_is_help=True)

MonitorAt = Annotated[
    str | None, Option(metavar="[HOST:]PORT", help="Serve /healthz, /readyz and /metrics there.")
]


@app.command()
@with_bus_options
def discovery(
    options: BusOptions,
    config: Annotated[
        Path | None, Option(metavar="FILE", help="This host's name, labels and agents.")
    ] = None,
    cluster: Annotated[
        Path | None, Option(metavar="FILE", help="Simulate this file's hosts instead.")
    ] = None,
    saved: Annotated[
        Path | None, Option("--from", metavar="FILE", help="Saved vendor output, for the devices.")
    ] = None,
    monitor: MonitorAt = None,
) -> None:
    """Publish a host's inventory and heartbeats."""
    from wattshed_services.discovery.service import prepare

    _serve("discovery", options, lambda: prepare(config, cluster, saved), monitor)


@app.command()
@with_bus_options
def telemetry(
    options: BusOptions,
    config: Annotated[Path | None, Option(metavar="FILE", help="The meters to poll.")] = None,
    monitor: MonitorAt = None,
) -> None:
    """Poll meters and take pushed readings."""
    from wattshed_services.telemetry.service import prepare

    _serve("telemetry", options, lambda: prepare(config), monitor)


@app.command()
@with_bus_options
def facility(options: BusOptions, monitor: MonitorAt = None) -> None:
    """Store holds, budgets and labels."""
    from wattshed_services.facility.service import FacilityService

    _serve("facility", options, lambda: FacilityService, monitor)


@app.command()
@with_bus_options
def allocator(options: BusOptions, monitor: MonitorAt = None) -> None:
    """Decide placements, or stand by while another allocator does."""
    from wattshed_services.allocator.service import Allocator

    _serve("allocator", options, lambda: Allocator, monitor)


@app.command()
@with_bus_options
def console(
    options: BusOptions,
    listen: Annotated[
        str, Option(metavar="[HOST:]PORT", help="Serve the pages, /healthz and /readyz there.")
    ] = f"{LOOPBACK}:{DEFAULT_PORT}",
    allow_host: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            envvar="WATTSHED_CONSOLE_HOSTS",
            help="A DNS name that it answers to, besides localhost. May be repeated.",
        ),
    ] = None,
    inherited: Annotated[int | None, Option("--socket-fd", hidden=True)] = None,  # from `up`
) -> None:
    """Serve the web console. Changes need the token in WATTSHED_CONSOLE_TOKEN."""
    from wattshed_services.console.access import Access
    from wattshed_services.console.service import run_console

    hosts = ",".join(allow_host or ()).replace(",", " ").split()
    access = Access(os.environ.get(TOKEN_VARIABLE, "").strip(), tuple(hosts))
    with listen_on(listen) if inherited is None else socket.socket(fileno=inherited) as listener:
        run_console(options, access, listener)


def _serve(
    name: str,
    options: BusOptions,
    prepare: Callable[[], Callable[["Bus"], "Service"]],
    monitor: str | None = None,
) -> None:
    from wattshed_services.runtime import logs
    from wattshed_services.runtime.service import run_service

    # `prepare` may log, and until now a line would go to standard output.
    logs.configure(name)
    run_service(name, options, prepare(), monitor)
