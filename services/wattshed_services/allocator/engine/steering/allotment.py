"""Divides the watts that caps leave among cards. It is arithmetic on arrays, and knows no hall."""

from typing import NamedTuple

import numpy as np

from wattshed_services.allocator.engine.model.arrays import Floats, Ints, Mask

_BURST = 1.8
_STEADY = 0.2
_LEAST_MARGIN = 1.15
"""A card is slowed by its peaks being cut, and only its mean is known. The part of that mean which
is above idle comes in bursts, so it wants `_BURST` x its draw less `_STEADY` x its full limit."""
_SECOND_HELPING = 1.25
_BAND = 0.02
"""A limit that is within this part of the full limit of its share is left as it is."""
_MOST_TIERS = 32
_PASSES = 4
_HALVINGS = 11
_ROUNDING = 1e-6


class Cards(NamedTuple):
    """By card, in watts. Those of one `group` get the same part of their `full` limits.

    `use` is its recent draw, and `told` its present limit; either is NaN if there is none.
    """

    low: Floats
    high: Floats
    full: Floats
    use: Floats
    told: Floats
    priority: Ints
    group: Ints


class Wiring(NamedTuple):
    """A row for each card and each cap above it, with the `part` of the card that counts there."""

    card: Ints
    cap: Ints
    part: Floats

    def of(self, cards: Mask) -> "Wiring":
        rows = cards[self.card].nonzero()[0]
        return Wiring(self.card[rows], self.cap[rows], self.part[rows])

    def load(self, watts: Floats, caps: int) -> Floats:
        """By cap, of so many watts by card."""
        return np.bincount(self.cap, watts[self.card] * self.part, caps).astype(float)


class Allotment(NamedTuple):
    """By card: its limit, and the cap that has the least left of those above its group."""

    limits: Floats
    tightest: Ints


def allot(cards: Cards, wiring: Wiring, room: Floats) -> Allotment:
    """`room` is by cap: what its cards may have above their `low` limits together.

    Higher priorities first get what they would use, the lowest limit first. What is left then goes
    to all, so that no card is held back for nothing.
    """
    room = np.maximum(room, 0)
    wanted = np.maximum(_BURST * cards.use - _STEADY * cards.full, _LEAST_MARGIN * cards.use)
    wanted = _most_in_group(cards, np.where(np.isnan(wanted), 1, wanted / cards.full)) * cards.full
    ranks = np.unique(-cards.priority, return_inverse=True)[1]
    tiers = ranks * _MOST_TIERS // max(ranks.max(initial=0) + 1, _MOST_TIERS)
    helpings = [np.where(tiers == tier, wanted, 0) for tier in np.unique(tiers)]
    limits, left = cards.low, room
    for ceiling in (*helpings, _SECOND_HELPING * wanted, cards.high):
        limits = _fill(cards, wiring, limits, np.minimum(np.ceil(ceiling), cards.high), left)
        left = room - wiring.load(limits - cards.low, len(room))
    return Allotment(_steadied(cards, wiring, limits, room), _tightest(cards, wiring, left))


def _fill(cards: Cards, wiring: Wiring, limits: Floats, ceiling: Floats, room: Floats) -> Floats:
    """Raise the lowest limits first. What one cap keeps from a group, a later pass gives others."""
    is_open = ceiling > limits
    for _ in range(_PASSES):
        if not is_open.any():
            break
        wires = wiring.of(is_open)
        levels = _levels(cards, wires, limits, ceiling, room)[wires.cap]
        reached = np.ones(len(limits))
        np.minimum.at(reached, cards.group[wires.card], levels)
        raised = _at_level(reached[cards.group], cards.full, limits, ceiling)
        raised = np.where(is_open, raised, limits)
        room, limits = room - wires.load(raised - limits, len(room)), raised
        is_open &= limits < ceiling
        held_elsewhere = is_open[wires.card] & (reached[cards.group[wires.card]] < levels)
        has_more = np.bincount(wires.cap, held_elsewhere, len(room)) > 0
        is_open &= ~_in_group_with(cards, wires.card[(levels < 1) & ~has_more[wires.cap]])
    return limits


def _levels(cards: Cards, wires: Wiring, limits: Floats, ceiling: Floats, room: Floats) -> Floats:
    """By cap: the part of their full limits that it could raise all its open cards to."""
    levels = np.ones(len(room))
    is_short = wires.load(ceiling - limits, len(room)) > room + _ROUNDING
    if not len(rows := is_short[wires.cap].nonzero()[0]):
        return levels
    card, cap, part = wires.card[rows], wires.cap[rows], wires.part[rows]
    full, start, top = cards.full[card], limits[card], ceiling[card]
    levels[is_short], step = 0, 0.5
    for _ in range(_HALVINGS):
        added = _at_level(levels[cap] + step, full, start, top) - start
        levels += step * (
            is_short & (np.bincount(cap, added * part, len(room)) <= room + _ROUNDING)
        )
        step /= 2
    return levels


def _at_level(level: Floats, full: Floats, low: Floats, high: Floats) -> Floats:
    return np.maximum(np.minimum(np.where(level < 1, np.floor(level * full), high), high), low)


def _steadied(cards: Cards, wiring: Wiring, limits: Floats, room: Floats) -> Floats:
    """Small changes are left out, but for cuts that a cap needs."""
    told = cards.told
    is_near = (
        (abs(limits - told) <= _BAND * cards.full) & (cards.low <= told) & (told <= cards.high)
    )
    is_near &= (limits < cards.high) | (told == limits)
    told = np.where(is_near, told, limits)
    is_near &= _spread_in_group(cards, told) <= _spread_in_group(cards, limits)
    steady = np.where(_in_group_with(cards, (~is_near).nonzero()[0]), limits, told)
    is_over = wiring.load(steady - cards.low, len(room)) > room + _ROUNDING
    must_fall = wiring.card[is_over[wiring.cap] & (steady > limits)[wiring.card]]
    return np.where(_in_group_with(cards, must_fall), np.minimum(limits, steady), steady)


def _tightest(cards: Cards, wiring: Wiring, left: Floats) -> Ints:
    by_group = np.zeros(len(cards.low), np.int64)
    loosest_first = np.argsort(-left[wiring.cap], kind="stable")
    by_group[cards.group[wiring.card[loosest_first]]] = wiring.cap[loosest_first]
    return by_group[cards.group]


def _most_in_group(cards: Cards, values: Floats) -> Floats:
    most = np.full(len(values), -np.inf)
    np.maximum.at(most, cards.group, values)
    return most[cards.group]


def _spread_in_group(cards: Cards, values: Floats) -> Floats:
    return _most_in_group(cards, values) + _most_in_group(cards, -values)


def _in_group_with(cards: Cards, some: Ints) -> Mask:
    marked = np.zeros(len(cards.group), bool)
    marked[cards.group[some]] = True
    return marked[cards.group]
