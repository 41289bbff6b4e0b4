"""Readings, as agents push them and as telemetry passes them on."""

from wattshed import limits
from wattshed.errors import InvalidRequest
from wattshed.messages._base import Report, Request, check_given, check_range, checked
from wattshed.names import check_name, check_text, clean_domain, level_of
from wattshed.units import Duration, Power, parse_seconds, parse_watts

_WORDS_FOR_UNKNOWN = ("", "nan", ".nan", "n/a", "null", "unknown", "deactivated")


def known_watts(watts: Power | None) -> float | None:
    """The draw, or None for a value that is missing, negative or not a number."""
    text = str(watts).strip().lower()
    if watts is None or text in _WORDS_FOR_UNKNOWN or text.startswith("-"):
        return None
    return parse_watts(watts)


class Draw(Report):
    """One reading of one meter. With no `watts` the draw is unknown, and `error` may say why.

    A `repeat` was sent before, perhaps to another leader, and only tells how old it is.
    """

    domain: str
    meter: str
    watts: float | None
    age_seconds: float = 0
    cards_only: bool = False
    error: str | None = None
    traceparent: str | None = None
    repeat: bool = False

    def __post_init__(self) -> None:
        self.domain = checked("domain", clean_domain, self.domain)
        check_given(self, check_name, "meter", "traceparent")
        check_given(self, check_text, "error")
        self.watts = checked("watts", known_watts, self.watts)
        check_range("age_seconds", self.age_seconds, 0, limits.SECONDS)
        if self.cards_only and level_of(self.domain) != "node":
            raise InvalidRequest("cards_only: applies to a node's meter; name a node")


class Draws(Report):
    draws: tuple[Draw, ...]


class Reading(Request):
    """The draw of a `node` or a `domain`, taken `age` ago: no sender's clock is trusted.

    `meter` tells apart several meters on one load. `cards_only` marks a reading of a node's GPUs
    rather than of the whole server. With no `watts`, `error` may say why.
    """

    node: str | None = None
    domain: str | None = None
    watts: Power | None = None
    age: Duration = 0
    meter: str = "push"
    cards_only: bool = False
    error: str | None = None

    def __post_init__(self) -> None:
        if (self.node is None) == (self.domain is None):
            raise InvalidRequest("give either node (as in n1) or domain (as in rack:r1)")
        check_given(self, check_name, "node")
        self.draw()

    def draw(self) -> Draw:
        return Draw(
            self.domain or f"node:{self.node}",
            self.meter,
            checked("watts", known_watts, self.watts),
            checked("age", parse_seconds, self.age),
            self.cards_only,
            self.error,
        )


class Pushed(Report, omit_defaults=True):
    """`counted`: the allocator has the reading, and every later decision counts it."""

    counted: bool
    warnings: tuple[str, ...] = ()


class Doubt(Report):
    """What is amiss with the reading at this `position` of a batch."""

    position: int
    warning: str
    counted: bool


class Taken(Pushed):
    """The answer to a batch. `counted` is false if a limit on meters kept one of it out."""

    doubts: tuple[Doubt, ...] = ()


class MeterRef(Request):
    """One meter of a domain, or all of them."""

    domain: str
    meter: str | None = None

    def __post_init__(self) -> None:
        self.domain = checked("domain", clean_domain, self.domain)
        check_given(self, check_name, "meter")
