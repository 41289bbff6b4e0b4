"""The division of watts, on random wirings."""

import numpy as np

from wattshed_services.allocator.engine.steering.allotment import Cards, Wiring, allot


def some_hall(rng):
    group = np.sort(rng.integers(0, 12, 24))
    low, full = np.full(24, 100.0), np.full(24, 300.0)
    use = np.where(rng.random(24) < 0.1, np.nan, rng.uniform(50, 300, 24))
    cards = Cards(low, full, full, use, np.full(24, np.nan), rng.integers(0, 3, 12)[group], group)
    caps = [np.zeros(24, int), 1 + np.arange(24) // 6, rng.integers(5, 8, 24)]
    parts = np.concatenate([np.ones(48), rng.choice([0.5, 1], 24)])
    wiring = Wiring(np.tile(np.arange(24), 3), np.concatenate(caps), parts)
    return cards, wiring, wiring.load(full - low, 8) * rng.uniform(-0.1, 1.2, 8)


def test_every_cap_holds_groups_are_even_little_is_wasted_and_a_second_round_changes_nothing():
    for seed in range(300):
        cards, wiring, room = some_hall(np.random.default_rng(seed))
        limits, tightest = allot(cards, wiring, room)
        left = np.maximum(room, 0) - wiring.load(limits - cards.low, 8)
        assert (left > -1e-5).all(), seed
        assert ((cards.low <= limits) & (limits <= cards.high)).all(), seed
        assert all(np.ptp(limits[cards.group == group]) == 0 for group in set(cards.group)), seed
        assert (left[tightest[limits < cards.high]] < 24).all(), seed
        assert (allot(cards._replace(told=limits), wiring, room).limits == limits).all(), seed


def test_limits_that_are_near_their_share_stay_unless_a_cap_needs_them_lower():
    for seed in range(300):
        cards, wiring, room = some_hall(np.random.default_rng(seed))
        told = cards._replace(told=allot(cards, wiring, room).limits)
        less = np.maximum(room - 10, 0)
        assert (wiring.load(allot(told, wiring, less).limits - cards.low, 8) < less + 1e-5).all()
