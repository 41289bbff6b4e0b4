"""On small halls of whole cards, every set of victims and every layout is tried by hand."""

import random
from collections import Counter
from itertools import combinations

from tests.support.engine import Cell, caps, node

CARDS, CARD_WATTS, BASE_WATTS = 4, 700, 1000


class Hall:
    """`tenants` has, by name: its spec, and its cards by node."""

    def __init__(self, rng):
        self.rng = rng
        self.racks = {f"n{i}": f"r{i % 2}" for i in range(rng.randint(3, 5))}
        sizes = Counter(self.racks.values())
        self.allowed = {rack: rng.randint(3, n * CARDS) for rack, n in sizes.items()}
        watts = {
            f"rack_{r}": n * BASE_WATTS + self.allowed[r] * CARD_WATTS for r, n in sizes.items()
        }
        nodes = (node(name, CARDS, rack=rack) for name, rack in self.racks.items())
        self.cell, self.tenants = Cell(*nodes, budgets=caps(**watts)), {}
        self.cell.is_validated = False

    def ask(self, name, most_shards=2, **spec):
        shape = {"gpus": self.rng.randint(1, CARDS), "shards": self.rng.randint(1, most_shards)}
        decision = self.cell.place(name, **shape | spec)
        if decision.accepted:
            shards = decision.replicas[0].shards
            self.tenants[name] = shape | spec, {shard.node: len(shard.gpus) for shard in shards}
        return shape | spec, decision

    def fits(self, spec, without=()):
        busy = sum(
            (Counter(on) for n, (_, on) in self.tenants.items() if n not in without), Counter()
        )
        for nodes in combinations(self.racks, spec["shards"]):
            after, by_rack = busy + Counter(dict.fromkeys(nodes, spec["gpus"])), Counter()
            for name, cards in after.items():
                by_rack[self.racks[name]] += cards
            if max(after.values()) <= CARDS and by_rack <= Counter(self.allowed):
                return True
        return False

    def earliest(self, spec):
        """In seconds from now, by time limits."""
        limits = {name: tenant["time_limit"] for name, (tenant, _) in self.tenants.items()}
        for time in sorted({0, *limits.values()}):
            if self.fits(spec, [name for name, limit in limits.items() if limit <= time]):
                return time
        return None


def test_victims_are_needed_lowest_first_and_never_in_vain():
    seen = Counter()
    for seed in range(250):
        hall = Hall(rng := random.Random(seed))
        for number in range(9):
            hall.ask(f"t{number}", priority=rng.randrange(4), preemptible=rng.random() < 0.8)
        priority = {n: s["priority"] for n, (s, _) in hall.tenants.items() if s["preemptible"]}
        may_go = [name for name, theirs in priority.items() if theirs < 3]
        spec, decision = hall.ask("urgent", 3, priority=3, queue=True)
        if decision.accepted:
            continue
        victims = set(decision.waiting.victims)
        assert bool(victims) == hall.fits(spec, may_go), seed
        seen[min(len(victims), 2)] += 1
        if victims:
            assert victims <= set(may_go), seed
            assert hall.fits(spec, victims), seed
            assert not any(hall.fits(spec, victims - {spared}) for spared in victims), seed
            highest = max(map(priority.get, victims))
            assert not hall.fits(spec, [name for name in may_go if priority[name] < highest]), seed
            for victim in victims:
                hall.cell.stopped(victim)
            assert hall.cell.explain("urgent").accepted, seed
    assert min(seen[0], seen[1], seen[2]) >= 10


def test_a_reservation_is_the_earliest_and_no_backfill_delays_it():
    seen = Counter()
    for seed in range(200):
        hall = Hall(rng := random.Random(seed))
        for number in range(4):
            hall.ask(f"t{number}", time_limit=10 * rng.randint(1, 9))
        spec, decision = hall.ask("first", 3, gpus=rng.randint(2, 4), priority=1, queue=True)
        if decision.accepted:
            continue
        if (start := hall.earliest(spec)) is None:
            assert decision.rejections[0].reason == "never_fits", seed
            continue
        assert decision.waiting.expected_start == hall.cell.time(start), seed
        for number in range(6):
            terms = {"time_limit": 10 * rng.randint(1, 14), "queue": rng.random() < 0.5}
            behind, answer = hall.ask(f"b{number}", gpus=rng.randint(1, 2), **terms)
            assert hall.earliest(spec) == start, seed
            is_short = behind["time_limit"] <= start
            assert answer.accepted or not (is_short and hall.fits(behind)), seed
            seen[is_short, answer.accepted] += answer.accepted or hall.fits(behind)
    assert min(seen[True, True], seen[False, True], seen[False, False]) >= 10
