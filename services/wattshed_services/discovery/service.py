"""Publishes inventory, which is also the heartbeat, for this host or for simulated ones."""

import asyncio
import contextlib
import dataclasses
import itertools
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from pathlib import Path

from msgspec.structs import replace
from prometheus_client import Metric

from wattshed import subjects
from wattshed._transport.bus import Bus, Delivery, encode
from wattshed.errors import InvalidRequest
from wattshed.messages import Event, Inventory, RollCall
from wattshed.messages.inventory import HEARTBEAT_SECONDS
from wattshed_services.discovery.host import Host
from wattshed_services.discovery.identity import host_id
from wattshed_services.discovery.limits import host_limits
from wattshed_services.discovery.limits.protocol import hearing, send_report
from wattshed_services.discovery.limits.simulated import SimulatedHosts
from wattshed_services.files.cluster import Cluster
from wattshed_services.files.loading import load
from wattshed_services.runtime.logs import get_logger
from wattshed_services.runtime.tasks import race

log = get_logger(__name__)

_CONFLICT = dataclasses.replace(subjects.EVENT, path="event.node.conflict")
_TURNS = 50  # simulated hosts beat in turns, as real ones would, and not all in one burst
_SENT_AT_ONCE = 256


class Discovery:
    """Speaks for one real `Host`, which it rescans, or for fixed inventories."""

    def __init__(self, bus: Bus, hosts: Host | Sequence[Inventory]) -> None:
        self.ready = asyncio.Event()
        self._bus = bus
        self._host = hosts if isinstance(hosts, Host) else None
        self._host_id = host_id()
        self._due = asyncio.Event()
        self._beats: dict[str, tuple[str, bytes]] = {}
        self._limits = self._host.limits if self._host else None
        self._limits_known = asyncio.Event()
        inventories = [hosts.inventory] if isinstance(hosts, Host) else hosts
        real = self._host and not self._host.simulated
        self._simulated = SimulatedHosts(bus, () if real else inventories)
        for inventory in inventories:
            self._set(inventory)

    async def run(self) -> None:
        self._bus.on_reconnect.append(self._due.set)
        if self._limits and self._limits.enabled:
            commands = hearing(self._bus, list(self._beats), self._limits.ask)
        else:
            commands = hearing(self._bus, self._simulated.nodes, self._simulated.obey)
        async with (
            self._bus.listen(subjects.ROLL_CALL, self._on_roll_call),
            self._bus.listen(_CONFLICT, self._on_conflict),
            commands,
        ):
            log.info("publishing inventory", nodes=len(self._beats), host_id=self._host_id)
            jobs = [self._speak(), self._simulated.answer_commands()]
            if self._host:
                jobs.append(self._rescan(self._host))
            if self._host and self._limits:
                jobs.append(self._keep_limits(self._host))
            await race(*jobs)

    async def metrics(self) -> list[Metric]:
        return self._limits.metrics() if self._limits else []

    async def _speak(self) -> None:
        if self._host and self._limits:
            # An inventory without its ranges would have the cards counted at their full limits.
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._host.timeout_seconds):
                    await self._limits_known.wait()
        jobs = [self._announce(), _in_turns(list(self._beats), HEARTBEAT_SECONDS, self._send)]
        if nodes := self._simulated.nodes:
            jobs.append(_in_turns(nodes, host_limits.REPORT_SECONDS, self._simulated.report))
        await race(*jobs)

    def _set(self, inventory: Inventory) -> None:
        subject = subjects.INVENTORY.subject(self._bus.options.prefix, inventory.node)
        self._beats[inventory.node] = subject, encode(replace(inventory, host_id=self._host_id))

    async def _announce(self) -> None:
        """Send everything at the start and whenever it is due. Calls that pile up count as one."""
        while True:
            self._due.clear()
            await self._send(list(self._beats))
            await self._simulated.report(self._simulated.nodes)
            if self._limits:
                self._limits.ask()
            self.ready.set()
            await self._due.wait()

    async def _send(self, nodes: list[str]) -> None:
        for count, node in enumerate(nodes, 1):
            await self._bus.send(*self._beats[node])
            if count % _SENT_AT_ONCE == 0:
                await asyncio.sleep(0)

    async def _rescan(self, host: Host) -> None:
        async for inventory in host.changes():
            self._set(inventory)
            self._due.set()

    async def _keep_limits(self, host: Host) -> None:
        offered = None
        async for report in host.keep_limits():
            if (inventory := host.inventory) != offered:
                offered = inventory
                self._set(inventory)
                await self._send([inventory.node])  # before a report that names new cards
            self._limits_known.set()
            if host.limits and host.limits.enabled:
                await send_report(self._bus, report)

    async def _on_roll_call(self, _: Delivery[RollCall]) -> None:
        self._due.set()

    async def _on_conflict(self, delivery: Delivery[Event]) -> None:
        node = (delivery.message.domain or "").removeprefix("node:")
        if node in self._beats:
            log.error(
                "two hosts claim this node's name; give one another with [node] name",
                node=node,
                host_id=self._host_id,
                detail=delivery.message.message,
            )


async def _in_turns(
    nodes: list[str], seconds: float, send: Callable[[list[str]], Awaitable[None]]
) -> None:
    """Send for each node once in `seconds`, for ever."""
    clock, turns = asyncio.get_running_loop().time, min(_TURNS, len(nodes))
    due = clock()
    for turn in itertools.cycle(range(turns)):
        due = max(due + seconds / turns, clock())
        await asyncio.sleep(due - clock())
        await send(nodes[turn::turns])


@dataclasses.dataclass(frozen=True)
class Prepared:
    """Makes the service, once there is a bus."""

    hosts: Host | Sequence[Inventory]

    def __call__(self, bus: Bus) -> Discovery:
        return Discovery(bus, self.hosts)

    async def work_offline(self) -> None:
        """After a reboot the cards need their stored limits, whether or not the bus is up."""
        if isinstance(self.hosts, Host) and self.hosts.limits:
            await race(_exhaust(self.hosts.keep_limits()), _exhaust(self.hosts.changes()))
        await asyncio.Event().wait()


async def _exhaust(results: AsyncIterator[object]) -> None:
    async for _ in results:
        pass


def prepare(
    config: Path | None = None, cluster: Path | None = None, saved: Path | None = None
) -> Prepared:
    """Read and check the files and this host, so that a mistake is told before any bus is met."""
    if cluster is None:
        return Prepared(Host(config, saved))
    if config or saved:
        raise InvalidRequest(
            "--cluster simulates whole hosts, so it takes no --config or --from; "
            "to divide a one-node file among agents, give it as --from"
        )
    nodes = load(cluster, Cluster).nodes
    if not nodes:
        raise InvalidRequest(f"{cluster}: has no nodes; list them under nodes:")
    return Prepared([node.inventory() for node in nodes])
