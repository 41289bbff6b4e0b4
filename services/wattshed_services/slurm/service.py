"""`wattshed serve slurm`."""

import asyncio
import time
from collections.abc import Sequence

from prometheus_client import Metric

from wattshed import Client, InvalidRequest, Unavailable
from wattshed._transport.bus import Bus
from wattshed.messages import Agent, Card, Inventory
from wattshed.messages.inventory import HEARTBEAT_SECONDS
from wattshed_services.front_end.heartbeats import Heartbeats
from wattshed_services.runtime import metrics
from wattshed_services.runtime.logs import get_logger
from wattshed_services.runtime.tasks import race
from wattshed_services.slurm import planning
from wattshed_services.slurm.acting import carry_out
from wattshed_services.slurm.booking import Books, Cards
from wattshed_services.slurm.commands import Slurm
from wattshed_services.slurm.election import Election
from wattshed_services.slurm.hall import Hall, cards_of
from wattshed_services.slurm.planning import Snapshot
from wattshed_services.slurm.records import Node, SlurmError
from wattshed_services.slurm.settings import Settings

log = get_logger(__name__)

_SOON_SECONDS = 1
_IDLE_PART = 4
"""It rests at least so many times as long as Slurm took to answer, so a slow one is asked less."""


class FrontEnd:
    """It keeps nothing of its own. Whenever it stops, the open nodes fit the caps."""

    def __init__(self, bus: Bus, settings: Settings) -> None:
        self.ready = asyncio.Event()
        self.polls = 0
        self._settings = settings
        self._client = Client(bus.options, who=settings.name)
        self._election = Election(bus, settings.name)
        self._heartbeats = Heartbeats(bus, settings.name)
        self._books = Books(self._client, settings)
        self.slurm = Slurm(lambda: self._election.is_leader)
        self._closed = 0
        self._warnings: set[str] = set()
        self._read_seconds = 0.0

    async def run(self) -> None:
        async with self._client:
            await race(self._election.run(), self._heartbeats.run(), self._work())

    async def metrics(self) -> list[Metric]:
        calls = [((), self.slurm.calls)]
        return [
            metrics.gauge("slurm_leader", "1 for the copy that acts.", self._election.is_leader),
            metrics.gauge("slurm_closed_nodes", "Nodes that the caps keep closed.", self._closed),
            metrics.counters("slurm_calls", "Commands that asked slurmctld.", [], calls),
        ]

    async def _work(self) -> None:
        while True:
            pause, was_leader = self._settings.poll_seconds, self._election.is_leader
            try:
                if await self._poll():
                    pause = min(pause, _SOON_SECONDS)
                self.ready.set()
            except (SlurmError, Unavailable) as error:
                self.ready.clear()
                log.warning("the reservations stay as they are", cause=str(error))
            until = time.monotonic() + max(pause, min(_IDLE_PART * self._read_seconds, 60))
            while time.monotonic() < until and was_leader >= self._election.is_leader:  # noqa: ASYNC110
                await asyncio.sleep(0.05)

    async def _poll(self) -> bool:
        """Says whether nodes are waiting to be opened."""
        if not self._election.is_leader:
            await self._speak_for(await self.slurm.nodes())
            return False
        now, began = time.time(), time.monotonic()
        reserved = await self.slurm.reservations()
        slurm = Snapshot(now, reserved, await self.slurm.nodes(), await self.slurm.jobs())
        self._read_seconds = time.monotonic() - began
        cards = await self._speak_for(slurm.nodes)
        await self._books.follow(slurm.jobs, cards, now)
        is_unfinished = False
        if self._settings.observe:
            await self._books.keep_idle((), cards)
        else:
            hall = await Hall.read(self._client, (node.name for node in slurm.nodes))
            plan = await asyncio.to_thread(planning.plan, slurm, hall, self._books)
            self._closed = len(slurm.nodes) - len(plan.open)
            is_unfinished = await carry_out(plan, slurm, hall, cards, self._books, self.slurm)
        self.polls += 1
        return is_unfinished

    async def _speak_for(self, nodes: Sequence[Node]) -> Cards:
        """Gives the nodes' cards, once Wattshed lists them or has had a heartbeat's time to."""
        beats, names = self._heartbeats, {node.name for node in nodes}
        listed = await self._client.nodes()
        beats.begin(listed)
        new = names - beats.nodes
        for name in beats.nodes - names:
            beats.remove(name)
        for node in nodes:
            try:
                beats.put(_inventory(node, self._settings.name), is_up=node.is_up)
            except InvalidRequest as error:
                self._warn(f"{node.name} stays closed, as its inventory is refused: {error}")
            found = beats.discovered.get(node.name)
            if found and len(found.cards) != len(node.gpu_types):
                self._warn(
                    f"discovery finds {len(found.cards)} cards on {node.name}, and Slurm has "
                    f"{len(node.gpu_types)}; check its gres.conf"
                )
        deadline = time.monotonic() + HEARTBEAT_SECONDS
        while new & beats.nodes - {node.name for node in listed} and time.monotonic() < deadline:
            await asyncio.sleep(0.1)
            listed = await self._client.nodes()
        return cards_of(listed, {node.name: beats.cards(node.name) for node in listed})

    def _warn(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            log.warning(message)


def _inventory(node: Node, speaker: str) -> Inventory:
    cards = tuple(Card(f"gpu{index}", model=kind) for index, kind in enumerate(node.gpu_types))
    agent = Agent(speaker, node.cpus, node.real_memory << 20, cards)
    return Inventory(node.name, (agent,), host_id=speaker)
