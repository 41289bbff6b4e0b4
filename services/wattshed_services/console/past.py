"""What the pages that look back share: the period that they ask about, and their feeds."""

import time
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Generic, TypeVar

from wattshed import InvalidRequest, subjects
from wattshed.messages import HistoryQuery
from wattshed_services.console import fields
from wattshed_services.console.cell import Cell
from wattshed_services.console.fields import Field
from wattshed_services.console.freshness import Feed
from wattshed_services.console.periods import require_unit, zone_of
from wattshed_services.console.visit import View, Visit
from wattshed_services.files.words import read_past

T = TypeVar("T")
Question = TypeVar("Question")

Words = Mapping[str, str]
"""The parameters of a page's address."""

PERIODS = {"1h": "Hour", "24h": "Day", "7d": "Week", "30d": "Month", "90d": "90 days"}
SINCE = Field("since", "Since", "7d")
UNTIL = Field("until", "Until", "now")

_KEPT_SECONDS = 1.0
_REST_FACTOR = 10
_LONGEST_REST_SECONDS = 120.0
_EARLIEST = datetime(1970, 1, 2, tzinfo=UTC)


def period_in(words: Words, now: datetime, length: str) -> tuple[datetime, datetime | None]:
    """With no `since`, it has that `length`. Its end is None if it lasts until now."""
    until = until_in(words, now)
    if "since" not in words:
        return time_in({"since": length}, "since", until or now), until
    if (since := time_in(words, "since", now)) >= now:
        raise InvalidRequest("since: is yet to come; give a past time, or how long ago, as in 7d")
    if until and until <= since:
        raise InvalidRequest("until: is not after the start; give a later end, or an earlier start")
    return since, until


def until_in(words: Words, now: datetime) -> datetime | None:
    until = time_in(words, "until", now) if "until" in words else now
    return until if until < now else None


def time_in(words: Words, field: str, now: datetime) -> datetime:
    zone = zone_of(words.get("zone", ""), words.get("minutes_east", ""))
    found = read_past(field, require_unit(field, words[field]), now, zone)
    return max(found, _EARLIEST).astimezone(UTC)


@dataclass(frozen=True)
class Answer(Generic[T]):
    """It is of the time `at`, and is worked out anew after `rest_seconds`."""

    value: T
    at: datetime
    rest_seconds: float


class Resting(Generic[T]):
    """Fetches a report, but only about a tenth of the time.

    The history service answers one question at a time, so an open tab that asked a long one every
    few seconds would hold up all the others. In between, this checks only that the service is
    `alive`, and a page marks an answer whose rest is long.
    """

    def __init__(
        self,
        work: Callable[[datetime], Awaitable[T]],
        alive: Callable[[], Awaitable[object]],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._work, self._alive, self._clock = work, alive, clock
        self._last: Answer[T] | None = None
        self._due = 0.0

    async def __call__(self) -> Answer[T]:
        # The wait for a service that is stuck is spent here, and is not taken for the work's cost.
        await self._alive()
        began, now = self._clock(), datetime.now(UTC)
        if self._last is None or began >= self._due:
            value = await self._work(now)
            rest_seconds = min(_REST_FACTOR * (self._clock() - began), _LONGEST_REST_SECONDS)
            self._last, self._due = Answer(value, now, rest_seconds), began + rest_seconds
        return self._last


@dataclass(frozen=True)
class Report(Generic[Question, T]):
    """A page with a form of `fields`, which `read` turns into a question as of a given time."""

    template: str
    fields: Iterable[Field]
    read: Callable[[Words, datetime], Question]
    ask: Callable[[Cell, Question], Awaitable[T]]

    async def view(self, visit: Visit, **values: Any) -> View:
        """It keeps its form whatever goes wrong, so that the question can be mended."""
        values |= {"fields": self.fields, "periods": PERIODS, "answer": None, "error": None}
        words = words_in(visit.parameters)
        try:
            self.read(words, datetime.now(UTC))
            answer = await visit.follow_if_answered(self._feed(visit.cell, words))
        except InvalidRequest as error:
            text, _ = fields.reworded(error.message, self.fields)
            return View(self.template, values | {"error": text}, 422)
        if answer is None:
            # After a 503 the script would keep what it has, which may answer another question.
            return View(self.template, values | {"taken": None}, 504)
        return View(self.template, values | {"answer": answer})

    def _feed(self, cell: Cell, words: Words) -> Feed[Answer[T]]:
        """It is known by the words, as "7d" is another time whenever it is asked."""
        fetch = Resting(
            lambda now: self.ask(cell, self.read(words, now)),
            lambda: cell.report(subjects.HISTORY, HistoryQuery(limit=1), is_quick=True),
        )
        key = self.template, frozenset(words.items())
        return cell.shared(key, lambda: Feed(subjects.HISTORY.receiver, fetch, _KEPT_SECONDS))


def words_in(parameters: Words) -> Words:
    return {key: value.strip() for key, value in parameters.items() if value.strip()}


def choice_in(words: Words, field: Field) -> Any:
    """The first of the field's choices is its default."""
    if (word := words.get(field.name, field.choices[0])) not in field.choices:
        known = ", ".join(field.choices)
        raise InvalidRequest(f"{field.name}: cannot be {word[:60]!r}; choose one of {known}")
    return word
