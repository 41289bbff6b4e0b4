"""An operator who holds, relabels and edits budgets, slips included, and meters that read."""

import asyncio
import contextlib
from datetime import UTC, datetime, timedelta

from msgspec.structs import replace

from tests.simulator.controllers import answered
from tests.simulator.hall import FACILITY, HELD, METERED, NODES, TEAMS
from tests.simulator.network import Store
from tests.support.engine import START
from wattshed import Hold, Quota, Team, TimedCap, Unavailable, subjects
from wattshed.messages import Confirm, Draw, Draws
from wattshed_services.store.entries import LostSlot, encode
from wattshed_services.store.facility import CHANGES, Change, FacilityState, stored_hold
from wattshed_services.store.history import Happened
from wattshed_services.store.journal import Journal

_CREATED = datetime.fromtimestamp(START, UTC)
_IMPOSSIBLE_WATTS = 60e6


class Operator:
    """Writes the facility's journal as the facility service does, and has each change confirmed."""

    def __init__(self, cell, rng, settings):
        self.cell, self.rng, self.settings = cell, rng, settings
        self.state, self._confirmed = FacilityState(), 0
        self._journal = Journal(Store(cell.facility, cell.network), CHANGES, "operator")

    async def store(self, **fields):
        revision, now = self.state.revision + 1, START + asyncio.get_running_loop().time()
        event = Happened(0, revision, now, "facility.applied", str(revision))
        change, seen = Change(revision, event=event, confirmed=self._confirmed, **fields), []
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
                self._confirmed = self.state.revision
                return self.cell.witness.told_confirmed(self.state.revision)

    async def work(self, until):
        rng, clock = self.rng, asyncio.get_running_loop().time
        acts = {self._read: 7, self._hold: 6, self._relabel: 2, self._rebudget: 2, self._retune: 1}
        acts |= {self._cap: 2, self._cut_a_feed: 1}
        metered = rng.sample(list(METERED), 3)
        while clock() < until:
            await asyncio.sleep(rng.uniform(0, 2.5))
            (act,) = rng.choices(list(acts), list(acts.values()))
            await (act(metered) if act == self._read else act())

    async def _read(self, domains):
        rng, sent = self.rng, asyncio.get_running_loop().time()
        true = [Draw(name, "m", round(METERED[name] * rng.uniform(0.05, 1))) for name in domains]
        false = [Draw(rng.choice(domains), "m", _IMPOSSIBLE_WATTS)] if rng.random() < 0.2 else []
        with contextlib.suppress(Unavailable):
            taken = await self.cell.request(subjects.DRAW, Draws((*true, *false)), timeout=0.5)
            unknown = [doubt.position for doubt in taken.doubts if not doubt.counted]
            assert unknown == [len(true)] * len(false), "a reading was misjudged"
            self.cell.witness.told_read(true, sent)

    async def _hold(self):
        domain = self.rng.choice(HELD)
        if len(self.state.holds.keys() - {"cap"}) > 1 or domain in self.state.holds:
            return await self.change(lifted=(next(iter(self.state.holds)),))
        hold = Hold(domain, drain=self.rng.random() < 0.6)
        if self.rng.random() < 0.3:
            await answered(self.cell.request, subjects.PREVIEW, hold)
        return await self.change(held=(stored_hold(hold, domain, "operator", _CREATED),))

    async def _cap(self):
        rng = self.rng
        domain = rng.choice([*FACILITY.budgets, "node:n0"])
        watts = round(METERED.get(domain, 5_000) * rng.uniform(0.3, 1))
        soon = _CREATED + timedelta(seconds=asyncio.get_running_loop().time() + rng.uniform(1, 6))
        times = {"start": soon, "end": soon + timedelta(seconds=5)} if rng.random() < 0.4 else {}
        cap = TimedCap(domain, watts, **times)
        if rng.random() < 0.3:
            await answered(self.cell.request, subjects.PREVIEW_CAP, cap)
        await self._toggle(stored_hold(cap, "cap", "operator", _CREATED))

    async def _cut_a_feed(self):
        outage = Hold(self.rng.choice(["pdu:p0", "pdu:p1"]), feed_out=True)
        await answered(self.cell.request, subjects.PREVIEW, outage)
        await self._toggle(stored_hold(outage, "outage", "operator", _CREATED))

    async def _toggle(self, hold):
        is_there = hold.id in self.state.holds
        await (self.change(lifted=(hold.id,)) if is_there else self.change(held=(hold,)))

    async def _relabel(self):
        """A slip that is mended at once, or a change that stays."""
        rng, node = self.rng, self.rng.choice(NODES)
        labels = rng.choice(
            [{"rack": rng.choice(["r0", "r1", "rl"])}, {"base_watts": "4000"}, {"pdu": "p1,p2"}]
        )
        await self.change(labels={node: labels})
        if rng.random() < 0.7:
            await self.change(labels={node: dict.fromkeys(labels, "")})

    async def _rebudget(self):
        rng, before = self.rng, self.state.settings
        domain = rng.choice(list(FACILITY.budgets))
        edit = rng.choice([{"other_watts": 3_000}, {"cap_watts": rng.randrange(4_000, 15_000)}])
        if self.settings != FACILITY and rng.random() < 0.3:
            edit = {"control": not self.settings.budgets[domain].control}
        budgets = before.budgets | {domain: replace(self.settings.budgets[domain], **edit)}
        if rng.random() < 0.2:
            del budgets[domain]
        await self.change(settings=replace(before, budgets=budgets))
        if rng.random() < 0.7:
            await self.change(settings=before)

    async def _retune(self):
        rng = self.rng
        edit = {"margin": rng.choice([0, 0.1, 0.25]), "declared_floor": rng.choice([0.1, 0.5, 1])}
        if rng.random() < 0.5:
            limit = Quota(gpus=rng.randint(1, 8))
            edit = {"teams": TEAMS | {rng.choice(list(TEAMS)): Team(limit=limit)}}
        await self.change(settings=replace(self.state.settings, **edit))
