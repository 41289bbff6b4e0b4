"""The bounds of `power_cap`: the least that a shard adds, and how many the caps have room for."""

from typing import NamedTuple

import numpy as np

from wattshed_services.allocator.engine.constraints.base import Candidates, Context, scaled_down
from wattshed_services.allocator.engine.constraints.cards import spendable
from wattshed_services.allocator.engine.constraints.needs import OUT_OF_REACH, Needs
from wattshed_services.allocator.engine.index.pools import Rows
from wattshed_services.allocator.engine.model.arrays import Floats, Ints

_ROUNDING = 1e-6
_VAST = 1e30


class _Waking(NamedTuple):
    """By pool: a shard takes `need` shares. `awake` are free, and each `gain` more cost `wake`."""

    need: Floats
    awake: Floats
    gain: Floats
    wake: Floats


def least_power_units(needs: Needs, rows: Rows, free: Ints, need: Ints) -> Ints:
    """By row, for pools that have the cards. `free` and `need` are from `Needs.usable`."""
    shape, own = needs.shape, needs.own_units.take(rows.build)
    if not needs.wakes_boards:
        return own
    wake = np.where(
        free == 0 if needs.may_split else free < need, OUT_OF_REACH << 10, needs.wake(rows)
    )
    # Slices may all be cut from one card, which wakes once.
    if not needs.may_split and (shape.whole <= 1 or shape.mig):
        return np.asarray(own + wake.min(axis=1))
    wake.sort()
    if (shared := needs.hardware.shares_boards) is not None:
        # One board may serve the whole shard, so only the cheapest is sure to wake.
        wake[shared.take(rows.build), 1:] = 0
    if needs.may_split:
        cards = -(-shape.shares // free.max(axis=1))
        return np.asarray(own + wake.cumsum(axis=1)[np.arange(len(own)), cards - 1])
    return np.asarray(own + wake[:, : shape.whole].sum(axis=1))


def affordable(context: Context, room: Candidates) -> Floats:
    """The shards of each pool, scaled down to what the caps above it pay for."""
    each, waking = _appetite(room)
    circuits, shards = context.index.power.circuits, room.shards
    on = circuits.of.take(context.index.arrays.node[room.pools])
    rooms = circuits.room(context.transaction.headroom).take(on, axis=1).astype(float)
    for headroom, nest in zip(rooms, circuits.nests, strict=True):
        groups = nest.take(on)
        shards = scaled_down(shards, groups, _paid_for(each, waking, headroom, groups))
    return shards


def _appetite(room: Candidates) -> tuple[Floats, _Waking | None]:
    """By pool: the least that each shard draws, and where shards share cards, what those add."""
    needs, rows, shape = room.needs, room.rows, room.needs.shape
    least = room.power_units.astype(float)
    if room.most == 1 or not needs.wakes_boards:
        return least, None
    own = needs.own_units.take(rows.build).astype(float)
    # A later shard on a slice, partition or die may find its board awake.
    shares_boards = needs.hardware.shares_boards
    shared = None if shares_boards is None else shares_boards.take(rows.build)
    if shape.whole and not shape.mig:
        return least if shared is None else np.where(shared, own, least), None
    if shape.mig or (shared is not None and shared.any()):
        return own, None
    free, need = spendable(needs, rows)
    wake = needs.wake(rows)
    asleep = (wake > 0) & (free > 0)
    return own, _Waking(
        need.min(axis=1).astype(float),
        (free * ~asleep).sum(axis=1).astype(float),
        np.maximum((free * asleep).max(axis=1), 1).astype(float),
        np.where(asleep, wake, _VAST).min(axis=1),
    )


def _paid_for(each: Floats, waking: _Waking | None, room: Floats, groups: Ints) -> Floats:
    """By group: the most shards that its room pays for, at the group's most favourable figures."""
    size = groups.max() + 1

    def least(values: Floats) -> Floats:
        found = np.full(size, _VAST)
        np.minimum.at(found, groups, values)
        return found

    # Half a unit buys no more of what costs anything, and any number of what costs nothing.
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
