"""A month of work, and a recount of its usage from the ledger and the readings alone."""

import random
from collections import Counter, defaultdict

import pytest

from tests.support.audit import WATT
from tests.support.engine import START, node
from tests.support.history import DAY, HOUR
from wattshed_services.history.database import open_database
from wattshed_services.history.index import Index

INTERVAL = 3_600
JOULES_IN_A_KWH = 3.6e6
CARD_WATTS, OTHER_WATTS = 700, 300
RACKS = {"by-node": ("n0", "n1"), "by-rack": ("n2", "n3"), "unmetered": ("n4",)}


class Recount:
    """`totals` are by day, team, rack and amount."""

    def __init__(self, cell):
        self._cell = cell
        self._planned = defaultdict(Counter)
        self.totals = Counter()

    def pass_time(self, seconds):
        audit = self._cell.audit
        for rack, names in RACKS.items():
            for name in names:
                tenants = defaultdict(Counter)
                for team, shard in self._shards_on(name):
                    gpus = sum(shares for _, shares in shard.cards) / 1000
                    self._add(team, rack, "gpu_hours", gpus * seconds / HOUR)
                    watts = audit.draw(name, [shard]) / WATT
                    for card, shares in shard.cards if shard.declared_milliwatts is None else ():
                        tenants[card][team] += shares
                        watts -= CARD_WATTS
                    self._planned[name][team] += watts * seconds
                for shares in tenants.values():
                    for team, own in shares.items():
                        self._planned[name][team] += CARD_WATTS * own / shares.total() * seconds
                self._planned[name]["(idle)"] += audit.base(name) / WATT * seconds
        self._planned["other"]["(other)"] += OTHER_WATTS * seconds
        self._cell.now += seconds

    def end_interval(self, read_joules):
        """`read_joules` is by domain, and lacks those whose meters were silent."""
        behind_the_rack = sum(self._planned[one].total() for one in (*RACKS["by-rack"], "other"))
        for load, planned in self._planned.items():
            rack = next((rack for rack, names in RACKS.items() if load in names), "by-rack")
            joules = read_joules.get(f"node:{load}")
            if whole := read_joules.get(f"rack:{rack}"):
                joules = whole * planned.total() / behind_the_rack
            for team, part in _divided(planned, joules).items():
                amount = "measured_kwh" if joules else "planned_kwh"
                self._add(team, rack, amount, part / JOULES_IN_A_KWH, ago=1)
        self._planned.clear()

    def by(self, key, days):
        sums = defaultdict(Counter)
        for (day, team, rack, amount), value in self.totals.items():
            if day in days:
                sums[team if key == "team" else f"rack:{rack}"][amount] += value
        return sums

    def _shards_on(self, name):
        audit = self._cell.audit
        for workload, replicas in audit.replicas.items():
            shards = (shard for one in replicas.values() for shard in one.allocations)
            yield from ((audit.rules[workload].team, s) for s in shards if s.node == name)

    def _add(self, team, rack, amount, value, ago=0):
        self.totals[(self._cell.now - ago - START) // DAY, team, rack, amount] += value


def _divided(planned, joules):
    """Idle draw comes first, and what is above it goes to the teams by their plans."""
    if joules is None:
        return planned
    if len(planned) == 1:
        return dict.fromkeys(planned, joules)
    idle = min(joules, planned["(idle)"])
    scale = (joules - idle) / (planned.total() - planned["(idle)"])
    return {team: part * scale for team, part in planned.items()} | {"(idle)": idle}


def change_something(cell, rng):
    name = f"w{rng.randrange(14)}"
    if name not in cell.audit.uids:
        shape = {"gpus": rng.choice([0, 0.25, 0.5, 1, 2, 4]), "shards": rng.choice([1, 1, 2])}
        watts = rng.choice([None, None, 400])
        cell.place(name, team=rng.choice("abc"), cpus=2, watts=watts, **shape)
    elif rng.random() < 0.3:
        cell.scale(rng.randint(1, 3), name)
        cell.stopped(name)
    else:
        cell.release(name)


def live_a_month(cell, rng):
    recount = Recount(cell)
    for _ in range(30 * DAY // INTERVAL):
        read = {"node:n0": rng.uniform(600, 6_000), "node:n1": rng.uniform(600, 6_000)}
        read["rack:by-rack"] = rng.uniform(1_500, 12_000)
        read = {domain: round(watts) for domain, watts in read.items() if rng.random() < 0.9}
        for domain, watts in read.items():
            cell.read(domain, watts)
        recount.pass_time(early := rng.randrange(1, INTERVAL))
        if rng.random() < 0.8:
            change_something(cell, rng)
        recount.pass_time(INTERVAL - early)
        recount.end_interval({domain: watts * INTERVAL for domain, watts in read.items()})
        cell.wait(0)
        if rng.random() < 0.01:
            cell.fail_over(from_snapshot=True)
            cell.wait(0)
        if rng.random() < 0.1:
            cell.ship()
    return recount


def assert_agrees(cell, recount, key, days):
    period = {"since": START + days.start * DAY, "until": START + days.stop * DAY}
    rows, expected = cell.usage(by=key, **period).rows, recount.by(key, days)
    assert {getattr(row, key) for row in rows} == expected.keys()
    for row in rows:
        for amount in ("gpu_hours", "measured_kwh", "planned_kwh"):
            wanted = pytest.approx(expected[getattr(row, key)][amount], rel=1e-5, abs=1e-3)
            assert getattr(row, amount) == wanted, f"{amount} of {row}"


def test_usage_agrees_with_a_recount_and_an_index_that_is_rebuilt_agrees_too(recording):
    hosts = [node(name, rack=rack) for rack, names in RACKS.items() for name in names]
    budget = {"rack:by-rack": {"cap_watts": 40_000, "other_watts": OTHER_WATTS}}
    # A reading lasts for just its interval.
    cell = recording(*hosts, budgets=budget, cpu_core_watts=5, measured_fresh=INTERVAL)
    cell.is_validated = False

    recount = live_a_month(cell, random.Random(1))

    for key in ("team", "domain"):
        for days in (range(30), range(7, 14), range(29, 30)):
            assert_agrees(cell, recount, key, days)
    keys = ("team", "user", "workload", "domain")
    totals = [sum(row.kwh for row in cell.usage(by=key).rows) for key in keys]
    assert totals == pytest.approx([totals[0]] * len(keys))
    assert recount.by("team", range(30))["a"]["measured_kwh"] > 100

    cell.index.database.close()
    cell.index = Index(open_database(None))
    for lane, messages in cell.messages.items():
        cell.index.take(lane, enumerate(messages, 1))
    assert_agrees(cell, recount, "team", range(30))
