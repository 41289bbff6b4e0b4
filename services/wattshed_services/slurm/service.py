"""`wattshed serve slurm`."""

import asyncio
import itertools
import time
from collections.abc import Awaitable, Sequence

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
from wattshed_services.slurm.booking import Books, Cards
from wattshed_services.slurm.commands import Slurm
from wattshed_services.slurm.election import Election
from wattshed_services.slurm.hall import Hall, cards_of
from wattshed_services.slurm.planning import Plan, Snapshot
from wattshed_services.slurm.records import Node, SlurmError
from wattshed_services.slurm.reservations import Reserver
from wattshed_services.slurm.settings import Settings

log = get_logger(__name__)

_SOON_SECONDS = 1
_IDLE_PART = 4
"""It rests at least so many times as long as Slurm took to answer, so a slow one is asked less."""
_COMMENTS_IN_A_POLL = 4
_JOBS_IN_A_COMMENT = 100


class FrontEnd:
    """It keeps nothing of its own. Whenever it stops, the open nodes fit the caps."""

    def __init__(self, bus: Bus, settings: Settings) -> None:
        self.ready = asyncio.Event()
        self.polls = 0
        self._settings = settings
        self._client = Client(bus.options)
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
            await self._books.keep_idle({}, cards)
        else:
            hall = await Hall.read(self._client, (node.name for node in slurm.nodes))
            plan = await asyncio.to_thread(planning.plan, slurm, hall, self._books)
            is_unfinished = await self._carry_out(plan, slurm, hall, cards)
        self.polls += 1
        return is_unfinished

    async def _carry_out(self, plan: Plan, slurm: Snapshot, hall: Hall, cards: Cards) -> bool:
        books, now = self._books, slurm.time
        self._closed = len(slurm.nodes) - len(plan.open)
        reserver = Reserver(slurm.reservations, plan.reservations, now)
        controlled = {name: node for name, node in hall.nodes.items() if hall.is_controlled(name)}
        if reserver.has_to_close:
            try:
                await reserver.close(self.slurm)
            finally:  # a job that has started took its node's record of idle cards with it
                await books.keep_idle(
                    {n: controlled[n] for n in plan.was_open & controlled.keys()}, cards
                )
            return True
        opening = (plan.open - plan.was_open) & controlled.keys()
        before = {name: books.idle_cards(name) for name in opening}
        gave_up = await books.keep_idle(
            {n: controlled[n] for n in plan.open & controlled.keys()}, cards
        )
        # A node opens only once the others' limits have come down to leave it its floors.
        unready = {n for n in opening if before[n] != books.idle_cards(n) or hall.is_over(n)}
        await Reserver(slurm.reservations, plan.keeping_closed(unready), now).open(self.slurm)
        for job in books.shed(slurm.jobs):
            if gave_up:  # the idle cards' watts may have been all that was short
                await books.reconsider(job, cards, now)
            else:
                log.info("requeueing a job for a timed cap", job=job.id)
                await self._unless_it_has_ended(self.slurm.requeue(job))
        batches = (
            (jobs[first : first + _JOBS_IN_A_COMMENT], text)
            for text, jobs in plan.comments.items()
            for first in range(0, len(jobs), _JOBS_IN_A_COMMENT)
        )
        for jobs, text in itertools.islice(batches, _COMMENTS_IN_A_POLL):
            await self._unless_it_has_ended(self.slurm.comment(jobs, text))
        return gave_up or any(before[name] != books.idle_cards(name) for name in unready)

    async def _unless_it_has_ended(self, change: Awaitable[None]) -> None:
        try:
            await change
        except SlurmError as error:
            log.warning("cannot change a job, which may have ended", cause=str(error))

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
