"""Timed caps, feed outages and power limits in the command. The allocator is a stand-in."""

import contextlib
from datetime import UTC, datetime

import pytest

from tests.support.command import transcript
from tests.support.examples import EXAMPLES
from wattshed import Workload, subjects
from wattshed.messages import (
    CapPreview,
    CardStatus,
    DomainStatus,
    FeedLoad,
    HoldPreview,
    HoldStatus,
    NodeStatus,
    Page,
    Receipt,
    Shed,
)
from wattshed_services.allocator.plan import plan
from wattshed_services.cli.decisions import print_decisions
from wattshed_services.facility.service import FacilityService
from wattshed_services.files.cluster import Cluster
from wattshed_services.files.loading import load

PAST, FUTURE = (datetime(year, 1, 1, tzinfo=UTC) for year in (2020, 2999))


@pytest.fixture
async def answer(bus):
    """`await answer(route, reply)` serves a route, and gives the list of its requests."""
    async with contextlib.AsyncExitStack() as stack:

        async def answer(route, reply):
            asked = []

            async def handle(delivery):
                asked.append(delivery.message)
                return reply

            await stack.enter_async_context(bus.serve(route, handle))
            await bus.check_subscribed(route)
            return asked

        yield answer


@pytest.fixture
async def facility(start, answer, client):
    await answer(subjects.CONFIRM, Receipt(0, confirmed=True))
    await (await start(FacilityService)).ready.wait()
    await client.apply({"budgets": {"rack:r1": {"cap_watts": "30kW"}}})


async def test_a_cap_is_set_and_lifted_with_the_holds(facility, wattshed):
    done = await wattshed("facility cap rack:r1 --percent 80 --until 2h --id grid --who ops")
    assert transcript(done.out) == ["rack:r1: capped at 80% until TIME (id grid)"]
    both = "facility hold rack:r2 rack:r1 --drain --from 1h --lead 10m --id ups --who ops"
    assert transcript((await wattshed(both)).out) == [
        "rack:r2, rack:r1: held for a drain from TIME (id ups)"
    ]
    assert transcript((await wattshed("facility release rack:r1")).out)[1:] == [
        "removed  timed cap  rack:r1  grid at 80% by ops until TIME",
        "removed  hold       rack:r1  drain ups@rack:r1 by ops from TIME moving from TIME",
        "rack:r1: lifted 1 hold and 1 timed cap, of which 1 had yet to start "
        "(--active spares those)",
    ]


async def test_a_file_with_control_and_caps_is_shown_and_exported(facility, wattshed, tmp_path):
    file = tmp_path / "facility.yaml"
    file.write_text(
        "facility:\n  budgets: {'rack:r1': {cap_watts: 30kW, control: true}}\n"
        "  timed_caps: [{domain: 'rack:r1', watts: 24kW}, {domain: 'node:n', watts: '12.1250'}]\n"
    )
    said = (await wattshed("facility apply -f", file)).out
    assert "cap_watts 30 kW -> cap_watts 30 kW, control true" in said
    assert "and 2 timed caps (1 budget changed, 2 timed caps added)" in said
    file.write_text((await wattshed("facility export")).out)
    assert (await wattshed("facility apply -o json -f", file)).json()["changes"] == []


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("cap rack:r1", "either watts or percent"),
        ("cap rack:r1 --watts 9kW --percent 80", "either watts or percent"),
        ("cap rack:r1 --percent 0.8", "write a cut by a fifth as 80"),
        ("cap rack:r1 --percent nan", "outside 1 to 100"),
        ("cap rack:r1 --watts 24.000", "could be 24000 W"),
        ("hold pdu:a rack:r1 --feed-out", "rack:r1 is not a feed"),
        ("hold rack:r1 --drain --lead 5m", "is for a scheduled drain"),
        ("hold rack:r1 --drain --from 1h --lead 30", "--lead: 30 needs a unit"),
    ],
)
async def test_a_mistake_is_named(wattshed, words, cause):
    assert cause in (await wattshed(f"facility {words}", status=2)).err


