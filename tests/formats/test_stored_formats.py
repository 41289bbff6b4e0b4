"""Each folder here is a cell as a release stored it. Never change one: add the next beside it.

`streams.msgpack` has the messages of its streams (empty where one was dropped), `cell.backup`
its backup, and `expected.json` what it listed. Later releases may list more fields, but none of
these otherwise. `history.msgpack` has the messages of the history's two streams, and a ledger in
which more history waits; `history.json` has what was answered from all of it.
"""

import contextlib
import json
from datetime import UTC, datetime
from pathlib import Path

import msgspec
import pytest

from tests.support.command import command
from tests.support.engine import START
from wattshed import InvalidRequest, Workload
from wattshed.messages import HistoryQuery, PowerQuery, UsageQuery
from wattshed_services.allocator.engine.model.format1 import RECORDS
from wattshed_services.allocator.engine.state import State
from wattshed_services.allocator.service import Allocator
from wattshed_services.history import events, power, usage
from wattshed_services.history.database import open_database
from wattshed_services.history.index import Index
from wattshed_services.store.entries import FORMAT
from wattshed_services.store.history import Lane, pack
from wattshed_services.store.jetstream import FACILITY, LEDGER, JetStreamStore


async def from_streams(folder, bus, _):
    for name in (LEDGER, FACILITY):
        await JetStreamStore(bus, name).last()
    for subject, data in msgspec.msgpack.decode((folder / "streams.msgpack").read_bytes()):
        await bus.nats.jetstream().publish(subject, data)


async def from_backup(folder, _, nats_server):
    assert (await command(nats_server, "restore", folder / "cell.backup")).status == 0


def cut_to(expected, found):
    """What was found, with only the fields that are expected."""
    if isinstance(expected, dict):
        return {key: cut_to(value, found[key]) for key, value in expected.items()}
    if isinstance(expected, list):
        return [cut_to(*pair) for pair in zip(expected, found, strict=True)]
    return found


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
@pytest.mark.parametrize("load", [from_streams, from_backup])
async def test_a_stored_cell_opens_whole(version, load, nats_server, connect, start, client):
    folder = Path(__file__).parent / str(version)
    await load(folder, await connect(), nats_server)
    await start(Allocator)

    listed = {
        "workloads": await client.workloads(),
        "nodes": await client.nodes(),
        "domains": (await client.facility()).domains,
        "meters": await client.meters(),
    }

    expected = json.loads((folder / "expected.json").read_bytes())
    assert cut_to(expected, json.loads(msgspec.json.encode(listed))) == expected
    for name, request_id in (("old", "spent-long-ago"), ("brief", "spent-just-now")):
        with pytest.raises(InvalidRequest, match="has since been released"):
            await client.place(Workload(name, cpus=1, request_id=request_id))


def answers_from(file):
    *lanes, ledger = msgspec.msgpack.decode(file.read_bytes())
    state, since, now = State(), datetime.fromtimestamp(START, UTC), START + 600
    for record in ledger:
        state.apply(RECORDS.decode(record))
    with contextlib.closing(open_database(None)) as database:
        index = Index(database)
        for lane, messages in zip(Lane, lanes, strict=True):
            index.take(lane, enumerate([*messages, pack(list(state.outboxes[lane].items))], 1))
        answers = {
            "events": events.page(index, HistoryQuery(), 1 << 20).items,
            "usage": usage.report(index, UsageQuery(since=since, by="workload"), now),
            "power": power.history(database, PowerQuery("rack:r1", since), now),
        }
    return json.loads(msgspec.json.encode(answers))


@pytest.mark.parametrize("version", range(2, FORMAT + 1))
def test_a_stored_history_opens_whole(version):
    folder = Path(__file__).parent / str(version)
    expected = json.loads((folder / "history.json").read_bytes())
    assert cut_to(expected, answers_from(folder / "history.msgpack")) == expected
