"""What recent shards with GPUs asked for, as a few bounded histograms that fade."""

import heapq
from collections.abc import Mapping
from itertools import accumulate
from typing import Any, TypeVar

import msgspec

from wattshed.units import MILLI
from wattshed_services.allocator.engine.model.shapes import Shape

Key = TypeVar("Key")
Restriction = tuple[tuple[str, ...], str, int]
"""The models, MIG profile and card memory that a shard insists on."""

_REVIEW_SHARDS = 256
_KEPT_AT_A_REVIEW = 0.875
"""A half-life of about 1,300 shards."""
_MOST_KEYS = 128
_FADED = 0.01
_MOST_MODEL_CHARACTERS = 256
"""A longer list of models hardly restricts, and is not worth its memory."""
_DRIFT = 0.1
_TURNOVER_DRIFT = 0.2
_FULL_TURNOVER = 0.3
"""Departures for each arrival. Well under 1, so that a hall is soon known to be steady."""
_OLDEST_FIT_SHARDS = 32_768


class Mix(msgspec.Struct, forbid_unknown_fields=True):
    """`sizes` counts cards by the share taken of each. The other histograms add up GPU."""

    shards: float = 0
    departures: float = 0
    cards: float = 0
    gpu: float = 0
    sizes: dict[int, float] = {}
    millicores_per_gpu: dict[int, float] = {}
    bytes_per_gpu: dict[int, float] = {}
    gangs: dict[tuple[int, int], float] = {}
    """Shards of several cards, by their cards and millicores."""
    restrictions: dict[Restriction, float] = {}

    @property
    def turnover(self) -> float:
        """From 0 in a hall that only fills, to 1 where work keeps leaving."""
        return min(self.departures / self.shards / _FULL_TURNOVER, 1) if self.shards else 0

    def add(self, shape: Shape, parts: list[int]) -> None:
        gpu = sum(parts)
        self.shards += 1
        self.cards += len(parts)
        self.gpu += gpu
        for part in parts:
            _add(self.sizes, part, 1)
        _add(self.millicores_per_gpu, _coarse(shape.millicores * MILLI // gpu), gpu)
        _add(self.bytes_per_gpu, _coarse(min(shape.memory_bytes * MILLI // gpu, 1 << 62)), gpu)
        if len(parts) > 1:
            _add(self.gangs, (len(parts), _coarse(shape.millicores)), gpu)
        if shape.is_particular and sum(map(len, shape.models)) <= _MOST_MODEL_CHARACTERS:
            _add(self.restrictions, (shape.models, shape.mig or "", shape.card_bytes), gpu)

    def faded(self, kept: float) -> "Mix":
        return Mix(
            self.shards * kept,
            self.departures * kept,
            self.cards * kept,
            self.gpu * kept,
            _faded(self.sizes, kept),
            _faded(self.millicores_per_gpu, kept),
            _faded(self.bytes_per_gpu, kept),
            _faded(self.gangs, kept),
            _faded(self.restrictions, kept),
        )

    def differs_from(self, other: "Mix") -> bool:
        drift = max(
            _distance(self.sizes, self.cards, other.sizes, other.cards),
            _distance(self.millicores_per_gpu, self.gpu, other.millicores_per_gpu, other.gpu),
            _distance(self.bytes_per_gpu, self.gpu, other.bytes_per_gpu, other.gpu),
            _distance(self.gangs, self.gpu, other.gangs, other.gpu),
            _distance(self.restrictions, self.gpu, other.restrictions, other.gpu),
        )
        return drift > _DRIFT or abs(self.turnover - other.turnover) > _TURNOVER_DRIFT


class History(msgspec.Struct, forbid_unknown_fields=True):
    """`expected` is the mix that scores go by: a copy of `recent`, taken seldom.

    A new copy makes every shape rescore every pool. So one is taken only when the demand has
    drifted, or the old one rests on a quarter of what is known by now, or is very old.
    """

    recent: Mix = msgspec.field(default_factory=Mix)
    expected: Mix = msgspec.field(default_factory=Mix)
    shards: int = 0
    copied_at: int = 0

    def arrive(self, shape: Shape, parts: list[int]) -> None:
        self.recent.add(shape, parts)
        self.shards += 1
        reviewed = self.shards % _REVIEW_SHARDS == 0
        if reviewed:
            self.recent = self.recent.faded(_KEPT_AT_A_REVIEW)
        outdated = self.shards >= min(4 * self.copied_at, self.copied_at + _OLDEST_FIT_SHARDS)
        if outdated or (reviewed and self.recent.differs_from(self.expected)):
            self.expected, self.copied_at = self.recent.faded(1), self.shards

    def depart(self) -> None:
        self.recent.departures += 1


def _add(histogram: dict[Key, float], key: Key, weight: int) -> None:
    histogram[key] = histogram.get(key, 0.0) + weight


def _coarse(amount: int) -> int:
    """Rounded down to four binary digits: an eighth at most, in 500 values at most."""
    dropped = max(amount.bit_length() - 4, 0)
    return amount >> dropped << dropped


def _faded(histogram: dict[Key, float], kept: float) -> dict[Key, float]:
    heaviest = heapq.nlargest(_MOST_KEYS, histogram, key=histogram.__getitem__)
    return {key: histogram[key] * kept for key in heaviest if histogram[key] > _FADED}


def _distance(
    one: Mapping[Any, float], one_total: float, other: Mapping[Any, float], other_total: float
) -> float:
    """Kolmogorov's distance. Unlike a sum over the keys, its noise does not grow with them."""
    differences = (
        one.get(key, 0) / one_total - other.get(key, 0) / other_total
        for key in sorted({*one, *other})
    )
    return max(map(abs, accumulate(differences)), default=0)
