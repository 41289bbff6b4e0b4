"""Controllers, an operator and the weather."""

import asyncio
import contextlib
from datetime import UTC, datetime
from itertools import count

from msgspec.structs import replace

from tests.simulator.network import Store
from tests.support.engine import START
from wattshed import Client, Hold, InvalidRequest, Unavailable, Workload, subjects
from wattshed.messages import Confirm, Draw, Draws
from wattshed_services.allocator.work import Room
from wattshed_services.store.entries import LostSlot, encode
from wattshed_services.store.facility import CHANGES, Change, FacilityState, stored_hold
from wattshed_services.store.journal import Journal

_CREATED = datetime.fromtimestamp(START, UTC)


async def answered(call, *args):
    """Ask until there is an answer."""
    while True:
        with contextlib.suppress(Unavailable):
            return await call(*args)


class Controller:
    """It uses a few names again and again, and keeps in `mine` what it was told is placed."""

    def __init__(self, cell, rng, name):
        self.cell, self.rng, self.name = cell, rng, name
        self.client = Client("nats://simulated")
        self.client._bus = cell
        self.mine = {}
        self.refused = set()

    async def work(self, until):
        rng, clock = self.rng, asyncio.get_running_loop().time
        for number in count():
            if clock() > until:
                return
            await asyncio.sleep(rng.uniform(0, 1.5))
            name = f"{self.name}-{rng.randrange(3)}"
            if name not in self.mine:
                await self._place(name, f"{self.name}/{number}")
            elif rng.random() < 0.3:
                await answered(self.client.release, self.mine[name])
                self.cell.witness.told_released(self.mine.pop(name))
            elif rng.random() < 0.3:
                await self._ask(self.client.scale, self.mine[name], rng.randint(1, 3))
            elif rng.random() < 0.2:
                await self._ask(self.client.replace, self.mine[name])
            else:
                await self.tend(name)

    async def tend(self, name):
        for call in (self.client.ready, self.client.stopped):
            await self._ask(call, self.mine[name])

    async def _place(self, name, request_id):
        rng = self.rng
        spec = Workload(
            name,
            replicas=rng.choice([1, 1, 2, 3]),
            shards=rng.choice([1, 1, 1, 2]),
            gpus=rng.choice([0.3, 0.5, 1, 1, 1.5, 2]),
            cpus=rng.choice([0, 2]),
            watts=rng.choice([None, None, 500]),
            break_first=rng.random() < 0.3,
            request_id=request_id,
        )
        try:
            decision = await self._ask(self.client.place, spec)
        except InvalidRequest as error:
            # A stray copy of a request that was refused may arrive when there is room.
            if error.code != "conflict" or name not in self.refused:
                raise
            self.mine[name] = await self._ask(self.client.explain, name)
            return
        if decision.accepted:
            self.mine[name] = decision
        else:
            self.refused.add(name)
            self.cell.witness.counts.update(f"refused {r.reason}" for r in decision.rejections)

    async def _ask(self, call, *args):
        decision = await answered(call, *args)
        self.cell.witness.told(decision)
        return decision


class Operator:
    """Writes the facility's journal as the facility service does, and has each change confirmed."""

    def __init__(self, cell, rng):
        self.cell, self.rng = cell, rng
        self.state = FacilityState()
        self._journal = Journal(Store(cell.facility, cell.network), CHANGES, "operator")

    async def store(self, **fields):
        change, seen = Change(self.state.revision + 1, **fields), []
        while True:
            # The leader writes here too, when it mends the journal.
            await answered(self._journal.catch_up, seen.append, seen.clear)
            with contextlib.suppress(LostSlot):
                if not any(other.revision == change.revision for other in seen):
                    await self._journal.append([encode(change)])
                break
        self.state.apply(change)

    async def change(self, **fields):
        await self.store(**fields)
        while True:
            try:
                await self.cell.request(subjects.CONFIRM, Confirm(self.state.revision))
            except Unavailable:
                await asyncio.sleep(0.3)
            else:
                return self.cell.witness.told_confirmed(self.state.revision)

    async def work(self, until, domains):
        rng, clock = self.rng, asyncio.get_running_loop().time
        while clock() < until:
            await asyncio.sleep(rng.uniform(0, 4))
            domain, settings = rng.choice(domains), self.state.settings
            if rng.random() < 0.4:
                for name in rng.sample(domains, 2):
                    if name.startswith(("node", "rack")):
                        draws = Draws((Draw(name, "m", rng.uniform(0, 2_500)),))
                        with contextlib.suppress(Unavailable):
                            await self.cell.request(subjects.DRAW, draws, timeout=0.5)
            elif len(self.state.holds) > 1 or domain in self.state.holds:
                await self.change(lifted=(next(iter(self.state.holds)),))
            elif rng.random() < 0.8:
                hold = Hold(domain, drain=rng.random() < 0.6)
                await self.change(held=(stored_hold(hold, domain, "operator", _CREATED),))
            else:
                await self.change(settings=replace(settings, margin=rng.choice([0, 0.1, 0.25])))


async def weather(cell, rng, until):
    """One fault after another. Each ends by itself, and all by `until`."""
    clock = asyncio.get_running_loop().time

    async def passing(most_seconds):
        await asyncio.sleep(max(0, min(rng.uniform(0.5, most_seconds), until - clock())))

    async def crash(allocator):
        cell.crash(allocator)
        await passing(3)
        cell.start_allocator()

    async def stop(allocator):
        allocator.task.cancel()
        cell.allocators.remove(allocator)
        cell.start_allocator()

    async def freeze(allocator):
        allocator.frozen = True
        await passing(8)
        allocator.thaw()

    async def partition(allocator):
        allocator.cut_off = True
        await passing(8)
        allocator.cut_off = False

    async def outage(_):
        cell.network.down = True
        await passing(4)
        cell.network.down = False

    async def shortage(_):
        cell.room = Room("short", "short", wants_snapshot=True)
        await passing(4)
        cell.room = Room()

    async def loss(_):
        """Only a running leader can make up for it, so no other fault comes until it has."""
        cell.network.faultiness = 0
        await asyncio.sleep(9)  # for stray messages, and for a takeover that is under way
        if len(cell.leaders) == 1:
            rng.choice([cell.ledger, cell.facility]).lose_the_start(rng)
            await asyncio.sleep(9)

    while clock() < until:
        await passing(3)
        cell.network.faultiness = rng.choice([0, 0.01, 0.05])
        cell.silent ^= (
            {rng.choice(list(cell.inventories))} if len(cell.silent) < 2 else {min(cell.silent)}
        )
        fault = rng.choice([crash, stop, freeze, freeze, partition, outage, shortage, loss])
        cell.witness.counts[fault.__name__] += 1
        await fault(rng.choice(cell.leaders or cell.allocators))
    cell.network.faultiness = 0
