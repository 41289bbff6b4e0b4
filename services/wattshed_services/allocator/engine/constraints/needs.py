"""What one shape of shard needs of each build of pool in a hall."""

from functools import cached_property

import numpy as np

from wattshed_services.allocator.engine.index.hardware import Build, Hardware
from wattshed_services.allocator.engine.index.pools import Rows
from wattshed_services.allocator.engine.model.arrays import Ints, Mask
from wattshed_services.allocator.engine.model.policy import PowerPolicy
from wattshed_services.allocator.engine.model.quotas import Use
from wattshed_services.allocator.engine.model.shapes import CardKind, Family, Shape

OUT_OF_REACH = 1 << 40


class Needs:
    """`of_kind` is by acceptable kind of card: what the shard takes of one, were it to take one."""

    def __init__(self, shape: Shape, hardware: Hardware, policy: PowerPolicy) -> None:
        self.shape = shape
        self.hardware = hardware
        kinds = hardware.kinds
        self.of_kind = {kind: shape.need_of(kind) for kind in kinds if shape.accepts(kind)}
        self.families: list[Family] = sorted({shape.family_of(kind) for kind in self.of_kind})
        self.of_slot: Ints = hardware.by_slot(map(self._need_of, kinds), OUT_OF_REACH)
        """[build, slot]: the same, and out of reach for a card of another kind or family."""
        capacities = (kind.capacity * (kind in self.of_kind) for kind in kinds)
        self.largest: Ints = hardware.by_slot(capacities, 0).max(axis=1)
        """By build: the capacity of its largest acceptable card, or 0."""
        self.splits: Mask = (self.largest > 0) & (self.largest < shape.shares)
        """By build: whether the shares must go on several cards, as no one card holds them."""
        self.may_split = bool(self.splits.any() or (shape.shares and shape.allow_fragments))
        self._takes_all = len(self.of_kind) == len(kinds) and shape.family is None
        self.is_plain = not shape.wants_cards or (
            hardware.one_kind_each
            and bool(shape.whole or shape.shares)
            and (self._takes_all or shape.is_particular or shape.family is not None)
            and not (self.splits.any() or (shape.one_numa_node and hardware.numa_nodes.groups > 1))
        )
        """Whether `amounts` alone decide: cards are alike, and no shard takes parts of several."""
        self.wakes_boards = shape.wants_cards and policy.wakes_boards(shape.declared_milliwatts)
        self.own_units: Ints = np.array(
            [self._least_own_units(build, policy) for build in hardware.builds], np.int64
        )
        """By build: the least that the shard draws besides the boards that it wakes."""

    def usable(self, rows: Rows) -> tuple[Ints, Ints]:
        """[row, slot]: the free shares that this shape could take, and what it needs of one."""
        need = self.of_slot.take(rows.build, 0)
        if self.shape.whole:
            return rows.free * (rows.free == need), need
        return rows.free if self._takes_all else rows.free * (need < OUT_OF_REACH), need

    @cached_property
    def uses(self) -> list[list[Use]]:
        """By build: what the shard may count as in a quota, for each kind of card that will do."""
        shape, uses = self.shape, []
        for build, own_units in zip(self.hardware.builds, self.own_units.tolist(), strict=True):
            ways = [] if shape.wants_cards else [Use({}, own_units)]
            for kind, (gpu, power) in dict.fromkeys(zip(build.kinds, build.counts_as, strict=True)):
                if shares := shape.wants_cards * (shape.whole or 1) * self.of_kind.get(kind, 0):
                    power_units = own_units + self.wakes_boards * power * shares // kind.capacity
                    ways.append(Use({kind.model: gpu * shares // kind.capacity}, power_units))
            uses.append(ways)
        return uses

    def _need_of(self, kind: CardKind) -> int:
        in_family = self.shape.family in (None, self.shape.family_of(kind))
        return (in_family and self.of_kind.get(kind)) or OUT_OF_REACH

    def _least_own_units(self, build: Build, policy: PowerPolicy) -> int:
        shape = self.shape
        cards = set()
        if shape.declared_milliwatts is not None and shape.wants_cards:
            cards = {
                (shape.whole or 1) * (units * self.of_kind[kind] // kind.capacity)
                for kind, units in zip(build.kinds, build.card_units, strict=True)
                if kind in self.of_kind
            }
        declared, millicores = shape.declared_milliwatts, shape.millicores
        return min(policy.shard_units(declared, millicores, units) for units in cards or {0})
