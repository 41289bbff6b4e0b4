"""What may be typed into a field."""

import re
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from wattshed import InvalidRequest, Workload
from wattshed_services.console import fields
from wattshed_services.console.periods import read_period, zone_of
from wattshed_services.console.requests import Form, cap_in, hold_in, workload_in

BERLIN = ZoneInfo("Europe/Berlin")
NOW = datetime(2030, 3, 30, 12, tzinfo=BERLIN).astimezone(UTC)  # the clocks go forward tonight


def examples_of(field):
    return re.split(r", | or ", field.hint)


def test_every_example_in_a_hint_can_be_typed():
    drain = {"domain": "rack:r1", "kind": "drain", "starts_in": "1h", "level": "50%"}
    for name in ("domain", "starts_in", "lasts", "lead", "level"):
        for example in examples_of(fields.OF_DIALOGS[name]):
            form = Form(drain | {name: example})
            assert hold_in(form).domain == cap_in(form).domain == form["domain"]
    for field in fields.OF_DRY_RUN:
        is_a_size = field.name in ("gpu_shares", "gpu_memory", "mig")
        for example in filter(None, (*examples_of(field), *field.choices)):
            form = Form({"cpus" if is_a_size else "gpus": "1", field.name: example})
            assert workload_in(form).name.startswith("dry-run-")


def test_the_dry_run_has_every_key_that_bears_on_one_placement():
    of_its_later_life = {"max_moving", "break_first", "move", "keep_replicas", "lease", "on_expiry"}
    others = {"name", "owner", "request_id", "groups", *of_its_later_life}
    assert {field.name for field in fields.OF_DRY_RUN} == set(Workload.__struct_fields__) - others


@pytest.mark.parametrize(
    ("starts", "lasts", "period"),
    [
        ("Now", "For good", (None, None)),
        ("", "for 4 hours", (None, "30 16:00")),
        ("in 1h30m", "30m", ("30 13:30", "30 14:00")),
        ("22:00", "until 06:00", ("30 22:00", "31 06:00")),
        ("at 9:30", "5 pm", ("31 09:30", "31 17:00")),
        ("tomorrow 14:00", "2030-04-02 08:00", ("31 14:00", "02 08:00")),
        ("2030-03-30T20:00Z", "", ("30 21:00", None)),
    ],
)
def test_times_are_in_the_readers_zone(starts, lasts, period):
    read = read_period(starts, lasts, NOW, BERLIN)[:2]
    assert tuple(time and time.astimezone(BERLIN).strftime("%d %H:%M") for time in read) == period


@pytest.mark.parametrize(
    ("starts", "lasts", "words"),
    [
        ("22", "", "starts_in: 22 needs a unit"),
        ("today 08:00", "", "starts_in: this is in the past"),
        ("25:00", "", "starts_in: cannot read"),
        ("", "13 pm", "lasts: cannot read"),
        ("", "today 08:00", "would end in the past"),
        ("tomorrow 10:00", "today 20:00", "would end before it starts"),
        ("", "0m", "would end"),
        ("", "9999999d", "lasts: cannot read"),
    ],
)
def test_a_time_that_is_unclear_or_impossible_is_refused(starts, lasts, words):
    with pytest.raises(InvalidRequest, match=words):
        read_period(starts, lasts, NOW, BERLIN)


def test_an_unknown_zone_falls_back_to_the_browsers_offset():
    assert NOW.astimezone(zone_of("Nowhere/Land", "330")).strftime("%H:%M") == "16:30"
    assert zone_of("", "") is UTC
