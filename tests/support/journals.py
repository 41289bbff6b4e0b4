"""A journal whose records are any plain values, and whose state is the list of them."""

import itertools

import msgspec

from tests.support.waiting import eventually
from wattshed._store.entries import encode
from wattshed._store.jetstream import LEDGER, JetStreamStore
from wattshed._store.journal import Journal

_writers = itertools.count()


class ListJournal:
    def __init__(self, bus, name=LEDGER, store=JetStreamStore):
        self.store = store(bus, name)
        self.journal = Journal(self.store, msgspec.msgpack.Decoder(), f"w{next(_writers)}")
        self.records = []

    async def read(self):
        await self.journal.catch_up(self.records.append, self.records.clear)
        return self.records

    async def read_patiently(self):
        async def caught_up():
            return [await self.read()]

        return (await eventually(caught_up, 60))[0]

    async def write(self, *records):
        await self.journal.append([encode(record) for record in records])
        self.records += records

    async def draft(self):
        """A snapshot that is stored, and not yet named."""
        draft = await self.journal.open_draft()
        await self.write()
        self.journal.pin(draft)
        await draft.write(map(encode, self.records))
        return draft

    async def compact(self):
        await self.journal.compact(self.records)
