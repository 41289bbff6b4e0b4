"""Searches that failed, so that a round does not repeat one for nothing."""

from collections.abc import Hashable
from typing import NamedTuple

_CHEAP_WORK = 400
_REST_SECONDS_FOR_WORK = 0.001
"""A unit of work takes about a tenth of this, so costly failures get a tenth of the time."""
_FORGOTTEN_SECONDS = 60
_KEPT = 10_000


class _Failure(NamedTuple):
    version: int
    time: float
    retry_at: float


class Attempts:
    """`version` counts the changes that could give a search another outcome."""

    def __init__(self) -> None:
        self._failures: dict[Hashable, _Failure] = {}

    def note_failure(self, key: Hashable, version: int, now: float, work: int) -> None:
        if len(self._failures) > _KEPT:
            self._failures.clear()
        rest = work * _REST_SECONDS_FOR_WORK if work > _CHEAP_WORK else 0
        self._failures[key] = _Failure(version, now, now + rest)

    def is_futile(self, key: Hashable, version: int, now: float) -> bool:
        failure = self._failures.get(key)
        is_recent = failure is not None and now < failure.time + _FORGOTTEN_SECONDS
        return failure is not None and is_recent and failure.version == version

    def retry_at(self, key: Hashable, now: float) -> float:
        failure = self._failures.get(key)
        return max(failure.retry_at, now) if failure else now
