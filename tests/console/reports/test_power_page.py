"""A domain's power over time."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.support.console import MARKUP, text_of
from tests.support.waiting import eventually
from wattshed import Hold, Reading, TimedCap
from wattshed.messages import PastEvent, PowerPoint
from wattshed_services.console.chart import Chart
from wattshed_services.console.past_power import ended_in
from wattshed_services.console.timeline import Axis
from wattshed_services.telemetry.service import Telemetry

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)


def at(minute):
    return NOON + timedelta(minutes=minute)


def chart_of(*points):
    """Each point is its first and last minute of 100, its planned watts, and other figures."""
    made = [PowerPoint(at(a), at(b), watts, watts, **more) for a, b, watts, more in points]
    return Chart(Axis(at(0), at(100), at(100)), made)


async def test_the_chart_shows_how_near_a_rack_came_and_why(history, tab, client, start):
    await (await start(Telemetry)).ready.wait()
    await client.hold(Hold("rack:r1", MARKUP))
    await client.hold(Hold("room:hall", "painting", start=datetime.now(UTC) + timedelta(days=2)))
    await client.hold(Hold("rack:r2", "elsewhere"))
    await client.cap(TimedCap("rack:r1", "10kW", reason="grid"))
    await client.lift("rack:r1", (await client.hold(Hold("rack:r1", MARKUP + "!"))).holds[0].id)

    async def is_recorded():
        await client.push(Reading(domain="rack:r1", watts="12kW"))
        past = await client.power_history({"domain": "rack:r1", "since": "2020-01-01T00:00:00Z"})
        return past.points and past.points[-1].peak_measured_watts

    await eventually(is_recorded)
    await tab.visit(f"{tab.home}/domain?name=rack:r1")
    await tab.click("#heading a[href^='/power']")
    await tab.until_shown("#nearest", "3.0 kW over the limit")
    await tab.until_shown("#extremes", "12.0 kW")
    calendar = await tab.js("document.querySelector('#over-time').innerText")
    assert all(text in calendar for text in (MARKUP, "cap at 10.0 kW", "painting"))
    assert "elsewhere" not in calendar
    await tab.until_shown(".ended", f"the hold of rack:r1: {MARKUP}!")
    assert await tab.js("document.images.length") == 1  # the logo

    for width in (1280, 390):
        await tab.resize(width, 800)
        grid, measured, plan, lanes, overflows = await tab.js("""(() => {
            const box = (selector) => document.querySelector(selector).getBoundingClientRect();
            const lanes = [...document.querySelectorAll('#over-time .lane')];
            const page = document.documentElement;
            return [
                box('#chart .lane').toJSON(), box('path.mean').top, box('path.plan').top,
                lanes.map(lane => lane.getBoundingClientRect()).map(b => [b.left, b.right]),
                page.scrollWidth > page.clientWidth,
            ];
        })()""")
        kilowatts = [15 * (grid["bottom"] - y) / grid["height"] for y in (measured, plan)]
        assert kilowatts == pytest.approx([12, 2.7], abs=0.2)
        assert lanes == [lanes[0]] * 6
        assert not overflows

    await tab.click(".question .choices a[href*='7d']")
    await tab.until_shown(".question [aria-current]", "Week")
    await tab.until_shown("#nearest", "3.0 kW over the limit")

    earlier = text_of(await tab.web.get("/power?name=rack:r1&since=3d&until=2d"))
    assert "No power is recorded" in earlier
    assert "grid" not in earlier
    for query, error in [("name=r1", "'r1' is no domain"), ("name=rack:r1&since=999d", "a year")]:
        response = await tab.web.get(f"/power?{query}")
        assert response.status_code == 422
        assert error in text_of(response)


def test_no_line_crosses_a_time_with_no_figure():
    measured = {"measured_watts": 100, "peak_measured_watts": 300}
    chart = chart_of((0, 10, 200, measured), (10, 20, 100, {}), (50, 60, 200, measured))

    assert chart.grid == [0, 100, 200, 300, 400]
    assert chart.planned_edge == "M0,50 10,50 10,75 20,75M50,50 60,50"
    assert chart.measured == "M0,75 10,75M50,75 60,75"
    assert chart.peaks == "M0,25 10,25 10,75 0,75ZM50,25 60,25 60,75 50,75Z"
    assert chart.limit == ""
    assert chart.nearest is None


def test_the_nearest_point_is_the_one_with_the_least_headroom():
    chart = chart_of(
        *(
            (10 * n, 10 * n + 10, 0, {"limit_watts": 2e6, "least_headroom_watts": watts})
            for n, watts in enumerate((500, 0, None, 20))
        )
    )

    assert chart.nearest.start == at(10)
    assert chart.over == []
    assert chart.grid[-1] == 2.5e6


def test_an_end_is_paired_with_its_own_start():
    def event(minute, word, reason):
        return PastEvent(f"hold.{word}", at(minute), f"the hold of rack:r1 has {word}: {reason}")

    turns = [(1, "started", "a"), (2, "ended", "older"), (3, "started", "work has started")]
    turns += [(4, "ended", "work has started"), (5, "ended", "a"), (6, "started", "a")]
    ended = ended_in(event(*turn) for turn in turns)

    assert [(one.start, one.event.time) for one in ended] == [
        (None, at(2)),
        (at(3), at(4)),
        (at(1), at(5)),
    ]
