"""`wattshed power` and `wattshed meters`."""

import re

import pytest

from tests.support.command import command, run_command
from tests.support.meters import DrawRecorder, WebMeter, write_config
from tests.support.waiting import eventually
from wattshed_services.allocator.service import Allocator
from wattshed_services.telemetry import service
from wattshed_services.telemetry.service import Telemetry, prepare

DCMI = "Instantaneous power reading:  1186 Watts\nPower reading state is:  activated\n"


@pytest.fixture
async def telemetry(start):
    await (await start(Telemetry)).ready.wait()


async def test_push_sends_what_was_typed(nats_server, telemetry, start):
    allocator = await start(DrawRecorder)
    options = ("--node", "n1", "--watts", "1.5kW", "--age", "1m", "--meter", "bmc", "--cards-only")
    assert await command(nats_server, "power", "push", *options) == (
        0,
        "node:n1: 1.5 kW counted\n",
        "",
    )
    (draw,) = allocator.draws
    assert (draw.domain, draw.meter, draw.watts, draw.cards_only) == ("node:n1", "bmc", 1500, True)
    assert 60 <= draw.age_seconds < 90


async def test_push_warns_when_no_allocator_counted_it(nats_server, telemetry, monkeypatch):
    monkeypatch.setattr(service, "_PATIENCE_SECONDS", 0.05)
    done = await command(nats_server, "power", "push", "--domain=pdu:a", "--watts=0", "-o", "json")
    assert (done.status, done.json()) == (0, {"counted": False})
    assert "no allocator" in done.err


async def test_push_with_no_telemetry_is_status_3(nats_server):
    done = await command(nats_server, "power", "push", "--node=n1", "--watts=1", "--timeout=0.1")
    assert done.status == 3
    assert "telemetry service running" in done.err


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("power push --node n1 --watts -5", "--watts: '-5' is negative"),
        ("power push --node n1 --watts nan", "--watts: cannot read"),
        ("power push --node n1 --watts 1,500", "comma"),
        ("power push --node n1 --watts 5 --age soon", "--age: cannot read"),
        ("power push --watts 5", "either --node"),
        ("power push --node n1 --domain rack:r1 --watts 5", "either --node"),
        ("power push --domain r1 --watts 5", "level:name"),
        ("meters remove n1", "level:name"),
    ],
)
async def test_bad_input_is_status_2(nats_server, words, cause):
    done = await command(nats_server, *words.split())
    assert (done.status, done.out) == (2, "")
    assert cause in done.err


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_read_goes_by_content_however_it_was_saved(tmp_path, encoding):
    path = tmp_path / "reply.json"
    path.write_bytes(DCMI.replace("\n", "\r\n").encode(encoding))
    assert run_command("power", "read", "--from", path) == (0, "1186 W (ipmi)\n", "")


def test_read_says_why_a_draw_is_unknown(tmp_path):
    (path := tmp_path / "reply").write_text(DCMI.replace("activated", "deactivated"))
    done = run_command("power", "read", "--from", path, "-o", "json")
    assert (done.status, done.json()["watts"]) == (0, None)
    assert "deactivated" in done.json()["error"]
    assert run_command("power", "read", "--from", path).out.startswith("unknown: ")
    assert (
        run_command("power", "read", "--from", path, "--trust-deactivated").out == "1186 W (ipmi)\n"
    )


def test_read_follows_a_pointer(tmp_path):
    (path := tmp_path / "reply").write_text('{"Oem": {"Acme": {"Watts": 2310}}}')
    read = ("power", "read", "--from", path)
    assert "set pointer" in run_command(*read).out
    assert run_command(*read, "--pointer", "/Oem/Acme/Watts").out == "2310 W (redfish)\n"
    done = run_command(*read, "--pointer", "Oem.Acme")
    assert done.status == 2
    assert "--pointer: write a JSON pointer" in done.err


@pytest.mark.parametrize("text", ["", "nodes: []", '{"PowerControl": [{"PowerConsumedWatts": 61'])
def test_read_refuses_what_is_no_reply(tmp_path, text):
    (path := tmp_path / "reply").write_text(text)
    done = run_command("power", "read", "--from", path)
    assert done.status == 2
    assert str(path) in done.err


async def test_meters_shows_polls_pushes_and_errors_until_removed(
    nats_server, start, client, tmp_path
):
    async with WebMeter({"/pdu": {"PowerWatts": {"Reading": 2100}}}).serving() as server:
        path = write_config(
            tmp_path,
            {"kind": "redfish", "domain": "pdu:a", "address": f"{server.url}/pdu"},
            {"kind": "dcgm", "node": "[bold]n1", "address": server.url},
            defaults={kind: {"interval": "1h"} for kind in ("redfish", "dcgm")},
        )
        await start(prepare(path))
        await start(Allocator)

        async def both_heard():
            return len(await client.meters()) == 2

        await eventually(both_heard)
    await command(nats_server, "power", "push", "--domain=rack:r1", "--watts=900", "--age=10m")

    assert [(m.domain, m.watts, m.stale) for m in await client.meters()] == [
        ("node:[bold]n1", None, True),
        ("pdu:a", 2100, False),
        ("rack:r1", 900, True),
    ]
    header, cards, pdu, rack = (await command(nats_server, "meters")).out.splitlines()
    assert header.split() == [
        "DOMAIN",
        "METER",
        "DRAW",
        "AGE",
        "STATE",
        "EXCESS",
        "COUNTS",
        "NOTE",
    ]
    assert re.match(r"node:\[bold\]n1 +dcgm \(cards only\) +- +- +unknown( +-)+ +HTTP 404", cards)
    assert re.match(r"pdu:a +redfish +2\.1 kW +\d+ s +fresh +2\.1 kW +- +no node is in", pdu)
    assert re.match(r"rack:r1 +push +900 W +1\d min +stale ", rack)

    for told in ("removed the meter redfish of pdu:a\n", "pdu:a has no meter redfish\n"):
        done = await command(nats_server, "meters", "remove", "pdu:a", "--meter", "redfish")
        assert done == (0, told, "")
    listed = (await command(nats_server, "meters", "-o", "json")).json()
    assert [meter["domain"] for meter in listed] == ["node:[bold]n1", "rack:r1"]
