import time
from datetime import UTC, datetime

import pytest

from wattshed import InvalidRequest
from wattshed_services.files.words import read_past

NOW = datetime(2030, 3, 31, 10, tzinfo=UTC)
"""Noon in Berlin, on the day when its clocks go forward."""


@pytest.fixture
def in_berlin():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("9:00", "2030-03-31T07:00"),
        ("13:00", "2030-03-30T12:00"),
        ("yesterday", "2030-03-29T23:00"),
        ("2030-01-31", "2030-01-30T23:00"),
        ("1d", "2030-03-30T10:00"),
    ],
)
def test_a_past_time_with_no_zone_has_the_local_offset_of_its_own_day(in_berlin, written, expected):
    assert read_past("--since", written, NOW) == datetime.fromisoformat(f"{expected}Z")


@pytest.mark.parametrize("written", ["", " ", "7", "ago", "24:00"])
def test_what_is_no_past_time_is_refused_with_examples(written):
    with pytest.raises(InvalidRequest, match=r"--since: cannot read .* 09:00 or 2030-03-29T22:00"):
        read_past("--since", written, NOW)
