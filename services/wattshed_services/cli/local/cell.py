"""Starts the bus and the services in order, keeps them running, and stops them."""

import asyncio
import dataclasses
import os
import signal
import sys
import uuid
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TypeVar

import msgspec

from wattshed.client import Client
from wattshed.errors import Unavailable
from wattshed.messages import NodeStatus, Workload
from wattshed.options import BusOptions
from wattshed_services.cli.differences import count_changes
from wattshed_services.cli.local.children import Child, stop_all
from wattshed_services.cli.local.console import ConsoleSocket
from wattshed_services.cli.local.folder import data_folder
from wattshed_services.cli.local.nats_server import NatsServer
from wattshed_services.cli.output import warn
from wattshed_services.files.cluster import Cluster
from wattshed_services.runtime import logs
from wattshed_services.runtime.tasks import race

T = TypeVar("T")

_START_SECONDS = 120.0
_POLL_SECONDS = 0.05
_PROBE = Workload("wattshed-up", cpus=0.001)
# These describe some other bus. The prefix stays, as the user's commands will carry it too.
_OTHER_BUS = (
    *(f"WATTSHED_{f.name.upper()}" for f in dataclasses.fields(BusOptions) if f.name != "prefix"),
    "WATTSHED_STREAM_REPLICAS",
)


class Running(msgspec.Struct):
    """A cell that answers placements. The `console`'s address holds its token."""

    nats: str
    console: str
    data: str
    logs: str
    temporary: bool
    simulated: bool
    nodes: int
    gpus: int
    warnings: tuple[str, ...]


def run_cell(
    cluster: Cluster,
    data: Path | None,
    port: int,
    console_port: int | None,
    announce: Callable[[Running], None],
) -> None:
    """Until SIGTERM, SIGINT or SIGHUP. With no nodes in `cluster`, this host is the one node."""
    logs.configure("up", default_level="error")
    for variable in _OTHER_BUS:
        os.environ.pop(variable, None)
    server = NatsServer(port)

    async def until_signalled() -> None:
        signalled = _on_signals()
        console = ConsoleSocket(console_port, port)
        with console.listener, data_folder(data) as folder:
            cell = _Cell(cluster, server, console, folder, temporary=data is None)
            try:
                await race(cell.run(announce), signalled.wait())
            finally:
                cell.stop()

    asyncio.run(until_signalled())


def _on_signals() -> asyncio.Event:
    signalled = asyncio.Event()
    under_nohup = signal.getsignal(signal.SIGHUP) is signal.SIG_IGN
    for number in (signal.SIGTERM, signal.SIGINT, *([] if under_nohup else [signal.SIGHUP])):
        asyncio.get_running_loop().add_signal_handler(number, signalled.set)
    return signalled


class _Cell:
    def __init__(
        self,
        cluster: Cluster,
        server: NatsServer,
        console: ConsoleSocket,
        folder: Path,
        temporary: bool,
    ) -> None:
        self._cluster = cluster
        self._server = server
        self._console = console
        self._folder = folder
        self._logs = folder / "logs"
        self._temporary = temporary
        self._options = BusOptions(nats=server.url)
        self._children: list[Child] = []

    async def run(self, announce: Callable[[Running], None]) -> None:
        self._start("nats-server", self._server.configure(self._folder))
        self._serve("facility")
        if facility := self._cluster.facility:
            # Before there is an allocator, so that nothing is ever decided without its caps.
            request_id = uuid.uuid4().hex
            receipt = await self._await(
                lambda client: client.apply(facility, request_id=request_id)
            )
            if receipt.changes and receipt.revision > 1:
                warn(f"the cluster file replaced the stored facility: {count_changes(receipt)}")
        self._serve("telemetry")
        self._serve("discovery", *self._simulated_hosts())
        self._serve_allocator()
        self._serve("history", "--data", str(self._folder / "history"))
        self._serve_console()
        announce(await self._await(self._probe))
        await race(*(child.keep_running() for child in self._children))

    def stop(self) -> None:
        stop_all(self._children[1:])
        stop_all(self._children[:1])  # the bus goes last

    def _start(self, name: str, argv: list[str]) -> None:
        self._children.append(Child(name, argv, os.environ, self._logs))

    def _serve(self, name: str, *arguments: str) -> None:
        self._start(name, self._command(name, *arguments))

    def _serve_allocator(self) -> None:
        """It shares nats-server's disk, so it can warn before that is full."""
        environment = os.environ | {"WATTSHED_STORE_DIR": str(self._folder)}
        argv = self._command("allocator")
        self._children.append(Child("allocator", argv, environment, self._logs))

    def _serve_console(self) -> None:
        """Nothing waits for it: a browser that comes early waits on the socket."""
        listener = self._console.listener.fileno()
        argv = self._command("console", "--socket-fd", str(listener))
        environment = os.environ | self._console.environment
        self._children.append(Child("console", argv, environment, self._logs, [listener]))

    def _command(self, name: str, *arguments: str) -> list[str]:
        # -P: a folder named wattshed in the working directory is not ours.
        wattshed = [sys.executable, "-P", "-m", "wattshed_services.cli"]
        return [*wattshed, "serve", name, "--nats", self._server.url, *arguments]

    def _simulated_hosts(self) -> list[str]:
        if not self._cluster.nodes:
            return []
        # A copy: by the time discovery starts again, the user's file may be changed or gone.
        hosts = self._folder / "hosts.json"
        hosts.write_bytes(msgspec.json.encode(Cluster(self._cluster.nodes)))
        return ["--cluster", str(hosts)]

    async def _await(self, step: Callable[[Client], Awaitable[T]]) -> T:
        """Try a step of the start until it works, a child exits, or too long has passed."""
        result: list[T] = []

        async def try_until_done() -> None:
            clock = asyncio.get_running_loop().time
            deadline = clock() + _START_SECONDS
            while not result:
                try:
                    async with Client(self._options) as client:
                        result.append(await step(client))
                except Unavailable as error:
                    if clock() > deadline:
                        raise Unavailable(f"not ready in {_START_SECONDS:g} s: {error}") from None
                    await asyncio.sleep(_POLL_SECONDS)

        await race(try_until_done(), *(child.fail_on_exit() for child in self._children))
        return result[0]

    async def _probe(self, client: Client) -> Running:
        await client.place(_PROBE, dry_run=True)
        nodes = self._all_heard(await client.nodes())
        return Running(
            nats=self._server.url,
            console=self._console.url,
            data=str(self._folder),
            logs=str(self._logs),
            temporary=self._temporary,
            simulated=bool(self._cluster.nodes),
            nodes=len(nodes),
            gpus=sum(len(node.gpus) for node in nodes),
            warnings=(*self._server.warnings, *(await client.facility()).warnings),
        )

    def _all_heard(self, nodes: list[NodeStatus]) -> list[NodeStatus]:
        heard = [node for node in nodes if node.state == "ready"]
        if not heard or {node.name for node in self._cluster.nodes} - {n.name for n in heard}:
            raise Unavailable("discovery has not announced every node")
        return heard
