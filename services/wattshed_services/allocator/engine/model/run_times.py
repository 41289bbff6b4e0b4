"""How long each user's last jobs ran, from which the line guesses how long the next will."""

import math
from collections.abc import Iterator

from wattshed_services.allocator.engine.model.records import Rules, RunsNoted

_RUNS_KEPT = 3
_USERS_KEPT = 20_000
_LEAST_SECONDS = 10
_WITH_NO_LIMIT_SECONDS = 86_400

_User = tuple[str, str | None]


class RunTimes:
    """The guess only orders the line. Reservations go by time limits, so a bad one harms no one."""

    def __init__(self) -> None:
        self._runs: dict[_User, tuple[float, ...]] = {}
        """The user who ran last comes last."""

    def __len__(self) -> int:
        return len(self._runs)

    def note(self, team: str, user: str | None, *seconds: float) -> None:
        runs = (*self._runs.pop((team, user), ()), *(max(s, _LEAST_SECONDS) for s in seconds))
        self._runs[team, user] = runs[-_RUNS_KEPT:]
        if len(self._runs) > _USERS_KEPT:
            del self._runs[next(iter(self._runs))]

    def expected_seconds(self, rules: Rules) -> float:
        """The geometric mean of the time limit and the user's last runs, at most the limit."""
        limit = rules.limit_seconds or _WITH_NO_LIMIT_SECONDS
        runs = self._runs.get((rules.team, rules.user), ())
        return min(limit, math.pow(limit * math.prod(runs), 1 / (len(runs) + 1)))

    def snapshot(self) -> Iterator[RunsNoted]:
        return (RunsNoted(team, user, runs) for (team, user), runs in self._runs.items())
