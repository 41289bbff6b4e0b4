"""Allocators and nodes on the simulated network."""

import asyncio
import contextlib

from tests.simulator.archive import ASKER, Access
from tests.simulator.loop import Process
from tests.simulator.network import Network, Store, Stream
from tests.simulator.witness import Witness
from tests.support.engine import START
from wattshed import Unavailable, WattshedError
from wattshed.messages.inventory import HEARTBEAT_SECONDS
from wattshed_services.allocator.leadership import Candidate
from wattshed_services.allocator.work import Room, Work


class Allocator(Process):
    """The real `Candidate`, with this as its world."""

    def __init__(self, cell, name):
        super().__init__()
        self.cut_off = False
        self.intake = None
        self._cell, self._delivered_at = cell, 0
        stores = (
            Store(s, cell.network, lambda: self.cut_off) for s in (cell.ledger, cell.facility)
        )
        self.history = Access(cell.witness.archive, cell.network, lambda: self.cut_off)
        self.candidate = Candidate(*stores, world=self, name=name)
        self.task = self.spawn(self.candidate.run())
        self.task.add_done_callback(cell.allocator_ended)

    def wall_time(self):
        return START + asyncio.get_running_loop().time()

    @property
    def room(self):
        return self._cell.room

    async def watch_room(self):
        await asyncio.Event().wait()

    async def give_way(self, is_long):
        # Long enough, now and then, for anything to happen between two slices.
        (seconds,) = self._cell.network.rng.choices([0, 0.02, 0.3, 1], [40, 8, 2, 1])
        await asyncio.sleep(seconds if is_long else 0)

    @contextlib.asynccontextmanager
    async def attending(self, intake):
        self.intake = intake
        try:
            yield
        finally:
            self.intake = None

    async def call_roll(self):
        self._cell.network.send(self._cell.heartbeat)

    async def deliver(self, done, sequence, append_seconds):
        for work in done:
            assert type(work.reply) is not WattshedError, f"the engine failed on {work.message}"
            if work.ticket:
                work.ticket(work.reply)
            self._cell.witness.counts["making_room"] += (
                getattr(work.reply, "code", "") == "making_room"
            )
            for command in work.output.commands:
                self._cell.witness.commanded(command, self._delivered_at)
                self._cell.network.send(self._cell.obey, command)
        self._delivered_at = asyncio.get_running_loop().time()

    def hear_cards(self, report):
        if self.intake:
            self.intake.hear_cards(report)

    def receive(self, route, message, answer):
        if self.intake:
            try:
                self.intake.submit(Work(route, message, ticket=answer, who=ASKER))
            except Unavailable as error:
                answer(error)


class Cell:
    """It also stands in for the bus of a `Client`."""

    def __init__(self, rng, inventories, fenced):
        self.network = Network(rng)
        self.witness = Witness()
        self.ledger = Stream(self.witness.ledger_stored, fenced)
        self.facility = Stream(self.witness.facility_stored)
        self.inventories = {inventory.node: inventory for inventory in inventories}
        for inventory in inventories:
            self.witness.limits.note_inventory(inventory)
        self.hosts = self.witness.limits.hosts
        self.rebooting = set()
        self.silent = set()
        self.room = Room()
        self.allocators = []
        self.started = []

    def start_allocator(self):
        self.started.append(Allocator(self, f"allocator-{len(self.started)}"))
        self.allocators.append(self.started[-1])

    def crash(self, allocator):
        allocator.frozen = allocator.cut_off = True
        self.allocators.remove(allocator)

    def allocator_ended(self, task):
        if not task.cancelled():
            task.result()

    @property
    def leaders(self):
        return [allocator for allocator in self.allocators if allocator.intake]

    async def request(self, route, message, name="", timeout=2):
        def arrive(answer):
            if not self.leaders:
                answer(Unavailable("nothing listens"))
            for allocator in self.leaders:
                allocator.run(allocator.receive, route, message, answer)

        return await self.network.request(arrive, timeout)

    def heartbeat(self):
        for name, inventory in self.inventories.items():
            if name not in self.silent:
                self.network.send(self._hear, inventory)

    def obey(self, command):
        if command.node not in self.silent | self.rebooting:
            self.hosts[command.node].obey(command)
            self.network.send(self._hear_cards, self.hosts[command.node].report())

    async def keep_beating(self, reporting):
        while True:
            self.heartbeat()
            for _ in range(2):
                for name, host in self.hosts.items():
                    if reporting and name not in self.silent | self.rebooting:
                        self.network.send(self._hear_cards, host.report())
                await asyncio.sleep(HEARTBEAT_SECONDS / 2)

    def _hear_cards(self, report):
        for allocator in self.leaders:
            allocator.run(allocator.hear_cards, report)

    def _hear(self, inventory):
        for allocator in self.allocators:
            allocator.run(allocator.candidate.hear, inventory)
