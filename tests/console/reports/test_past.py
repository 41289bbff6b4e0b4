"""Periods that look back, and reports that take long."""

from datetime import UTC, datetime

import pytest

from tests.support.console import text_of
from wattshed import InvalidRequest, Unavailable
from wattshed_services.console import past

NOW = datetime(2030, 3, 31, 10, tzinfo=UTC)
"""Noon in Berlin, on the day when its clocks go forward."""


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("90m", "2030-03-31T08:30"),
        ("1D ago", "2030-03-30T10:00"),
        ("2w", "2030-03-17T10:00"),
        ("1 week ago", "2030-03-24T10:00"),
        ("today", "2030-03-30T23:00"),
        ("Yesterday 22:00", "2030-03-30T21:00"),
        ("9:00", "2030-03-31T07:00"),
        ("13:00", "2030-03-30T12:00"),
        ("2030-01-31", "2030-01-30T23:00"),
        ("2030-01-31 22:00Z", "2030-01-31T22:00"),
        ("0001-01-01", "1970-01-02T00:00"),
    ],
)
def test_a_time_is_read_in_the_readers_zone(written, expected):
    since, until = past.period_in({"since": written, "zone": "Europe/Berlin"}, NOW, "7d")

    assert (since, until) == (datetime.fromisoformat(f"{expected}Z"), None)


@pytest.mark.parametrize("written", ["25:00", "2030-02-30", "soon", ",", "9" * 30 + "d", "-1h"])
def test_what_is_no_time_is_refused_with_examples(written):
    with pytest.raises(InvalidRequest, match=r"until: cannot read .* as in 2h or 7d"):
        past.period_in({"until": written}, NOW, "7d")


def test_a_period_with_no_start_has_its_length_before_its_end():
    assert past.period_in({"until": "2d"}, NOW, "1d") == (NOW.replace(day=28), NOW.replace(day=29))


async def test_a_long_report_rests_but_its_service_is_still_watched(monkeypatch):
    monkeypatch.setattr(past, "_REST_FACTOR", 10)
    seconds, is_alive = 0, True

    async def work(_):
        nonlocal seconds
        seconds += 2
        return seconds

    async def alive():
        if not is_alive:
            raise Unavailable("no answer")

    fetch = past.Resting(work, alive, lambda: seconds)
    first = await fetch()
    assert (first.value, first.rest_seconds) == (2, 20)
    seconds = 19
    assert await fetch() is first
    is_alive = False
    with pytest.raises(Unavailable):
        await fetch()
    seconds, is_alive = 20, True
    assert (await fetch()).value == 22


async def test_a_report_that_rests_long_says_so(history, web, monkeypatch):
    assert 'id="resting"' not in (await web.get("/usage")).text
    monkeypatch.setattr(past, "_REST_FACTOR", 1e9)

    assert "asked again only after 2 min" in text_of(await web.get("/usage"), "resting")
