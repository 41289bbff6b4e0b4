"""Teams' quotas as numbers, and the use that is counted against them."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from wattshed.messages import Quota, Team
from wattshed.units import MILLI
from wattshed_services.allocator.engine.model.policy import parse_units
from wattshed_services.allocator.engine.model.shapes import names_model

UNITS_PER_GPU = 840 * MILLI
"""Divisible by 1 to 8, so that the slices of a card add up to one GPU."""

Kind = Literal["limit", "guarantee"]


@dataclass(slots=True)
class Use:
    """GPU units by model, and power units. As a difference, any may be negative."""

    gpus: dict[str, int] = field(default_factory=dict)
    power_units: int = 0

    @classmethod
    def sum(cls, uses: Iterable["Use"]) -> "Use":
        total = cls()
        for use in uses:
            total.add(use)
        return total

    @property
    def gpu_units(self) -> int:
        return sum(self.gpus.values())

    def add(self, other: "Use", times: int = 1) -> None:
        self.power_units += times * other.power_units
        for model, units in other.gpus.items():
            self.gpus[model] = self.gpus.get(model, 0) + times * units
            if not self.gpus[model]:
                del self.gpus[model]


class Bound(NamedTuple):
    """One figure of a quota. `models` are the one that it counts, or all that it does not."""

    kind: Kind
    measure: Literal["gpus", "watts", "model", "other_models"]
    most: int
    models: tuple[str, ...] = ()

    def of(self, use: Use) -> int:
        if self.measure == "watts":
            return use.power_units
        if self.measure == "gpus":
            return use.gpu_units
        named = self.measure == "model"
        return sum(
            units
            for model, units in use.gpus.items()
            if any(names_model(one, model) for one in self.models) == named
        )


class TeamPolicy(NamedTuple):
    limit: tuple[Bound, ...] = ()
    guarantee: tuple[Bound, ...] = ()
    weight: float = 1

    @classmethod
    def of(cls, team: Team) -> "TeamPolicy":
        return cls(_bounds("limit", team.limit), _bounds("guarantee", team.guarantee), team.weight)


class Allowance(NamedTuple):
    """What a team has `left` under each of the `bounds` on a request. It may be negative."""

    team: str
    bounds: tuple[Bound, ...]
    left: tuple[int, ...]

    def less(self, use: Use) -> "Allowance":
        left = tuple([had - bound.of(use) for bound, had in self.pairs()])
        return Allowance(self.team, self.bounds, left)

    def covers(self, use: Use) -> bool:
        """A request is not stopped by a bound that it adds nothing to."""
        return all(bound.of(use) <= max(left, 0) for bound, left in self.pairs())

    def of_kind(self, kind: Kind) -> "Allowance":
        pairs = [pair for pair in self.pairs() if pair[0].kind == kind]
        return Allowance(self.team, tuple(b for b, _ in pairs), tuple(left for _, left in pairs))

    def with_room_for(self, use: Use) -> "Allowance":
        """That much more is left, even under a quota that was lowered below what is held."""
        left = tuple([max(had, 0) + bound.of(use) for bound, had in self.pairs()])
        return Allowance(self.team, self.bounds, left)

    def pairs(self) -> Iterable[tuple[Bound, int]]:
        return zip(self.bounds, self.left, strict=True)


def _bounds(kind: Kind, quota: Quota | None) -> tuple[Bound, ...]:
    """A model that is not named is not limited, and is not guaranteed either."""
    if quota is None:
        return ()
    bounds = []
    if isinstance(quota.gpus, dict):
        bounds += [Bound(kind, "model", _units(n), (model,)) for model, n in quota.gpus.items()]
        if kind == "guarantee":
            bounds.append(Bound(kind, "other_models", 0, tuple(quota.gpus)))
    elif quota.gpus is not None:
        bounds.append(Bound(kind, "gpus", _units(quota.gpus)))
    if quota.watts is not None:
        bounds.append(Bound(kind, "watts", parse_units(quota.watts)))
    return tuple(bounds)


def _units(gpus: float) -> int:
    return round(gpus * UNITS_PER_GPU)
