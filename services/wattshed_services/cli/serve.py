"""`wattshed serve`: one service in this process. Each is imported only when it is asked for."""

import os
import socket
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option, Typer

from wattshed.messages._base import checked
from wattshed.options import BusOptions
from wattshed.units import parse_seconds
from wattshed_services.cli.kubernetes import Kubeconfig, require_extra
from wattshed_services.cli.remote import with_bus_options
from wattshed_services.console.settings import DEFAULT_PORT, TOKEN_VARIABLE
from wattshed_services.kubernetes.settings import DEFAULT_NAME, Settings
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
    from wattshed_services.store.history_streams import Retention

    Retention.wanted()  # so that a mistake is told before any bus is met
    _serve("allocator", options, lambda: Allocator, monitor)


@app.command()
@with_bus_options
def history(
    options: BusOptions,
    data: Annotated[
        Path | None,
        Option(metavar="DIR", help="Keep the index there; else it is rebuilt at each start."),
    ] = None,
    monitor: MonitorAt = None,
) -> None:
    """Answer `history` and `usage`, from an index of what the allocator records."""
    from wattshed_services.history.service import prepare

    _serve("history", options, lambda: prepare(data), monitor)


@app.command()
@with_bus_options
def kubernetes(
    options: BusOptions,
    kubeconfig: Kubeconfig = None,
    observe: Annotated[
        bool, Option("--observe", help="Only count the pods that run, and change none.")
    ] = False,
    name: Annotated[
        str, Option(metavar="WORD", help="The cluster's, where several share a cell.")
    ] = DEFAULT_NAME,
    bind_timeout: Annotated[
        str, Option(metavar="TIME", help="Evict a pinned pod that is unschedulable this long.")
    ] = "2m",
    gang_grace: Annotated[
        str, Option(metavar="TIME", help="Keep a lost member's room for its replacement.")
    ] = "1m",
    lease_seconds: Annotated[
        int, Option(metavar="N", min=2, max=600, help="A standby takes over after this.")
    ] = Settings.lease_seconds,
    monitor: MonitorAt = None,
) -> None:
    """Place a Kubernetes cluster's gated pods, or stand by while another copy does."""
    settings = Settings(
        name=name,
        observe=observe,
        bind_seconds=checked("--bind-timeout", parse_seconds, bind_timeout),
        gang_grace_seconds=checked("--gang-grace", parse_seconds, gang_grace),
        lease_seconds=lease_seconds,
    )
    require_extra()
    from wattshed_services.kubernetes.service import prepare

    _serve("kubernetes", options, lambda: prepare(kubeconfig, settings), monitor)


@app.command()
@with_bus_options
def slurm(
    options: BusOptions,
    observe: Annotated[
        bool, Option("--observe", help="Only count the jobs that run, and change nothing in Slurm.")
    ] = False,
    preemptible: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="A QOS or partition that a timed cap may requeue. Repeatable."),
    ] = None,
    name: Annotated[
        str, Option(metavar="WORD", help="The cluster's, where several share a cell.")
    ] = "slurm",
    poll: Annotated[str, Option(metavar="TIME", help="How often Slurm is read.")] = "5s",
    monitor: MonitorAt = None,
) -> None:
    """Keep a Slurm cluster inside the caps and holds, or stand by while another copy does."""
    from wattshed_services.slurm import commands, service, settings

    marked = frozenset(",".join(preemptible or ()).replace(",", " ").split())
    seconds = checked("--poll", parse_seconds, poll)
    chosen = settings.Settings(name=name, observe=observe, poll_seconds=seconds, preemptible=marked)
    commands.check_installed()
    _serve("slurm", options, lambda: partial(service.FrontEnd, settings=chosen), monitor)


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
