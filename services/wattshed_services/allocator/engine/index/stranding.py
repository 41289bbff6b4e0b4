"""The GPUs that nobody has, by model: those that are free, stranded by power, or closed.

It works on the arrays alone and tries no placement, so it is cheap enough for every scrape.
"""

from typing import NamedTuple

import numpy as np

from wattshed_services.allocator.engine.index.cluster import ClusterIndex
from wattshed_services.allocator.engine.model.arrays import Floats, Mask
from wattshed_services.allocator.engine.model.policy import to_units
from wattshed_services.allocator.engine.model.quotas import UNITS_PER_GPU

_ROUNDING = 1e-6


class Unused(NamedTuple):
    """In GPUs, with shares and slices as parts. `units_each` is the power units of one, at mean."""

    free: float
    stranded: float
    closed: float
    units_each: float


def by_model(index: ClusterIndex, is_open: Mask) -> dict[str, Unused]:
    """Healthy cards only. `is_open` says by node whether it takes work."""
    arrays, hardware = index.arrays, index.arrays.hardware
    models = sorted({kind.model for kind in hardware.kinds})
    model = hardware.by_slot((models.index(kind.model) for kind in hardware.kinds), 0)
    gpus_a_share, units_a_share = _of_one_share(index).take(arrays.build, axis=1)
    unused, units = arrays.free * gpus_a_share, arrays.free * units_a_share
    on_open = is_open.take(arrays.node)[:, None]
    free = offered = unused * on_open
    if index.power.caps:
        asleep = (arrays.wake > 0) & on_open
        woken, is_within = _woken(index, unused * asleep, units * asleep)
        free = offered * np.where(asleep, woken[:, None], is_within[:, None])
    slots = model.take(arrays.build, axis=0).ravel()
    columns = (free, offered - free, unused - offered, units)
    totals = zip(
        *(np.bincount(slots, c.ravel(), len(models)).tolist() for c in columns), strict=True
    )
    return {
        name: Unused._make((*gpus, power_units / (sum(gpus) or 1)))
        for name, (*gpus, power_units) in zip(models, totals, strict=False)
    }


def _of_one_share(index: ClusterIndex) -> Floats:
    """[GPUs or power units, build, slot]. A controlled card counts at its floor."""
    hardware = index.arrays.hardware
    table = np.zeros((2, len(hardware.builds), hardware.width))
    for number, build in enumerate(hardware.builds):
        for slot, (kind, (gpu, units)) in enumerate(zip(build.kinds, build.counts_as, strict=True)):
            if build.ranges and (limits := build.ranges[slot]):
                floor = index.policy.power.floor_watts(limits, None)
                units = units * to_units(floor) // to_units(limits.full)
            table[:, number, slot] = gpu / UNITS_PER_GPU / kind.capacity, units / kind.capacity
    return table


def _woken(index: ClusterIndex, gpus: Floats, units: Floats) -> tuple[Floats, Mask]:
    """By pool: the part of its sleeping cards that could wake, and if its caps are within limits.

    From the innermost caps outwards, each pays for as many whole cards as it can, at their mean
    draw, and its nodes share the shortfall evenly.
    """
    headroom, nodes = index.power.headroom, index.arrays.node
    rows = [(caps.take(nodes), by.take(nodes)) for caps, by in index.power.circuits.by_node()]
    gpus, units = gpus.sum(axis=1), units.sum(axis=1)
    part, is_within = np.ones(len(nodes)), np.ones(len(nodes), bool)
    for caps, _ in rows:
        cards = sum(np.bincount(c, gpus * part, len(headroom)) for c, _ in rows)
        asked = sum(np.bincount(c, units * part / by, len(headroom)) for c, by in rows)
        paid_for = np.floor(headroom.clip(0) / np.maximum(asked, 1) * cards + _ROUNDING)
        carried = np.where(asked <= headroom, 1, paid_for / np.maximum(cards, _ROUNDING))
        carried[0] = 1
        part *= carried.clip(0, 1).take(caps)
        is_within &= headroom.take(caps) >= 0
    return part, is_within