async def test_a_caps_preview_lists_the_steps_that_change_something(answer, wattshed):
    victims = (Shed("sweep", "s-0", -1, 1400),)
    preview = CapPreview("rack:r1", 9000, 13_500, 11_100, 9700, 9700, 700, victims, 1, ("hm",))
    asked = await answer(subjects.PREVIEW_CAP, preview)
    done = await wattshed("facility cap rack:r1 --watts 10kW --dry-run")
    assert done.out.splitlines() == [
        "rack:r1: a limit of 9.0 kW would be missed by 700 W",
        "  STEP                                       MAY DRAW",
        "  as it runs now                              13.5 kW",
        "  lower power limits, at most to the floors   11.1 kW",
        "  ask 2 preemptible replicas to stop           9.7 kW",
        "",
        "  WOULD STOP  REPLICA  PRIORITY   FREES",
        "  sweep       s-0            -1  1.4 kW",
        "  and 1 more",
    ]
    assert (done.err, asked[0].watts) == ("warning: hm\n", "10kW")


@pytest.mark.parametrize(
    ("limit", "verdict", "state"),
    [(9500, "yes", "500 W to spare"), (8000, "no", "1.0 kW over"), (None, "not known", "budget")],
)
async def test_one_preview_says_whether_the_other_side_carries_it(
    answer, wattshed, limit, verdict, state
):
    feeds = (FeedLoad("pdu:a", 9000, limit, limit == 8000),)
    asked = await answer(subjects.PREVIEW, HoldPreview("pdu:b", 1, 2, feeds=feeds))
    lines = (await wattshed("facility hold pdu:b pdu:d --feed-out --dry-run")).out.splitlines()
    assert lines[0] == (
        "pdu:b, pdu:d: would close 1 node with no other feed, where 2 replicas would lose power"
    )
    assert lines[1].partition(",")[0] == f"Does the other side carry it? {verdict}"
    assert lines[3].endswith(state)
    assert [(hold.domains, hold.feed_out) for hold in asked] == [(("pdu:b", "pdu:d"), True)]


async def test_a_capped_domain_and_a_dead_feed_are_not_listed_as_held(answer, wattshed):
    def domain(name, **more):
        return DomainStatus(name, 0, 9000, False, **more)

    now = HoldStatus("grid", "rack:r1", PAST, percent=80, reason="peak")
    later = HoldStatus("chiller", "rack:r2", PAST, watts=5000, start=FUTURE)
    domains = (
        domain("rack:r1", timed_caps=(now,), control=True, over_watts=300),
        domain("rack:r2", timed_caps=(later,), control=True, steered_watts=1200),
        domain("pdu:b", holds=(HoldStatus("ups", "pdu:b", PAST, feed_out=True),)),
    )
    await answer(subjects.DOMAINS, Page(domains))
    lines = [" ".join(line.split()) for line in transcript((await wattshed("facility")).out)]
    assert [line.partition(" 9.0 kW - ")[2] for line in lines[1:4]] == [
        "0 W 300 W over its limit, timed cap, controlled",
        "1.2 kW open, controlled",
        "- feed out",
    ]
    assert lines[6:] == [
        "pdu:b feed out ups - since TIME -",
        "",
        "CAPPED TO ID BY WHEN REASON",
        "rack:r1 80% grid - since TIME peak",
        "rack:r2 5.0 kW chiller - from TIME -",
    ]


async def test_nodes_shows_each_cards_limit_and_the_cap_that_sets_it(answer, wattshed):
    limits = [(400, "rack:r1", 390), (400, "rack:r1", 120), (700, None, None), (None, None, None)]
    cards = tuple(
        CardStatus(f"g{i}", "n1", "H100", "1", "0", limit_watts=limit, limited_by=by, watts=watts)
        for i, (limit, by, watts) in enumerate(limits)
    )
    node = NodeStatus("n1", "ready", None, {}, ("n1",), cards, 8, 8, 0, 0, 3, 900, 0)
    await answer(subjects.NODES, Page((node,)))
    assert (await wattshed("nodes")).out.splitlines()[3:] == [
        "NODE  POWER LIMIT            DRAW  LIMITED BY  CARDS",
        "n1          400 W  120 W to 390 W  rack:r1     g0 g1",
        "n1          700 W               -  -           g2",
    ]


def test_plan_shows_each_cards_limit_and_the_cap_that_sets_it(capsys):
    cluster = load(EXAMPLES / "controlled.yaml", Cluster)
    jobs = [Workload(name, gpus=8, priority=int(name == "first")) for name in ("first", "b", "c")]
    print_decisions(plan(cluster, jobs))
    printed = capsys.readouterr().out
    assert printed.count("cuda7 (325 W by rack:r1)") == 2
    assert printed.count("cuda7\n") == 1
