"""Capacity reports on small random halls, against plain enumeration and against placing."""

import itertools
import math
import os
import random
from fractions import Fraction

import pytest

from tests.support.capacity import capacity
from tests.support.engine import Cell, node

SEEDS = int(os.environ.get("WATTSHED_TEST_CAPACITY_SEEDS", "30"))
BASE = 100


class Hall:
    """Up to five unlike nodes, under racks, a row and PDUs that cut across the racks."""

    def __init__(self, seed):
        self.random = pick = random.Random(seed)
        self.margin = pick.choice([0, 0.1, 0.25])
        self.nodes = [
            {
                "name": f"n{i}",
                "cards": pick.randint(1, 4),
                "watts": pick.choice([200, 300, 700]),
                "rack": f"r{pick.randrange(3)}",
                "pdus": pick.sample("abc", pick.choice([0, 1, 2, 2, 3])),
            }
            for i in range(pick.randint(2, 5))
        ]
        self.caps = {}
        for domain in sorted({domain for one in self.nodes for domain in self.shares(one)}):
            most = self.draw(domain, [one["cards"] for one in self.nodes])
            if pick.random() < 0.6:
                self.caps[domain] = round(most * pick.uniform(0.35, 1.2))

    @staticmethod
    def shares(one):
        feeds = {f"pdu:{pdu}": Fraction(1, max(len(one["pdus"]) - 1, 1)) for pdu in one["pdus"]}
        return {"row:w": 1, f"rack:{one['rack']}": 1} | feeds

    def draw(self, domain, cards):
        return sum(
            self.shares(one).get(domain, 0) * (BASE + busy * one["watts"])
            for one, busy in zip(self.nodes, cards, strict=True)
        )

    def facility(self, raised=(), control=False, **more):
        caps = {name: watts + dict(raised).get(name, 0) for name, watts in self.caps.items()}
        budgets = {name: {"cap_watts": watts, "control": control} for name, watts in caps.items()}
        return {"margin": self.margin, "node_watts": BASE, "budgets": budgets} | more

    def cell(self, traits=(), **facility):
        def inventory(one):
            gpus = {"count": one["cards"], "model": "X", "limit_watts": one["watts"]} | dict(traits)
            feeds = {"pdu": ",".join(one["pdus"])} if one["pdus"] else {}
            return node(one["name"], gpus, row="w", rack=one["rack"], **feeds)

        cell = Cell(*map(inventory, self.nodes), **self.facility(**facility))
        cell.is_validated = False
        return cell

    def ways(self, gpus, shards):
        """Each way to put replicas on the nodes: how many, and the whole watts that caps lack."""
        for counts in itertools.product(*(range(one["cards"] // gpus + 1) for one in self.nodes)):
            replicas, odd = divmod(sum(counts), shards)
            if odd or max(counts) > replicas:
                continue
            used = {d for o, n in zip(self.nodes, counts, strict=True) if n for d in self.shares(o)}
            drawn = {d: self.draw(d, [n * gpus for n in counts]) for d in used & self.caps.keys()}
            kept = 1 - Fraction(str(self.margin))
            lack = {d: math.ceil(watts / kept) - self.caps[d] for d, watts in drawn.items()}
            yield replicas, {domain: watts for domain, watts in lack.items() if watts > 0}


def most_with(ways, raised):
    return max(n for n, lack in ways if all(w <= raised.get(d, 0) for d, w in lack.items()))


@pytest.mark.parametrize("seed", range(SEEDS))
def test_whole_cards_and_gangs_agree_with_enumeration(seed):
    hall = Hall(seed)
    cell = hall.cell()
    for gpus, shards in ((1, 1), (2, 1), (1, 2)):
        report, ways = capacity(cell, gpus=gpus, shards=shards), list(hall.ways(gpus, shards))
        fits = most_with(ways, {})
        assert report.fits <= fits <= report.at_most
        assert report.exact or report.bounds
        if not report.exact:
            continue
        least = {}
        for lack in (lack for replicas, lack in ways if replicas > fits and len(lack) == 1):
            ((domain, watts),) = lack.items()
            least[domain] = min(watts, least.get(domain, watts))
        best = {d: (watts, most_with(ways, {d: watts}) - fits) for d, watts in least.items()}
        assert report.bounds or {g.domain: (g.watts, g.more) for g in report.gains} == best
        assert [gain.watts for gain in report.gains] == sorted(g.watts for g in report.gains)
        for gain in report.gains:
            assert most_with(ways, {gain.domain: gain.watts}) >= fits + gain.more > fits
            assert not gain.exact or (gain.watts, gain.more) == best[gain.domain]
        for joint in report.joint_gains:
            raised = {one.domain: one.watts for one in joint.raises}
            assert most_with(ways, raised) >= fits + joint.more > fits
            alone = {most_with(ways, {domain: watts}) for domain, watts in raised.items()}
            assert report.bounds or alone == {fits}
        uncapped = max(replicas for replicas, _ in ways)
        assert report.stranded.replicas == uncapped - fits or shards > 1
        assert report.gains or report.joint_gains or not report.stranded.replicas


SPECS = [
    {"gpus": 1, "cpus": 24},
    {"gpus": 0.5},
    {"gpus": 0.5, "watts": 130},
    {"gpus": 1.5},
    {"gpus": 1, "spread": "strict"},
    {"gpus": 1, "team": "red"},
    {"gpus": 1, "min_gpu_watts": 180},
    {"gpus": 1, "shards": 2, "keep_within": "rack"},
    {"gpus": 1, "shards": 3, "shards_per_node": 2},
    {"groups": [{"name": "head", "cpus": 40, "watts": 50}, {"name": "rest", "gpus": 1}]},
]


@pytest.mark.parametrize("seed", range(SEEDS))
def test_placing_agrees_with_the_report_in_a_busy_hall(seed):
    hall = Hall(seed)
    pick, spec = hall.random, SPECS[seed % len(SPECS)]
    teams = {"red": {"limit": {"gpus": pick.randint(2, 6), "watts": pick.randint(500, 3000)}}}
    policy = {"control": pick.random() < 0.4, "teams": teams, "cpu_core_watts": 2, "settle": 0}
    cell = hall.cell({"limit_range_watts": [100, 700]} if policy["control"] else {}, **policy)
    for name in range(pick.randrange(3)):
        cell.place(f"w{name}", gpus=pick.choice([0.25, 1]), team="red")
    cell.read(f"rack:{hall.nodes[0]['rack']}", pick.randint(100, 900))
    stored = len(cell.ledger)
    report = capacity(cell, **spec)
    assert len(cell.ledger) == stored
    cell.engine.state.validate(cell.now)

    def places(replicas, **raised):
        cell.apply(**hall.facility(raised, **policy))
        return not replicas or cell.fits(replicas=replicas, **spec)

    fits = report.fits
    assert places(fits)
    assert not places(fits + 1)
    for gain in report.gains:
        assert places(fits + gain.more, **{gain.domain: gain.watts})
        if gain.exact:
            assert not places(fits + gain.more + 1, **{gain.domain: gain.watts})
            assert not places(fits + 1, **{gain.domain: gain.watts - 1})
        supposed = {"caps": {gain.domain: gain.cap_watts + gain.watts}}
        assert capacity(cell, supposed, **spec).fits >= fits + gain.more
    for joint in report.joint_gains:
        assert places(fits + joint.more, **{one.domain: one.watts for one in joint.raises})
    for domain in hall.caps.keys() - {gain.domain for gain in report.gains}:
        assert report.bounds or not places(fits + 1, **{domain: 100_000})
