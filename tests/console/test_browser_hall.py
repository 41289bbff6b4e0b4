"""What the pages must not hide, and the line, teams, calendar and power limits, in Chromium."""

import re
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.console import apply, fill, go, open_dialog, unlock, update
from tests.support.engine import node
from tests.support.examples import EXAMPLES
from tests.support.waiting import eventually
from wattshed import Budget, Facility, Hold, Reading, TimedCap, subjects
from wattshed_services.allocator.service import Allocator
from wattshed_services.discovery.service import prepare
from wattshed_services.facility.service import FacilityService
from wattshed_services.files.loading import load_facility
from wattshed_services.telemetry.service import Telemetry

pytestmark = pytest.mark.browser


def hours_on(hours):
    return datetime.now(UTC) + timedelta(hours=hours)


def rack(name):
    return f"[id='at-rack%3A{name}']"


async def start_example(start, client, name):
    cluster = prepare(cluster=EXAMPLES / name)
    for service in (FacilityService, cluster, Allocator):
        await start(service)

    async def all_heard():
        return len(await client.nodes()) == len(cluster.hosts)

    await eventually(all_heard)
    await client.apply(load_facility(EXAMPLES / name))


async def test_a_rack_that_takes_nothing_has_nothing_free(hall, tab, start, client):
    await (await start(Telemetry)).ready.wait()
    budgets = {f"rack:r{n}": Budget("15kW") for n in (1, 2)} | {"pdu:r2a": Budget("1kW")}
    await client.apply(Facility(budgets=budgets | {"rack:r3": Budget("15kW", on_stale="refuse")}))
    await client.hold(Hold("pdu:r1a"))
    await client.push(Reading(domain="rack:r3", watts="3kW", age="1h"))
    await go(tab)
    for name, cause in {
        "r1": "pdu:r1a is held",
        "r2": "pdu:r2a is over its limit",
        "r3": "stale meter",
    }.items():
        tile = await tab.text(rack(name))
        assert ("takes nothing" in tile, cause in tile, "free" in tile) == (True, True, False), tile
    assert "0 free on open nodes" in await tab.text(".totals")
    await go(tab, "/domain?name=rack:r3")
    assert "It takes nothing new: rack:r3 has a stale meter" in await tab.text("#closed")
    assert "free" not in await tab.text("#power")


async def test_a_lost_node_has_no_free_cards(tab, start, bus, client):
    async def beat():
        await bus.publish(subjects.INVENTORY, node("gone", rack="r1"), "gone")
        return await client.nodes()

    await start(FacilityService)
    await start(Allocator)
    await eventually(beat)
    await client.apply(Facility(budgets={"rack:r1": Budget("15kW")}, lost_after="0.5s"))
    await go(tab, "/nodes")
    assert "takes nothing no heartbeat" in await tab.until_shown("#node-gone", "lost")
    await go(tab, "/nodes?state=with+a+free+card")
    assert "No node matches" in await tab.text("main")
    await go(tab)
    assert "1 lost or unheard 0 of 8 GPUs in use 0 free" in await tab.text(".totals")
    assert "free" not in await tab.text(rack("r1"))


async def test_holds_and_blocked_drains_show_wherever_they_matter(hall, tab, client):
    await client.place({"name": "pinned", "gpus": 1, "nodes": ["n1"]})
    await client.hold(Hold("rack:r1", "rewiring", start=hours_on(24), id="a-later"))
    await client.cap(TimedCap("rack:r1", percent=90, reason="heat"))
    await client.hold(Hold("rack:r1", "leak", drain=True, id="z-now"))
    await go(tab)
    trouble = await tab.until_shown("#attention li", "drain blocked")
    assert ("leak" in trouble, "rewiring" in trouble, "heat" in trouble) == (True, False, False)

    for path, blocked in {
        "/domain?name=node:n1": "#drain",
        "/workload?name=pinned": "#blocked",
    }.items():
        await go(tab, path)
        assert "no room elsewhere" in await tab.text(blocked)
        assert "rack:r1 hold to come rewiring" in await tab.text("#hold-a-later")
        assert "rack:r1 drain leak" in await tab.text("#hold-z-now")
    await go(tab, "/nodes")
    assert "drain blocked hold to come" in await tab.text("#node-n1")
    await go(tab, "/workloads")
    assert "move blocked" in await tab.text("tbody")


async def test_a_decision_says_what_was_asked_and_no_refusal_is_denied(hall, tab, client):
    await client.place({"name": "small", "gpus": 1})
    await go(tab, "/decisions?only=refused")
    assert "No refusal among the last 1 decision There may have been earlier" in await tab.text(
        "main"
    )
    await client.place({"name": "huge", "gpus": 16, "gpu_models": ["H100"], "memory": "2GiB"})
    await update(tab)
    assert "refused huge gpus 16 memory 2 GiB gpu_models H100" in await tab.text("summary")
    await client.scale(await client.place({"name": "grown", "gpus": 8}), 20)
    await update(tab)
    assert "refused grown replicas 20 gpus 8" in await tab.text("summary")
    for number in range(100):
        await client.place({"name": f"w{number}", "cpus": 1})
    await update(tab)
    assert "2 refused among" in await tab.text(".totals")
    assert await tab.texts("summary b") == ["grown", "huge"]


