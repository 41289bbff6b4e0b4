"""A refused login and `Retry-After` pause the polls, as a stand-in BMC counts them."""

import asyncio
import base64
from types import SimpleNamespace

import pytest

from tests.support.meters import WebMeter, polls
from wattshed_services.telemetry.meters import backoff
from wattshed_services.telemetry.meters.values import NoReading

POWER = {"PowerControl": [{"PowerConsumedWatts": 614}]}
RIGHT = "Basic " + base64.b64encode(b"root:hunter2").decode()
DAY = 86_400


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(backoff, "monotonic", lambda: clock.now)
    monkeypatch.setenv("BMC", "hunter2")
    return clock


def meter(bmc):
    return {"kind": "redfish", "address": f"{bmc.url}/r", "user": "root", "password_env": "BMC"}


async def outcome(poll):
    try:
        return await poll()
    except NoReading as none:
        return str(none)


async def test_a_wrong_password_is_tried_four_times_a_day_by_all_meters_together(tmp_path, clock):
    async with WebMeter({"/r": POWER}, "another password").serving() as bmc:
        with polls(tmp_path, *[meter(bmc)] * 6) as meters:
            for clock.now in range(0, DAY, 60):
                errors = await asyncio.gather(*map(outcome, meters))
            assert len(bmc.asked) == 4
            assert set(errors) == {
                "HTTP 401 Unauthorized; check user and its password, then restart telemetry; "
                "polls pause for 24 h, so as not to lock the account"
            }
            bmc.authorization, clock.now = RIGHT, 2 * DAY
            assert await asyncio.gather(*map(outcome, meters)) == [614] * 6
            bmc.authorization = "changed again"
            assert "pause for 2 min" in await outcome(meters[0])


async def test_a_refusal_at_one_link_spares_the_others(tmp_path):
    chassis = {"Power": {"@odata.id": "/p"}, "EnvironmentMetrics": {"@odata.id": "/e"}}
    async with WebMeter({"/r": chassis, "/p": (401, {}), "/e": (401, {})}).serving() as bmc:
        with polls(tmp_path, meter(bmc)) as (poll,):
            assert "HTTP 401" in await outcome(poll)
    assert bmc.asked == ["/r", "/p"]


async def test_a_refusal_pauses_no_other_bmc_and_no_meter_without_a_login(tmp_path):
    async with (
        WebMeter({"/r": POWER}, "another password").serving() as refusing,
        WebMeter({"/r": POWER}, RIGHT).serving() as other,
    ):
        anonymous = {"kind": "redfish", "address": f"{refusing.url}/r"}
        with polls(tmp_path, meter(refusing), meter(other), anonymous) as meters:
            outcomes = [await outcome(poll) for poll in meters * 2]
    assert outcomes[1] == outcomes[4] == 614
    assert len(refusing.asked) == 3


@pytest.mark.parametrize(
    ("status", "headers", "seconds"),
    [
        (503, {"Retry-After": "90"}, 90),
        (429, {"Retry-After": "999999"}, 3600),
        (
            503,
            {
                "Date": "Thu, 01 Jan 1970 00:10:00 GMT",
                "Retry-After": "Thu, 01 Jan 1970 00:15:00 GMT",
            },
            300,
        ),
        (503, {"Retry-After": "Thu, 01 Jan 1970 00:15:00 GMT"}, 0),
        (503, {"Retry-After": "soon"}, 0),
        (503, {}, 0),
    ],
)
async def test_a_busy_bmc_is_left_alone_as_long_as_it_asks(
    tmp_path, clock, status, headers, seconds
):
    async with WebMeter({"/r": (status, headers)}).serving() as bmc:
        with polls(tmp_path, meter(bmc)) as (poll,):
            error = await outcome(poll)
            assert error.startswith(f"HTTP {status}")
            bmc.pages["/r"] = POWER
            if seconds:
                clock.now = seconds - 1
                assert (await outcome(poll), bmc.asked) == (error, ["/r"])
            clock.now = seconds
            assert await poll() == 614
