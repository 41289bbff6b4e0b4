"""A pool must have the cards: enough of one family, unfragmented, and if asked on one NUMA node."""

from collections.abc import Iterable, Iterator, Mapping
from functools import reduce

import numpy as np

from wattshed.units import counted, format_bytes, format_milli
from wattshed_services.allocator.engine.constraints.base import (
    Constraint,
    Evidence,
    nearest_has,
    them,
)
from wattshed_services.allocator.engine.constraints.needs import OUT_OF_REACH, Needs
from wattshed_services.allocator.engine.index.hardware import Grouping
from wattshed_services.allocator.engine.index.pools import EMPTY_CARDS, ON_ONE_CARD, SHARES, Rows
from wattshed_services.allocator.engine.index.transaction import Assignment, Transaction
from wattshed_services.allocator.engine.model.arrays import Ints, Mask
from wattshed_services.allocator.engine.model.nodes import Pool
from wattshed_services.allocator.engine.model.records import RejectionRecord


class Gpu(Constraint):
    """Enough empty cards, or enough free shares in all."""

    reason, order = "gpu", 40

    def filter_builds(self, needs: Needs) -> Mask | None:
        return (needs.of_slot == OUT_OF_REACH).all(axis=1) if needs.shape.family else None

    def least_amounts(self, needs: Needs) -> Mapping[int, int]:
        shape = needs.shape
        return {EMPTY_CARDS: shape.whole, SHARES: shape.shares} if needs.is_plain else {}

    def filter_pools(self, needs: Needs, rows: Rows) -> Mask | None:
        if needs.is_plain:
            return None
        families, need = _families(needs, rows)
        return ~_any(_adds_up(needs, free, need) for free in families)

    def allows(self, transaction: Transaction, assignment: Assignment) -> bool:
        slots = assignment.pool.node.slots
        for card, shares in assignment.allocation.cards:
            pool, slot = slots[card]
            if shares > transaction.room(pool).free[slot]:
                return False
        return True

    def bound_pools(self, needs: Needs, rows: Rows) -> Ints | None:
        shape = needs.shape
        if not shape.wants_cards:
            return None
        free, need = spendable(needs, rows)
        if shape.shares:
            return np.asarray(free.sum(axis=1) // shape.shares)
        return np.asarray((free // need).sum(axis=1) // (shape.whole or 1))

    def explain(self, evidence: Evidence) -> Iterable[RejectionRecord]:
        shape = evidence.needs.shape
        if not shape.whole:
            return [_short_of_shares("gpu", evidence, evidence.nearest(SHARES))]
        pool = evidence.nearest(EMPTY_CARDS)
        most = max(map(len, _free_by_family(evidence, pool)), default=0)
        return [evidence.record("gpu.whole", pool, (shape.whole, most))]

    def sentence(self, record: RejectionRecord) -> str:
        match record.kind, list(map(int, record.numbers)):
            case "gpu.whole", [need, have]:
                has = nearest_has(record, str(have or "none"))
                return f"needs {counted(need, 'empty card')}; {has}"
            case "gpu", [need, have, _]:
                has = nearest_has(record, f"{format_milli(have)} free")
                return f"needs {format_milli(need)} GPU; {has}"
            case "gpu.memory", _:
                return _short_of_memory(record)
        return record.text  # an adoption's double booking


class Fragmented(Constraint):
    """The shares on one card or, if no card is large enough, in even parts."""

    reason, order = "fragmented", 45

    def least_amounts(self, needs: Needs) -> Mapping[int, int]:
        on_one_card = needs.is_plain and not needs.shape.allow_fragments
        return {ON_ONE_CARD: needs.shape.shares} if on_one_card else {}

    def filter_pools(self, needs: Needs, rows: Rows) -> Mask | None:
        if needs.is_plain or needs.shape.whole:
            return None
        families, need = _families(needs, rows)
        return ~_any(_holds(needs, rows, free, need) for free in families)

    def explain(self, evidence: Evidence) -> Iterable[RejectionRecord]:
        yield _short_of_shares("fragmented", evidence, evidence.nearest(ON_ONE_CARD))

    def sentence(self, record: RejectionRecord) -> str:
        if record.kind == "fragmented.memory":
            return _short_of_memory(record)
        need, have, most = (format_milli(int(number)) for number in record.numbers)
        has = nearest_has(record, f"{have} free but at most {most} on a card")
        return (
            f"needs {need} GPU on one card or in even parts; {has} (allow_fragments would take it)"
        )


class Affinity(Constraint):
    reason, order = "affinity", 50

    def filter_pools(self, needs: Needs, rows: Rows) -> Mask | None:
        numa_nodes = needs.hardware.numa_nodes
        if needs.is_plain or not needs.shape.one_numa_node or numa_nodes.groups == 1:
            return None
        families, need = _families(needs, rows)
        parts = (part for free in families for part in _apart(free, numa_nodes, rows))
        return ~_any(_holds(needs, rows, free, need) for free in parts)

    def sentence(self, record: RejectionRecord) -> str:
        are = "would not be" if record.tentative else "are not"
        return f"the free cards of {them(record)} {are} on one NUMA node, as single_node requires"


def spendable(needs: Needs, rows: Rows) -> tuple[Ints, Ints]:
    """As `Needs.usable`, less what is left over of each card where a shard keeps to one."""
    free, need = needs.usable(rows)
    may_split = needs.splits.take(rows.build) | needs.shape.allow_fragments
    return np.where(may_split[:, None] & bool(needs.shape.shares), free, free - free % need), need


def _families(needs: Needs, rows: Rows) -> tuple[Iterator[Ints], Ints]:
    """The usable shares of each set of cards that a shard may mix, and its need of one card."""
    hardware, (free, need) = needs.hardware, needs.usable(rows)
    if needs.shape.shares:
        free = free - free % hardware.quantum.take(rows.build)[:, None]
    return _apart(free, hardware.vendors if needs.shape.mix_models else hardware.models, rows), need


def _apart(free: Ints, grouping: Grouping, rows: Rows) -> Iterator[Ints]:
    if grouping.groups == 1:
        return iter([free])
    of = grouping.of.take(rows.build, 0)
    return (free * (of == group) for group in range(grouping.groups))


def _any(masks: Iterable[Mask]) -> Mask:
    return reduce(np.logical_or, masks)


def _adds_up(needs: Needs, free: Ints, need: Ints) -> Mask:
    if needs.shape.whole:
        return np.asarray((free > 0).sum(axis=1) >= needs.shape.whole)
    return np.asarray(free.sum(axis=1) >= need.min(axis=1))


def _holds(needs: Needs, rows: Rows, free: Ints, need: Ints) -> Mask:
    shape = needs.shape
    if shape.whole or (shape.shares and shape.allow_fragments):
        return _adds_up(needs, free, need)
    holds = np.asarray((free >= need).any(axis=1))
    if (splits := needs.splits.take(rows.build)).any():
        quantum = needs.hardware.quantum.take(rows.build)[:, None]
        holds |= splits & _splits_evenly(free // quantum, shape.shares // quantum)
    return holds


def _splits_evenly(quanta: Ints, asked: Ints) -> Mask:
    """Whether some n of the cards hold parts of `asked` that differ by at most one quantum."""
    most_first = np.sort(quanta)[:, ::-1]
    part, extra = np.divmod(asked, np.arange(1, quanta.shape[1] + 1))
    last_larger = np.take_along_axis(most_first, np.maximum(extra - 1, 0), axis=1)
    holds = (part > 0) & (most_first >= part) & ((extra == 0) | (last_larger > part))
    return np.asarray(holds.any(axis=1))


def _free_by_family(evidence: Evidence, pool: Pool) -> Iterable[list[int]]:
    shape, acceptable = evidence.needs.shape, evidence.needs.of_kind
    families: dict[object, list[int]] = {}
    free_shares = evidence.context.transaction.room(pool).free
    for kind, free, capacity in zip(pool.kinds, free_shares, pool.capacity, strict=True):
        if free > 0 and (free == capacity or not shape.whole) and kind in acceptable:
            families.setdefault(shape.family_of(kind), []).append(free)
    return families.values()


def _short_of_shares(reason: str, evidence: Evidence, pool: Pool) -> RejectionRecord:
    shape, best = evidence.needs.shape, max(_free_by_family(evidence, pool), key=sum, default=[0])
    kind = reason if shape.shares else f"{reason}.memory"
    return evidence.record(kind, pool, (shape.shares or shape.card_bytes, sum(best), max(best)))


def _short_of_memory(record: RejectionRecord) -> str:
    need, _, most = map(int, record.numbers)
    has = nearest_has(record, f"at most {format_milli(most)} of a card free")
    return f"needs {format_bytes(need)} of one card; {has}"
