"""What the history service answers: past events, usage, and power over time."""

import difflib
from datetime import datetime
from typing import Any, Literal

from wattshed.errors import InvalidRequest
from wattshed.messages._base import Report, Request, check_given, check_range, checked
from wattshed.messages.decisions import Rejection
from wattshed.messages.facility import Difference
from wattshed.messages.status import Listing
from wattshed.names import check_name, check_text, clean_domain

_KINDS_BY_SUBJECT = {
    "workload": "placed queued refused changed preempted timed_out released",
    "facility": "applied held capped released labelled",
    "hold": "started ended",
    "cap": "started ended",
    "node": "joined changed lost back removed conflict",
    "meter": "stale fresh removed",
    "limits": "ignored obeyed",
    "cell": "resumed",
    "history": "gap",
}
KINDS = tuple(
    f"{subject}.{verb}" for subject, verbs in _KINDS_BY_SUBJECT.items() for verb in verbs.split()
)

_MOST_POINTS = 2_000

UsageKey = Literal["team", "user", "workload", "domain"]
Level = Literal["site", "room", "row", "rack", "pdu", "node"]


def kinds_named(word: str) -> list[str]:
    """A kind in full, or all that have this word before or after the dot."""
    word = word.strip().lower().rstrip(".")
    if found := [kind for kind in KINDS if word == kind or word in kind.split(".")]:
        return found
    words = KINDS if "." in word else [part for kind in KINDS for part in kind.split(".")]
    near = difflib.get_close_matches(word[:60], words, n=1, cutoff=0.7)
    fix = f"did you mean {near[0]!r}?" if near else f"use one of {', '.join(_KINDS_BY_SUBJECT)}"
    raise InvalidRequest(f"no kind of event is named {word[:60]!r}; {fix}")


class HistoryQuery(Listing):
    """The events from `since` up to `until` that meet every filter that is given.

    A `domain` has the events of all that was within it. `search` is looked for in the message,
    the workload, who asked and the trace id, whatever the case of its ASCII letters.
    """

    since: datetime | None = None
    until: datetime | None = None
    workload: str | None = None
    team: str | None = None
    domain: str | None = None
    kinds: tuple[str, ...] = ()
    who: str | None = None
    search: str | None = None
    newest_first: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_period(self.since, self.until)
        check_given(self, check_name, "workload", "team")
        check_given(self, check_text, "who", "search")
        if self.domain is not None:
            self.domain = checked("domain", clean_domain, self.domain)
        named = (kind for word in self.kinds for kind in checked("kind", kinds_named, word))
        self.kinds = tuple(dict.fromkeys(named))


class PastEvent(Report):
    """An event as it is kept. `who` is what the asker called itself, and is not verified.

    `request` is the subject that was asked on, and `asked` its message, unless that was very
    large. What Wattshed did by itself has none of the three. `domains` are those that a facility
    change names, or the nodes on which a workload gained or lost cards.
    """

    kind: str
    time: datetime
    message: str
    who: str | None = None
    request: str | None = None
    asked: Any = None
    trace_id: str | None = None
    workload: str | None = None
    uid: str | None = None
    team: str | None = None
    user: str | None = None
    domains: tuple[str, ...] = ()
    rejections: tuple[Rejection, ...] = ()
    changes: tuple[Difference, ...] = ()


class UsageQuery(Listing, kw_only=True):
    """By `domain`, the rows are the domains of one `level`, so that nothing counts twice."""

    since: datetime
    until: datetime | None = None
    by: UsageKey = "team"
    level: Level = "rack"

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_period(self.since, self.until)


class UsageRow(Report):
    """`kwh` is the sum of `measured_kwh` and `planned_kwh`, and all rows add up to the hall's.

    Only what was asked `by` is named; a user's or a workload's row has its team too. The `load`
    is placed `work`, nodes' `idle` draw, or `other` load that Wattshed does not place. Those two
    are named `(idle)` and `(other)`. A domain's row has `all` three.
    """

    team: str | None = None
    user: str | None = None
    workload: str | None = None
    domain: str | None = None
    load: Literal["work", "idle", "other", "all"] = "work"
    gpu_hours: float = 0
    kwh: float = 0
    measured_kwh: float = 0
    planned_kwh: float = 0


class Usage(Report):
    """A warning says, for one, that part of the period is from before the history begins."""

    rows: tuple[UsageRow, ...]
    warnings: tuple[str, ...] = ()


class PowerQuery(Request):
    """A domain's watts over a period, in at most so many `points`."""

    domain: str
    since: datetime
    until: datetime | None = None
    points: int = 300

    def __post_init__(self) -> None:
        self.domain = checked("domain", clean_domain, self.domain)
        _check_period(self.since, self.until)
        check_range("points", self.points, 1, _MOST_POINTS)


class PowerPoint(Report):
    """Means, peaks and the lowest limit from `start` to `end`.

    `least_headroom_watts` is how near the counted watts came to the limit; below 0, they passed it.
    """

    start: datetime
    end: datetime
    planned_watts: float
    peak_planned_watts: float
    measured_watts: float | None = None
    peak_measured_watts: float | None = None
    limit_watts: float | None = None
    least_headroom_watts: float | None = None


class PowerHistory(Report):
    """No point covers a time at which no allocator led."""

    domain: str
    points: tuple[PowerPoint, ...]


def _check_period(since: datetime | None, until: datetime | None) -> None:
    for field, time in (("since", since), ("until", until)):
        if time is not None and time.tzinfo is None:
            raise InvalidRequest(f"{field}: needs a time zone, as in {time.isoformat()}Z")
    if since and until and until <= since:
        raise InvalidRequest("until: is not after since; swap them, or give a later end")
