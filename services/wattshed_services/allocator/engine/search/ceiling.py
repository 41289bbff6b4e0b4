"""An upper bound on how many shards some pools can take.

Backtracking needs exponential time to find that 61 like shards do not fit where 60 do. This bound
says so at once, and lets the search answer "no room" rather than `search_limit`.
"""

from typing import NamedTuple

import numpy as np

from wattshed_services.allocator.engine.arrays import Floats, Ints
from wattshed_services.allocator.engine.hall.current import Hall
from wattshed_services.allocator.engine.search.survey import Survey

_ROUNDING = 1e-6
_VAST = 1e30


class _Waking(NamedTuple):
    """By pool: a shard takes `need` shares. `awake` are free, and each `gain` more cost `wake`."""

    need: Floats
    awake: Floats
    gain: Floats
    wake: Floats


def ceiling(hall: Hall, survey: Survey, headroom: Ints, pools: Ints, replicas: int) -> int:
    """For open `pools`, each taking at most one shard of each replica.

    With more than one replica there must be no tentative shards.
    """
    if not len(pools):
        return 0
    nodes = hall.grid.node[pools]
    shards = _slots(hall, survey, pools, replicas) if replicas > 1 else np.ones(len(pools))
    if not hall.grid.one_pool_each:
        shards = _clip(shards, nodes, np.full(nodes.max() + 1, replicas, float))
    if hall.power.caps:
        each, waking = _appetite(hall, survey, pools, replicas)
        circuits = hall.power.circuits
        on = circuits.of.take(nodes)
        for room, nest in zip(
            circuits.room(headroom).take(on, axis=1), circuits.nests, strict=True
        ):
            groups = nest.take(on)
            shards = _clip(shards, groups, _affordable(each, waking, room.astype(float), groups))
    return int(shards.sum() + _ROUNDING)


def _clip(shards: Floats, groups: Ints, most: Floats) -> Floats:
    """Scale each group down to its bound. Groups nest, so only their sums matter further out."""
    total = np.bincount(groups, shards)
    clipped: Floats = shards * np.minimum(1, most / np.maximum(total, _ROUNDING))[groups]
    return clipped


def _slots(hall: Hall, survey: Survey, pools: Ints, replicas: int) -> Floats:
    grid, shape = hall.grid, survey.table.shape
    bounds = [np.full(len(pools), replicas)]
    if shape.millicores:
        bounds.append(grid.millicores[pools] // shape.millicores)
    if shape.memory_bytes:
        bounds.append(grid.memory_bytes[pools] // shape.memory_bytes)
    if shape.wants_cards:
        free, need = _spendable(survey, pools)
        if shape.shares:
            bounds.append(free.sum(axis=1) // shape.shares)
        else:
            bounds.append((free // need).sum(axis=1) // (shape.whole or 1))
    slots: Floats = np.min(bounds, axis=0).astype(float)
    return slots


def _spendable(survey: Survey, pools: Ints) -> tuple[Ints, Ints]:
    """[pool, card]: the free shares less what is left over where a shard keeps to one card."""
    table = survey.table
    free, need = table.usable(pools)
    may_split = (table.shape.shares > table.largest[pools]) | table.shape.allow_fragments
    return np.where(may_split[:, None] & bool(table.shape.shares), free, free - free % need), need


def _appetite(
    hall: Hall, survey: Survey, pools: Ints, replicas: int
) -> tuple[Floats, _Waking | None]:
    """By pool: the least that each shard draws, and where shards share cards, what those add."""
    table, shape = survey.table, survey.table.shape
    least = survey.ticks[pools].astype(float)
    if replicas == 1 or not table.wakes_cards:
        return least, None
    fixed = np.full(len(pools), table.fixed_ticks, float)
    # A later shard on a slice, partition or die may find its board awake.
    shared = hall.grid.shares_boards
    if shape.whole and not shape.mig:
        return least if shared is None else np.where(shared[pools], fixed, least), None
    if shape.mig or (shared is not None and shared[pools].any()):
        return fixed, None
    free, need = _spendable(survey, pools)
    wake = hall.grid.wake[pools]
    asleep = (wake > 0) & (free > 0)
    return fixed, _Waking(
        need.min(axis=1).astype(float),
        (free * ~asleep).sum(axis=1).astype(float),
        np.maximum((free * asleep).max(axis=1), 1).astype(float),
        np.where(asleep, wake, _VAST).min(axis=1),
    )


def _affordable(each: Floats, waking: _Waking | None, room: Floats, groups: Ints) -> Floats:
    """By group: the most shards that its room pays for, at the group's kindest figures."""
    size = groups.max() + 1

    def least(values: Floats) -> Floats:
        found = np.full(size, _VAST)
        np.minimum.at(found, groups, values)
        return found

    # Half a tick buys no more of what costs anything, and any number of what costs nothing.
    room, each = 0.5 - least(-room), np.maximum(least(each), _ROUNDING)
    most: Floats = room / each
    if waking:
        need, gain, wake = least(waking.need), np.abs(least(-waking.gain)), least(waking.wake)
        awake = np.bincount(groups, waking.awake)
        # Waking cards buys shares and spends room: the best count is next to where the two meet.
        meet = np.maximum(room * need - awake * each, 0) // (gain * each + wake * need)
        fewer, more = (
            np.minimum((room - cards * wake) / each, (awake + cards * gain) / need)
            for cards in (meet, meet + 1)
        )
        most = np.maximum(fewer, more)
    return np.floor(np.maximum(most, 0) + _ROUNDING)
