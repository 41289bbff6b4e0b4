"""What one shape of shard needs of each build of pool in a hall."""

from functools import cached_property
from itertools import repeat

import numpy as np

from wattshed_services.allocator.engine.index.hardware import Build, Hardware
from wattshed_services.allocator.engine.index.pools import Rows
from wattshed_services.allocator.engine.model.arrays import Ints, Mask
from wattshed_services.allocator.engine.model.policy import PowerPolicy, to_units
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
        self._policies = [policy.under_control if b.ranges else policy for b in hardware.builds]
        self._wakes = [p.wakes_boards(shape.declared_milliwatts) for p in self._policies]
        self.wakes_boards = shape.wants_cards and any(self._wakes)
        """On some build of pool."""
        self._relief: Ints | None = None
        """[build, slot]: how much less than its full limit a card counts as."""
        self.floor_units = self.hunger_units = 0
        """On controlled cards: about what the shard takes at its floors, and could use besides."""
        if self.wakes_boards and any(build.ranges for build in hardware.builds):
            self._relieve(policy)
        self.own_units: Ints = np.array(
            list(map(self._least_own_units, hardware.builds, self._policies)), np.int64
        )
        """By build: the least that the shard draws besides the boards that it wakes."""

    def usable(self, rows: Rows) -> tuple[Ints, Ints]:
        """[row, slot]: the free shares that this shape could take, and what it needs of one."""
        need = self.of_slot.take(rows.build, 0)
        if self.shape.whole:
            return rows.free * (rows.free == need), need
        return rows.free if self._takes_all else rows.free * (need < OUT_OF_REACH), need

    def wake(self, rows: Rows) -> Ints:
        """[row, slot]: no more power units than the shard adds by touching a card."""
        if self._relief is None:
            return rows.wake
        return np.asarray(np.maximum(rows.wake - self._relief.take(rows.build, 0), 0))

    @cached_property
    def uses(self) -> list[list[Use]]:
        """By build: what the shard may count as in a quota, for each kind of card that will do."""
        shape, uses = self.shape, []
        for number, build in enumerate(self.hardware.builds):
            own_units = self.own_units.item(number)
            ways = [] if shape.wants_cards else [Use({}, own_units)]
            slots = zip(build.kinds, build.counts_as, build.ranges or repeat(None), strict=False)
            for kind, (gpu, power), limits in dict.fromkeys(slots):
                if limits:
                    floor = self._policies[number].floor_watts(limits, shape.min_gpu_milliwatts)
                    power = power * to_units(floor) // to_units(limits.full)
                if shares := shape.wants_cards * (shape.whole or 1) * self.of_kind.get(kind, 0):
                    power_units = own_units + self._wakes[number] * power * shares // kind.capacity
                    ways.append(Use({kind.model: gpu * shares // kind.capacity}, power_units))
            uses.append(ways)
        return uses

    def _relieve(self, policy: PowerPolicy) -> None:
        shape, cards = self.shape, self.shape.whole or 1
        self._relief = relief = np.zeros(self.of_slot.shape, np.int64)
        relief[np.logical_not(self._wakes)] = OUT_OF_REACH
        for number, build in enumerate(self.hardware.builds):
            for slot, limits in enumerate(build.ranges):
                if limits and build.kinds[slot] in self.of_kind:
                    floor = to_units(policy.floor_watts(limits, shape.min_gpu_milliwatts))
                    relief[number, slot] = spared = to_units(limits.full) - floor
                    self.floor_units = max(self.floor_units, cards * floor)
                    self.hunger_units = max(self.hunger_units, cards * spared)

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
