import asyncio
import csv
import io
import math
import subprocess

import pytest

from tests.support.processes import WATTSHED
from tests.support.waiting import eventually
from wattshed import subjects
from wattshed.messages import Draw, Draws
from wattshed_services.allocator.engine.recording import samples
from wattshed_services.history.service import HistoryService


@pytest.fixture
async def kept(hall, start, client):
    await start(HistoryService)
    await eventually(lambda: client.history_page({}))


async def until_kept(client, *kinds):
    async def are_kept():
        return all([(await client.history_page({"kinds": [kind]})).items for kind in kinds])

    await eventually(are_kept)


async def test_it_says_who_did_what_oldest_first(kept, wattshed, client):
    await wattshed("place train --gpus 1 --team vision --who ann")
    await wattshed("facility hold rack:r1 --reason leak --who bob")
    await wattshed("place huge --gpus 64 --who ann", status=1)
    await wattshed("release train --who cy")

    await until_kept(client, "refused", "released")
    events = (await wattshed("history --since yesterday -o json")).json()
    table = (await wattshed("history --last 2")).out.splitlines()

    assert [(event["kind"], event["who"]) for event in events if event["who"]] == [
        ("workload.placed", "ann"),
        ("facility.held", "bob"),
        ("workload.refused", "ann"),
        ("workload.released", "cy"),
    ]
    assert all(event["trace_id"] and event["asked"] for event in events if event["who"])
    assert [line.split()[2:5] for line in table[1:]] == [
        ["workload.refused", "ann", "huge"],
        ["workload.released", "cy", "train"],
    ]
    for words, count in (("--team vision", 2), ("--kind held,refused", 2), ("--until 1h", 0)):
        assert len((await wattshed(f"history {words} -o json")).json()) == count, words


async def test_explain_knows_where_a_released_workload_was(kept, wattshed, client):
    (placed,) = (await wattshed("place train --gpus 2 -o json")).json()
    await wattshed("release train --who cy")

    await until_kept(client, "released")
    gone = (await wattshed("explain train -o json")).json()

    assert (gone["released"], gone["replicas"]) == (True, placed["replicas"])
    assert "asked by cy" in gone["warnings"][-1]
    assert "no workload is named" in (await wattshed("explain never", status=2)).err


async def test_usage_opens_in_a_spreadsheet_with_names_as_text(kept, wattshed, client, nats_server):
    for number, team in enumerate(("007", "1e5", "mar-1")):
        await wattshed(f"place w{number} --gpus 1 --team {team}")

    await wattshed("release w2")
    await until_kept(client, "workload.released")

    words = WATTSHED, "usage", "--since", "1h", "-o", "csv", "--nats", nats_server.url
    done = await asyncio.to_thread(subprocess.run, words, capture_output=True, text=True)

    rows = list(csv.DictReader(io.StringIO(done.stdout)))
    assert {row["team"] for row in rows if row["load"] == "work"} == {"'007", "'1e5", "'mar-1"}
    assert all(float(row["kwh"]) >= float(row["planned_kwh"]) >= 0 for row in rows)
    assert "the history begins at" in done.stderr
    racks = (await wattshed("usage --since 1h --by rack")).out.splitlines()
    assert sorted(line.split()[0] for line in racks[1:]) == [
        "rack:r1",
        "rack:r2",
        "rack:r3",
        "total",
    ]


async def test_power_history_says_how_near_a_domain_came(kept, wattshed, bus, monkeypatch):
    monkeypatch.setattr(samples, "_SECONDS_BY_NODES", ((math.inf, 1),))
    await bus.request(subjects.DRAW, Draws((Draw("rack:r1", "m", 20_000),)), timeout=30)

    async def is_over():
        return "over the limit" in (await wattshed("power history rack:r1 --since 1m")).out

    await eventually(is_over)
    assert "nothing is recorded of rack:r99" in (await wattshed("power history rack:r99")).out


@pytest.mark.parametrize(
    ("words", "error"),
    [
        ("history --kind releesed", "did you mean 'released'?"),
        ("history --since 1h --until 2h", "is not after since"),
        ("history --since 2999-01-01", "is yet to come"),
        ("usage --since 7d --level row", "give --by domain as well"),
        ("usage --since 7", "--since"),
        ("power history r1", "domain"),
    ],
)
async def test_a_slip_is_named_before_the_bus_is_asked(words, error, wattshed):
    assert error in (await wattshed(words, status=2)).err


async def test_with_no_history_service_the_error_names_it(hall, wattshed):
    assert "history service" in (await wattshed("history --timeout 0.2s", status=3)).err
