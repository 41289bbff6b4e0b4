"""The terms of the score that are learned, each as a table. Amounts are in thousandths."""

from collections.abc import Collection, Mapping

import numpy as np

from wattshed.units import MILLI
from wattshed_services.allocator.engine.index.hardware import Hardware
from wattshed_services.allocator.engine.model.arrays import Floats
from wattshed_services.allocator.engine.model.records import Resources
from wattshed_services.allocator.engine.model.shapes import shape_of
from wattshed_services.allocator.engine.scheduler.packing.history import Mix

_GIVING_UP = 0.012
"""The odds that a gap is never filled, beside the share of demand that would fit in it."""
_MOST_GAPS = 10_000
"""Past ten shares a card, gaps are counted in coarser steps."""
_ANY_CARD = shape_of(Resources(gpus=1))


def gap_waste(mix: Mix, capacities: Collection[int]) -> Floats:
    """By a card's free shares: how many are expected to be left once nothing more fits.

    A gap is either given up, or narrowed by the next size that fits. An empty card wastes nothing.
    """
    step = -(-max(capacities) // _MOST_GAPS)
    gaps = np.arange(max(capacities) // step + 1)
    seen = sorted(mix.sizes)
    sizes = -(-np.array(seen, np.int64) // step)
    often = np.array([mix.sizes[size] / mix.cards for size in seen])
    odds = (_GIVING_UP + np.append(0, often.cumsum())).tolist()
    waste = np.zeros(len(gaps))
    for gap, n in enumerate(sizes.searchsorted(gaps, "right").tolist()):
        waste[gap] = (_GIVING_UP * gap + often[:n].dot(waste[gap - sizes[:n]])) / odds[n]
    by_share = step * waste.repeat(step)
    by_share[list(capacities)] = 0
    return by_share


def shortfall(
    asked_per_gpu: Mapping[int, float], gpu: float, short_below: float, weight: float
) -> tuple[Floats, Floats]:
    """A curve from the cores or memory that a pool has for each free share, to the part of its
    free GPU that would be left when they ran out, averaged over what was asked."""
    asked = sorted(amount for amount in asked_per_gpu if amount)
    often = np.array([asked_per_gpu[amount] / gpu for amount in asked])
    has = np.array([0, *asked]) * (short_below / MILLI)
    left = np.maximum(1 - has[:, None] / has[1:], 0)
    return has, weight * (left * often).sum(axis=1)


def gangs_shut_out(mix: Mix, hardware: Hardware) -> tuple[Floats, Floats]:
    """Steps of millicores, and by [empty cards, steps reached]: the share of all GPU demand that
    is for several cards and does not fit. A gang counts for more, the fewer pools have its cores.
    """
    has_cards = np.count_nonzero(hardware.kind, axis=1)
    steps = sorted({millicores for _, millicores in mix.gangs})
    shut_out = np.zeros((hardware.width + 1, len(steps) + 1))
    for (cards, millicores), gpu in mix.gangs.items():
        wide_enough = hardware.pools * has_cards * (has_cards >= cards)
        if hosts := wide_enough[hardware.millicores >= millicores].sum():
            share = gpu / mix.gpu * wide_enough.sum() / hosts
            shut_out[:cards] += share
            shut_out[cards:, : steps.index(millicores) + 1] += share
    return np.array(steps, np.float64), shut_out


def model_prices(mix: Mix, hardware: Hardware) -> Floats:
    """By kind of card: the share of demand that is restricted to it, over its share of supply."""
    pools = hardware.pools.repeat(hardware.width)
    cards = np.bincount(hardware.kind.ravel(), pools, len(hardware.kinds) + 1)[1:]
    supply = cards * np.array([kind.capacity for kind in hardware.kinds])
    prices = np.zeros(len(hardware.kinds))
    for (models, mig, card_bytes), gpu in mix.restrictions.items():
        shape = _ANY_CARD._replace(models=models, mig=mig or None, card_bytes=card_bytes)
        eligible = [shape.accepts(kind) for kind in hardware.kinds]
        if any(eligible):
            prices[eligible] += (gpu / mix.gpu) / (supply[eligible].sum() / supply.sum())
    return prices
