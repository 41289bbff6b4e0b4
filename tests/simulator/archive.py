"""The history's streams, and an audit of the real index against what the ledger stored."""

import asyncio
from collections import Counter
from datetime import UTC, datetime

import msgspec
import pytest

from tests.support.engine import START
from wattshed.messages import UsageQuery
from wattshed_services.allocator.engine.model import records as r
from wattshed_services.history import usage
from wattshed_services.history.database import open_database
from wattshed_services.history.index import Index
from wattshed_services.store.history import GAP, Happened, Item, Lane

ASKER = "a controller"

_ITEM = msgspec.msgpack.Decoder(Item)


class Archive:
    """`owed` has, by lane, what must be in the history once: a kind and whom it is about."""

    def __init__(self, audit, line_audit):
        self.messages = {lane: [] for lane in Lane}
        self.trouble = None
        self.owed = {lane: set() for lane in Lane}
        self.gaps = 0
        self._audit, self._use = audit, line_audit.use
        self._given_up, self._revision = set(), 0

    def store(self, lane, data):
        if self.trouble:
            return self.trouble
        self.messages[lane].append(data)
        return None

    def before(self, record):
        """Before the audit of the ledger follows it."""
        match record:
            case r.Placed(uid=uid):
                self.owed[Lane.MAIN].add(("entered", uid))
            case r.Freed(name=name):
                self.owed[Lane.MAIN].add(("workload.released", self._audit.uids[name]))
            case r.FacilitySeen(revision=revision):
                new, self._revision = range(self._revision + 1, revision + 1), revision
                self.owed[Lane.MAIN].update(("facility.applied", str(one)) for one in new)
            case r.Recorded(lane=lane, item=data):
                if isinstance(item := _ITEM.decode(data), Happened) and item.kind == GAP:
                    self._excuse(Lane(lane))

    def told_refused(self, request_id, gaps_when_asked):
        if gaps_when_asked == self.gaps:
            self.owed[Lane.REFUSALS].add(("workload.refused", request_id))

    def _excuse(self, lane):
        self.gaps += 1
        self._given_up |= self.owed[lane]
        self.owed[lane] = set()

    def check(self):
        """It gives the number of events."""
        database = open_database(None)
        try:
            index = Index(database)
            for lane, messages in self.messages.items():
                index.take(lane, enumerate(messages, 1))
            self._check_holdings(index)
            return self._check_events(database)
        finally:
            database.close()

    def _check_events(self, database):
        found, entered = Counter(), set()
        rows = "SELECT kind, uid, request_id, message, request, who FROM events ORDER BY id"
        for kind, uid, request_id, message, request, who in database.execute(rows):
            assert who == (ASKER if request else None), f"{message}: it was not asked by {who}"
            if kind in ("workload.placed", "workload.queued") and request:
                found["entered", uid] += kind == "workload.queued" or uid not in entered
                entered.add(uid)
            else:
                found[kind, message if kind == "facility.applied" else request_id or uid] += 1
        owed = self.owed[Lane.MAIN] | self.owed[Lane.REFUSALS]
        assert not (missing := owed - found.keys()), f"missing from the history: {missing}"
        doubled = [one for one in owed | self._given_up if found[one] > 1]
        assert not doubled, f"doubled in the history: {doubled}"
        assert bool(found[GAP, None]) == bool(self.gaps), "a gap in the history is not told"
        return found.total()

    def _check_holdings(self, index):
        """Over the next minute, usage must grow by the cards that the ledger has booked."""
        now = max(START + asyncio.get_running_loop().time(), index.book.time)
        query = UsageQuery(since=datetime.fromtimestamp(now, UTC), by="workload")
        rows = usage.report(index, query, now + 60).rows
        counted = {row.workload: row.gpu_hours * 60 for row in rows if row.gpu_hours}
        held = {
            name: self._use(shard for one in replicas.values() for shard in one.allocations)["gpus"]
            for name, replicas in self._audit.replicas.items()
        }
        booked = {name: float(gpus) for name, gpus in held.items() if gpus}
        assert counted == pytest.approx(booked, abs=1e-3), "usage counts other cards than are held"


class Access:
    """One allocator's way to the streams."""

    streams_made = 0

    def __init__(self, archive, network, cut_off):
        self._archive, self._network, self._cut_off = archive, network, cut_off

    async def publish(self, lane, data):
        reaches = not self._cut_off()
        store = self._archive.store
        await self._network.request(lambda reply: reaches and reply(store(lane, data)), 0.5)
