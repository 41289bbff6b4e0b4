"""Publishes inventory, which is also the heartbeat, for this host or for simulated ones."""

import asyncio
import dataclasses
import itertools
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from wattshed import subjects
from wattshed._transport.bus import Bus, Delivery, encode
from wattshed.errors import InvalidRequest
from wattshed.messages import Event, Inventory, RollCall
from wattshed.messages.inventory import HEARTBEAT_SECONDS
from wattshed_services.discovery.host import Host
from wattshed_services.discovery.identity import host_id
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
        for inventory in [hosts.inventory] if isinstance(hosts, Host) else hosts:
            self._set(inventory)

    async def run(self) -> None:
        self._bus.on_reconnect.append(self._due.set)
        async with (
            self._bus.listen(subjects.ROLL_CALL, self._on_roll_call),
            self._bus.listen(_CONFLICT, self._on_conflict),
        ):
            log.info("publishing inventory", nodes=len(self._beats), host_id=self._host_id)
            rescans = [self._rescan(self._host)] if self._host else []
            await race(self._announce(), self._beat(), *rescans)

    def _set(self, inventory: Inventory) -> None:
        subject = subjects.INVENTORY.subject(self._bus.options.prefix, inventory.node)
        self._beats[inventory.node] = subject, encode(replace(inventory, host_id=self._host_id))

    async def _announce(self) -> None:
        """Send everything at the start and whenever it is due. Calls that pile up count as one."""
        while True:
            self._due.clear()
            await self._send(list(self._beats))
            self.ready.set()
            await self._due.wait()

    async def _beat(self) -> None:
        nodes, clock = list(self._beats), asyncio.get_running_loop().time
        turns = min(_TURNS, len(nodes))
        due = clock()
        for turn in itertools.cycle(range(turns)):
            due = max(due + HEARTBEAT_SECONDS / turns, clock())
            await asyncio.sleep(due - clock())
            await self._send(nodes[turn::turns])

    async def _send(self, nodes: list[str]) -> None:
        for count, node in enumerate(nodes, 1):
            await self._bus.send(*self._beats[node])
            if count % _SENT_AT_ONCE == 0:
                await asyncio.sleep(0)

    async def _rescan(self, host: Host) -> None:
        async for inventory in host.changes():
            self._set(inventory)
            self._due.set()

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


def prepare(
    config: Path | None = None, cluster: Path | None = None, saved: Path | None = None
) -> Callable[[Bus], Discovery]:
    """Read and check the files and this host, so that a mistake is told before any bus is met."""
    if cluster is None:
        return partial(Discovery, hosts=Host(config, saved))
    if config or saved:
        raise InvalidRequest(
            "--cluster simulates whole hosts, so it takes no --config or --from; "
            "to divide a one-node file among agents, give it as --from"
        )
    nodes = load(cluster, Cluster).nodes
    if not nodes:
        raise InvalidRequest(f"{cluster}: has no nodes; list them under nodes:")
    return partial(Discovery, hosts=[node.inventory() for node in nodes])