async def test_the_line_has_reasons_and_starts_and_teams_have_their_quotas(tab, start, client):
    await start_example(start, client, "teams.yaml")
    whole = {"gpus": 8, "time_limit": "2h", "queue": True}
    running = await client.place({"name": "own", "team": "training", "replicas": 2, **whole})
    await client.place({"name": "spare", "team": "training", "preemptible": True, **whole})
    await client.place({"name": "serve", "team": "inference", **whole})
    await client.place({"name": "next", "team": "research", "user": "ana", **whole})
    await client.place({"name": "more", "team": "training", **whole})
    waiting = await client.queue()

    await go(tab, "/line")
    rows = await tab.texts("tbody tr")
    assert [row.split()[:2] for row in rows] == [["1", "next"], ["2", "more"]]
    assert "research · ana gpus 8 time_limit 2h" in rows[0]
    for row, decision in zip(rows, waiting, strict=True):
        assert decision.rejections[0].reason in row
    expected = datetime.fromisoformat(await tab.js("document.querySelector('tbody time').dateTime"))
    assert abs(expected - running.deadline) < timedelta(minutes=5)

    await go(tab, "/teams")
    training = await tab.text("#team-training")
    assert "borrowing 1 waiting GPUs 24 guarantee 16 · limit 32 power 16.8 kW guarantee" in training
    assert "H100 8 guarantee 8" in await tab.text("#team-inference")
    await tab.click("#team-research a[href^='/line']")
    await tab.until_shown("h1", "The line")
    assert (await tab.until_shown("tbody", "next")).count("more") == 0


async def test_a_calendar_draws_holds_and_timed_caps_on_one_axis(hall, tab, client):
    await client.hold(Hold("rack:r1", "fans", start=hours_on(2), end=hours_on(4), id="fans"))
    await client.cap(TimedCap("rack:r2", "9kW", start=hours_on(4), end=hours_on(8), id="grid"))
    await client.hold(Hold("pdu:r3a", start=hours_on(72), feed_out=True, id="ups"))
    await go(tab, "/calendar?span=day")
    rows = await tab.texts(".entry p")
    kinds = ("rack:r1 hold to come", "rack:r2 cap at 9.0 kW to come", "pdu:r3a feed out to come")
    assert all(row.startswith(kind) for row, kind in zip(rows, kinds, strict=True))
    boxes = (
        "[...document.querySelectorAll('.period')].map(e => e.getBBox()).map(b => [b.x, b.width])"
    )
    (left, width), (next_left, next_width) = await tab.js(boxes)
    assert abs(left + width - next_left) < 2
    assert abs(next_width - 2 * width) < 2
    await tab.click(".choices a[href$=week]")
    await tab.until("document.querySelectorAll('.period').length === 3")


async def test_a_timed_cap_shows_its_plan_and_then_each_cards_limit(tab, start, client):
    await start_example(start, client, "controlled.yaml")
    await client.place({"name": "train", "gpus": 8, "replicas": 2})
    await client.place({"name": "spare", "gpus": 8, "preemptible": True, "priority": -1})

    async def until_first_card(pattern):
        async def check():
            await update(tab)
            return re.search(pattern, await tab.text("#card-0"))

        await eventually(check)

    await unlock(tab, "/domain?name=node:n1")
    await until_first_card(r"5\d\d W of 700 W set by rack:r1 \d+ W$")
    await open_dialog(tab, "#heading [data-opens=cap]", domain="rack:r1")
    for level, error in {"80": "Cap: needs a unit", "180%": "Cap: 180% is outside"}.items():
        await fill(tab, "dialog", level=level)
        await tab.click("dialog [formaction]")
        await tab.until_shown("dialog .answer", error)
    await fill(tab, "dialog", level="60%")
    await tab.click("dialog [formaction]")
    plan = await tab.until_shown("dialog .answer", "a limit of 8.1 kW would be met")
    assert re.search(r"9.4 kW Ask 1 preemptible replica to stop 7.2 kW .* spare", plan)
    assert not (await client.facility()).domains[0].timed_caps

    await fill(tab, "dialog", level="80%", lasts="2h")
    assert await tab.text("dialog .answer") == ""
    assert (await apply(tab)).startswith("done Put a timed cap of 80% on rack:r1, from now until")
    await tab.until_shown("#holds", "cap at 80%")
    await until_first_card(r"3\d\d W of 700 W set by rack:r1 \d+ W$")
