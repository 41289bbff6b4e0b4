"""A journal whose records are any plain values, and whose state is the list of them."""

import hashlib
import itertools

import msgspec

from tests.support.jetstream import stream_api
from tests.support.waiting import eventually
from wattshed import Unavailable
from wattshed_services.store.entries import Entry, encode
from wattshed_services.store.jetstream import FACILITY, LEDGER, JetStreamStore
from wattshed_services.store.journal import Journal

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


async def make_streams_as_format_1_did(bus):
    """They take no rollups, and there is one bank."""
    for name in (LEDGER, FACILITY):
        stream, subject = f"WATTSHED_{name.upper()}", f"wattshed.store.{name}"
        for suffix, endings in (("", ["entry", "mark"]), ("_SNAPSHOTS", ["part"])):
            subjects = [f"{subject}.{ending}" for ending in endings]
            config = {"storage": "file", "discard": "new", "deny_delete": True}
            config["num_replicas"] = 3 if bus.nats.is_clustered else 1
            made = await stream_api(
                bus, "CREATE", stream + suffix, name=stream + suffix, subjects=subjects, **config
            )
            if "error" in made:
                raise Unavailable(made["error"]["description"])


async def compact_as_format_1_did(bus, store, records):
    """One part, a mark that is all that leads to it, and a purge."""
    last, number = await store.last(), (await store.banks[0].info()).state.last_seq + 1
    part = encode(Entry(1, "old", [msgspec.Raw(record) for record in records]))
    assert await store.put_part(0, part, number - 1, first=False)
    named = {"sequence": last, "parts": [number], "sha256": hashlib.sha256(part).hexdigest()}
    mark = encode({"format": 1, "writer": "old", "records": [], "snapshot": named})
    assert await store.append(mark, last, mark=True)
    await stream_api(bus, "PURGE", store.entries.name, seq=last + 1)
