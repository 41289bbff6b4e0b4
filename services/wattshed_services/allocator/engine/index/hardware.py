"""The distinct builds of pool in a hall, as arrays. Even a large hall has few."""

from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from wattshed.units import parse_milli
from wattshed_services.allocator.engine.index.plans import NodePlan
from wattshed_services.allocator.engine.model.arrays import Ints, Mask
from wattshed_services.allocator.engine.model.nodes import Pool
from wattshed_services.allocator.engine.model.policy import LimitRange
from wattshed_services.allocator.engine.model.shapes import CardKind
from wattshed_services.hardware.integrated import is_integrated


class Build(NamedTuple):
    """All of a pool that neither a booking nor a card's health changes. Tuples are by slot."""

    kinds: tuple[CardKind, ...]
    numa_nodes: tuple[int, ...]
    card_units: tuple[int, ...]
    counts_as: tuple[tuple[int, int], ...]
    """In a quota: GPU units, and power units."""
    ranges: tuple[LimitRange | None, ...]
    """Of the cards whose limits are set. Empty unless some card of the node is."""
    quantum: int
    millicores: int
    shares_boards: bool
    """Whether its cards are partitions or dies, several of which wake as one board."""

    @classmethod
    def of(cls, pool: Pool, plan: NodePlan) -> "Build":
        return cls(
            tuple(pool.kinds),
            _numbered([card.numa for card in pool.cards]),
            tuple(plan.card_units[card.id] for card in pool.cards),
            tuple((plan.gpu_units[card.id], plan.quota_units[card.id]) for card in pool.cards),
            tuple(map(plan.controlled.get, pool.boards)) if plan.controlled else (),
            pool.node.quantum,
            parse_milli(pool.agents[0].cpus),
            any(card.parent and not card.mig for card in pool.cards),
        )


class Grouping(NamedTuple):
    """[build, slot]: the card's group within its pool, one of `groups`."""

    of: Ints
    groups: int


class Hardware:
    """A row for each build, and a column for each slot. `kind` indexes `kinds`, from 1."""

    def __init__(self, builds: Sequence[Build], pools: Ints) -> None:
        self.builds = builds
        self.pools = pools
        """By build: how many pools have it."""
        self.width = max([1, *(len(build.kinds) for build in builds)])
        self.kinds = list(dict.fromkeys(kind for build in builds for kind in build.kinds))
        number = {kind: i for i, kind in enumerate(self.kinds, 1)}
        self.kind = self._table([number[kind] for kind in build.kinds] for build in builds)
        self.vendors = self._grouping([k.vendor for k in build.kinds] for build in builds)
        self.models = self._grouping([(k.vendor, k.model) for k in b.kinds] for b in builds)
        self.numa_nodes = self._grouping(build.numa_nodes for build in builds)
        self.quantum: Ints = np.array([build.quantum for build in builds], np.int64)
        self.millicores: Ints = np.array([build.millicores for build in builds], np.int64)
        self.integrated = {k for k in self.kinds if is_integrated(k.model, k.memory_bytes)}
        self.one_kind_each = all(len(set(build.kinds)) <= 1 for build in builds)
        divided = [build.shares_boards for build in builds]
        self.shares_boards: Mask | None = np.array(divided) if any(divided) else None

    def by_slot(self, by_kind: Iterable[object], blank: object) -> Ints:
        """[build, slot]: the value of the card's kind, or `blank` where there is no card."""
        values: Ints = np.array([blank, *by_kind])[self.kind]
        return values

    def _table(self, rows: Iterable[Sequence[int]]) -> Ints:
        padded = [[*row, *[0] * (self.width - len(row))] for row in rows]
        return np.array(padded, np.int64).reshape(-1, self.width)

    def _grouping(self, rows: Iterable[Sequence[Hashable]]) -> Grouping:
        of = self._table(map(_numbered, rows))
        return Grouping(of, int(of.max(initial=0)) + 1)


def _numbered(values: Sequence[Hashable]) -> tuple[int, ...]:
    return tuple(map(list(dict.fromkeys(values)).index, values))
