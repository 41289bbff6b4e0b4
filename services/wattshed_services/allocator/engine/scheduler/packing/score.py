"""The cost of a shard on a pool: what it adds to the waste that the pool is expected to end with.

Nearly every decision scores only a few pools, where a numpy call costs more than its arithmetic.
So `terms` makes a table of each term, and here they are only looked up.
"""

from functools import lru_cache

import numpy as np

from wattshed.units import MILLI
from wattshed_services.allocator.engine.index.hardware import Hardware
from wattshed_services.allocator.engine.index.pools import EMPTY_CARDS, Rows
from wattshed_services.allocator.engine.model.arrays import Floats, Ints
from wattshed_services.allocator.engine.model.shapes import CardKind, Shape
from wattshed_services.allocator.engine.scheduler.packing import terms
from wattshed_services.allocator.engine.scheduler.packing.history import Mix
from wattshed_services.allocator.engine.scheduler.packing.weights import Weights

_CORES_SHORT_BELOW = 0.65
"""Of the cores per GPU that a shard asks for. Hungry shards can be steered to other pools."""
_CORES_LIKE_A_GPU = 6
"""In the best-fit term."""
_LAST_RESORT = 4
"""In cards: more than the other terms come to."""
_TIGHTER_CARD = 1e-6
"""Only breaks ties."""


class Score:
    """One mix of demand, on one hall."""

    def __init__(self, mix: Mix, hardware: Hardware, weights: Weights) -> None:
        weights = weights.at_turnover(mix.turnover)
        self.mix = mix
        self._capacity = hardware.by_slot((kind.capacity for kind in hardware.kinds), 0)
        capacities = {kind.capacity for kind in hardware.kinds} or {MILLI}
        self._largest = max(capacities)
        self._cards_alike = len(capacities) == 1

        self._waste = weights.gaps * terms.gap_waste(mix, capacities)
        self._waste_of_gap: list[float] = self._waste.tolist()
        # Shifted by one, so that a card without room is clipped to the first entry.
        self._waste_left = np.append(_LAST_RESORT * self._largest, self._waste)
        self._cores = terms.shortfall(
            mix.millicores_per_gpu, mix.gpu, _CORES_SHORT_BELOW, weights.cores
        )
        self._memory = terms.shortfall(mix.bytes_per_gpu, mix.gpu, 1, weights.memory)
        self._gang_millicores, shut_out = terms.gangs_shut_out(mix, hardware)
        self._gangs = weights.gangs * shut_out
        self._best_fit_gpu = weights.best_fit
        self._best_fit_millicore = weights.best_fit / _CORES_LIKE_A_GPU

        prices = weights.scarce_models * terms.model_prices(mix, hardware)
        self._price_of_kind: dict[CardKind, float] = dict(
            zip(hardware.kinds, prices.tolist(), strict=True)
        )
        self._priced = bool(prices.any())
        has_cards = hardware.kind[:, 0] > 0
        cheapest = np.append(np.inf, prices)[hardware.kind].min(axis=1)
        self._price_of_build = np.where(has_cards, cheapest, 0)
        # A shard without GPUs goes to a pool without any, if it can.
        self._keep_off = np.where(has_cards, _LAST_RESORT * self._largest, 0.0)

    def of_card(self, kind: CardKind, free: int, taken: int) -> float:
        waste = self._waste_of_gap
        added = (waste[free - taken] if free > taken else 0) - waste[free]
        return added + taken * self._price_of_kind[kind] + _TIGHTER_CARD * free

    def of_pools(self, shape: Shape, rows: Rows, free: Ints, need: Ints) -> Floats:
        # The first four amounts, each in two rows: as they are, and as the shard leaves them.
        amounts = np.subtract(rows.amounts[:4, None], _drawn(shape), order="C")
        millicores, empty_cards, gpu = amounts[0], amounts[2], amounts[3]
        cost: Floats = gpu[0] * self._best_fit_gpu + millicores[0] * self._best_fit_millicore
        taken: Ints | int = 0
        if shape.whole:
            taken = shape.whole * (self._largest if self._cards_alike else need.min(axis=1))
        elif shape.wants_cards:
            taken, opened, gap_cost = self._share(shape, rows, free, need)
            empty_cards[1] -= opened
            cost += gap_cost
        else:
            cost += self._keep_off.take(rows.build)
            # Cores beside gaps that nothing will fill are the ones to give away.
            gpu -= self._waste.take(rows.free).sum(axis=1)
        gpu[1] -= taken
        stranded = self._stranded(amounts)
        cost += stranded[1] - stranded[0]
        if self._priced:
            cost += taken * self._price_of_build.take(rows.build)
        return cost

    def _share(
        self, shape: Shape, rows: Rows, free: Ints, need: Ints
    ) -> tuple[Ints | int, Ints, Floats]:
        """On each pool's best card: the GPU taken, the empty cards opened, and the waste added."""
        cards = -(-shape.shares // self._largest) or 1
        part = shape.shares // cards or need
        added = self._waste_left.take(free - (part - 1), mode="clip")
        added -= self._waste.take(free)
        card = added.argmin(axis=1)
        best = np.arange(len(card)), card
        capacity = self._largest if self._cards_alike else self._capacity[rows.build, card]
        opened = free[best] == capacity
        if cards > 1:
            opened = np.minimum(opened + (cards - 1), rows.amounts[EMPTY_CARDS])
        return shape.shares or need[best], opened, added[best]

    def _stranded(self, amounts: Floats) -> Floats:
        """Free GPU, times the weighted share of demand that could not use it."""
        cores_and_memory, empty_cards, gpu = amounts[:2], amounts[2], amounts[3]
        per_gpu = cores_and_memory / np.maximum(gpu, 1e-9)
        share = np.interp(per_gpu[0], *self._cores)
        share += np.interp(per_gpu[1], *self._memory)
        cores_step = self._gang_millicores.searchsorted(cores_and_memory[0], "right")
        share += self._gangs[empty_cards.astype(np.intp), cores_step]
        stranded: Floats = share * gpu
        return stranded


@lru_cache(maxsize=4096)
def _drawn(shape: Shape) -> Floats:
    """[amount, before or after, 1]: what a shard takes of a pool, whichever pool that is."""
    drawn = shape.millicores, shape.memory_bytes, shape.whole, 0
    return np.array([[[0], [amount]] for amount in drawn], np.float64)
