"""A job as a file lists it: a workload, when it is submitted, and how long it really runs."""

import re
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple

from msgspec.structs import astuple

from wattshed import limits
from wattshed._input.strict import convert_in_one_pass
from wattshed.errors import InvalidRequest
from wattshed.messages import Workload
from wattshed.messages._base import checked
from wattshed.units import Duration, parse_seconds

_DATE = re.compile(r"\d{4}-\d\d-\d\d(?![:\d])")
_OTHER_DATE = re.compile(r"\d{1,4}([./-])\w{1,9}\1\d{1,4}")
_CLOCK = re.compile(r"(?:(\d{1,5})-)?(\d{1,6}):([0-5]\d):([0-5]\d(?:\.\d{1,9})?)")
_HALF_A_CLOCK = re.compile(r"(\d{1,6}):(\d\d)")


class Entry(NamedTuple):
    """`submit` is a time, or seconds after the start. `place` is its line, or its index."""

    workload: Workload
    submit: float | datetime
    runs: float
    place: int


@dataclass
class Listed:
    """`skipped` counts what the file has besides, by the reason. `notes` are for the operator."""

    entries: list[Entry] = field(default_factory=list)
    skipped: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def skip(self, reason: str, count: int = 1) -> None:
        self.skipped[reason] = self.skipped.get(reason, 0) + count


class WrittenJob(Workload, kw_only=True):
    submit: Duration
    runs: Duration

    def __post_init__(self) -> None:
        """The workload is checked as it is taken out."""


def read_entry(item: object, place: int) -> Entry:
    written = convert_in_one_pass(item, WrittenJob)
    if isinstance(written.time_limit, str) and ":" in written.time_limit:
        written.time_limit = checked("time_limit", read_span, written.time_limit)
    workload = Workload(*astuple(written)[: len(Workload.__struct_fields__)])
    submit = checked("submit", _read_submit, written.submit)
    return Entry(workload, submit, checked("runs", read_span, written.runs), place)


def read_span(span: Duration) -> float:
    """A duration, which a spreadsheet or Slurm writes as `[days-]hours:minutes:seconds`."""
    if isinstance(span, str) and ":" in span:
        if clock := _CLOCK.fullmatch(span.strip()):
            days, hours, minutes, seconds = (float(part or 0) for part in clock.groups())
            span = ((days * 24 + hours) * 60 + minutes) * 60 + seconds
        elif half := _HALF_A_CLOCK.fullmatch(span.strip()):
            first, second = int(half[1]), int(half[2])
            raise InvalidRequest(
                f"{half[0]!r} could be hours or minutes; "
                f"write {first}h{second}m or {first}m{second}s"
            )
    return parse_seconds(span)


def read_moment(text: str) -> datetime:
    """With no zone it is UTC, so that a file gives the same result on every machine."""
    try:
        time = datetime.fromisoformat(text.strip().upper().removesuffix(" UTC"))
    except ValueError:
        time = None
    if time is None or not limits.YEARS[0] <= time.year <= limits.YEARS[1]:
        raise InvalidRequest(f"cannot read {text[:60]!r}; write a time like 2030-01-31T22:00:00Z")
    return time if time.tzinfo else time.replace(tzinfo=UTC)


def _read_submit(submit: Duration) -> float | datetime:
    if isinstance(submit, str) and (_DATE.match(submit) or _OTHER_DATE.match(submit)):
        return read_moment(submit)
    return read_span(submit)
