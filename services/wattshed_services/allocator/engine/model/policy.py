"""The facility's settings as numbers, and the unit that the engine counts power in."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from wattshed.messages import Card, Facility
from wattshed.units import MILLI, Power, milliwatts, parse_seconds, parse_watts

UNITS_PER_MILLIWATT = 840
"""Divisible by 1 to 8, so that a node's share of each of its feeds is a whole number of units."""
UNITS_PER_WATT = MILLI * UNITS_PER_MILLIWATT


def to_units(watts: float) -> int:
    return round(watts * MILLI) * UNITS_PER_MILLIWATT


def parse_units(power: Power) -> int:
    return milliwatts(power) * UNITS_PER_MILLIWATT


def to_watts(units: float) -> float:
    return units // UNITS_PER_MILLIWATT / MILLI


class LimitRange(NamedTuple):
    """In watts: the limits that a card may be given, and the one that it has by itself."""

    least: float
    most: float
    full: float

    @classmethod
    def of(cls, card: Card) -> "LimitRange | None":
        if card.limit_range_watts is None:
            return None
        least, most = card.limit_range_watts
        full = card.limit_watts or most
        return cls(least, min(most, full), full) if least <= full else None


@dataclass(frozen=True, slots=True)
class PowerPolicy:
    """How a node's planned draw follows from its cards and its shards."""

    node_units: int
    gpu_units: int
    core_watts: float
    declared_floor: float
    min_limit: float

    @property
    def under_control(self) -> "PowerPolicy":
        """For a node whose cards are limited, so that no declaration has to be trusted."""
        return replace(self, declared_floor=1)

    def floor_watts(self, limits: LimitRange, min_milliwatts: int | None) -> float:
        """The least limit of a busy card. It is whole, as some drivers keep only whole watts."""
        asked = self.min_limit * limits.full if min_milliwatts is None else min_milliwatts / MILLI
        return min(max(math.ceil(round(asked, 3)), limits.least), limits.most)

    def wakes_boards(self, declared_milliwatts: int | None) -> bool:
        """Whether a shard makes each board that it touches count in full."""
        return declared_milliwatts is None or self.declared_floor == 1

    def shard_units(self, declared_milliwatts: int | None, millicores: int, card_units: int) -> int:
        """What a shard draws besides the boards that it wakes.

        `card_units` is its part of its cards' limits. Eight 700 W cards that declare 0 W count as
        560 W at a floor of 0.1. At a floor of 1 they wake their boards, and add nothing here.
        """
        cores = round(millicores * self.core_watts)
        if declared_milliwatts is None:
            return cores * UNITS_PER_MILLIWATT
        cards = card_units // UNITS_PER_MILLIWATT
        if self.declared_floor == 1:
            return max(cores, declared_milliwatts - cards) * UNITS_PER_MILLIWATT
        floor = round(self.declared_floor * (cores + cards))
        return max(declared_milliwatts, floor) * UNITS_PER_MILLIWATT


@dataclass(frozen=True, slots=True)
class Policy:
    power: PowerPolicy
    fresh_seconds: float
    settle_seconds: float
    lag_seconds: float
    window_seconds: float
    lost_seconds: float
    grace_seconds: float
    reserve_seconds: float
    half_life_seconds: float

    @property
    def of_plans(self) -> tuple[PowerPolicy, float, float]:
        """The part that every node's plan depends on."""
        return self.power, self.settle_seconds, self.lag_seconds

    @classmethod
    def of(cls, settings: Facility) -> "Policy":
        power = PowerPolicy(
            parse_units(settings.node_watts),
            parse_units(settings.gpu_watts),
            parse_watts(settings.cpu_core_watts),
            settings.declared_floor,
            settings.min_limit,
        )
        return cls(
            power,
            parse_seconds(settings.measured_fresh),
            parse_seconds(settings.settle),
            parse_seconds(settings.meter_lag),
            parse_seconds(settings.peak_window),
            parse_seconds(settings.lost_after),
            parse_seconds(settings.replace_after),
            parse_seconds(settings.reserve_after),
            parse_seconds(settings.usage_half_life),
        )
