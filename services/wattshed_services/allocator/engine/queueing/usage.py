"""What each team has used lately, in GPUs and in watts, with the past fading by a half-life."""

import math
from collections.abc import Mapping

from wattshed_services.allocator.engine.index import capacity
from wattshed_services.allocator.engine.model.policy import UNITS_PER_WATT
from wattshed_services.allocator.engine.model.quotas import UNITS_PER_GPU, Use
from wattshed_services.allocator.engine.model.records import UsageNoted
from wattshed_services.allocator.engine.state import State

_AHEAD_SECONDS = 3_600
"""What runs is charged this far ahead, so that teams take turns even within one round."""
_FORGOTTEN = 1e-3

_Amounts = tuple[float, float]
"""GPUs and watts, or GPU-seconds and joules."""


class Usage:
    def __init__(self, state: State) -> None:
        self._state = state
        self._at = state.usage.at
        self._used = {team: (gpus, joules) for team, gpus, joules in state.usage.teams}
        self._rates: Mapping[str, _Amounts] | None = None

    def advance(self, wall: float) -> None:
        """Charge the time since the last call at the rates of then, and take the present ones."""
        rates = {team: _amounts(held.all) for team, held in self._state.teams.holdings().items()}
        before = rates if self._rates is None else self._rates
        if self._at and wall > self._at:
            mean_life = self._state.policy.half_life_seconds / math.log(2)
            kept = math.exp((self._at - wall) / mean_life)
            charged = _plus(self._used, kept, before, mean_life * (1 - kept))
            self._used = {team: used for team, used in charged.items() if max(used) > _FORGOTTEN}
        self._at, self._rates = wall, rates

    def dominant(self) -> dict[str, float]:
        """By team: how many seconds it has had the hall for, in GPUs or in watts if more."""
        ahead = min(_AHEAD_SECONDS, self._state.policy.half_life_seconds)
        gpus, watts = (max(n, 1) for n in _amounts(capacity.of_hall(self._state.index)))
        charged = _plus(self._used, 1, self._rates or {}, ahead)
        return {team: max(used / gpus, joules / watts) for team, (used, joules) in charged.items()}

    def noted(self) -> UsageNoted:
        return UsageNoted(self._at, tuple((team, *used) for team, used in self._used.items()))


def _amounts(use: Use) -> _Amounts:
    return use.gpu_units / UNITS_PER_GPU, use.power_units / UNITS_PER_WATT


def _plus(
    used: Mapping[str, _Amounts], kept: float, rates: Mapping[str, _Amounts], seconds: float
) -> dict[str, _Amounts]:
    total = {team: (gpus * kept, joules * kept) for team, (gpus, joules) in used.items()}
    for team, (gpus, watts) in rates.items():
        had = total.get(team, (0, 0))
        total[team] = had[0] + gpus * seconds, had[1] + watts * seconds
    return total
