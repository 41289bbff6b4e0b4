"""Whole workloads under caps, against an oracle that tries every layout of every replica."""

import random
from collections import Counter
from itertools import combinations, combinations_with_replacement, product

import pytest

from tests.support.engine import Cell, cards, node
from wattshed import Workload
from wattshed.units import parse_milli
from wattshed_services.allocator.engine.model.records import Allocation


def some_cell(rng):
    nodes = []
    for i in range(rng.randint(2, 5)):
        rack = rng.randrange(3)
        model, limit = rng.choice([("A", 300), ("A", 300), ("A", 400), ("B", 700)])
        deck = [
            {"model": model, "limit_watts": limit, "used": rng.choice([0, 0, 0, 0.5])}
            for _ in range(rng.randint(1, 2))
        ]
        where = {"rack": f"r{rack}", "row": f"w{rack // 2}"} if rng.random() < 0.9 else {}
        feeds = ",".join(rng.sample("pqst", rng.choice([0, 1, 2, 2, 3, 4])))
        nodes.append(node(f"n{i}", cards(*deck), cpus=rng.choice([4, 8]), pdu=feeds, **where))
    settings = {
        "node_watts": 100,
        "cpu_core_watts": rng.choice([0, 10]),
        "margin": rng.choice([0, 0.1]),
    }
    cell = Cell(*nodes, **settings)
    names = sorted({domain for n in nodes for domain in cell.audit.domains(n.node)})
    budgets = {
        name: {"cap_watts": 1, "other_watts": 0 if "node" in name else rng.choice([0, 50])}
        for name in names
        if rng.random() < (0.1 if "node" in name else 0.5)
    }
    cell.apply(**settings, budgets=budgets)
    for name, idle in cell.audit.counted().items():
        budgets[name]["cap_watts"] = round(
            (idle + rng.randrange(0, 2200, 100)) / (1 - settings["margin"])
        )
    cell.apply(**settings, budgets=budgets)
    for name in names:
        if name.startswith(("node", "rack")) and rng.random() < 0.15:
            cell.read(name, rng.randrange(0, 1200, 50))
    return cell


def some_spec(rng):
    return {
        "replicas": rng.choice([1, 1, 2, 3]),
        "shards": rng.choice([1, 1, 2, 2, 3]),
        "gpus": rng.choice([0.5, 0.5, 1, 1, 2, 0.3]),
        "cpus": rng.choice([0, 1, 3]),
        "watts": rng.choice([None, None, 300]),
        "spread": rng.choice(["prefer", "prefer", "none", "strict"]),
        "keep_within": rng.choice([None, None, None, "rack", "row", "pdu"]),
        "mix_models": rng.random() < 0.3,
    }


def layouts(audit, spec):
    """Every way to lay out one replica, were it alone on empty cards."""
    count, shares = (int(spec.gpus), 1000) if spec.gpus >= 1 else (1, parse_milli(spec.gpus))
    own = parse_milli(spec.cpus), 0, spec.watts and 1000 * spec.watts
    for names in combinations(audit.inventories, spec.shards):
        decks = [audit.inventories[name].cards for name in names]
        common = set.intersection(*(set(audit.domains(name)) for name in names))
        if spec.keep_within and not any(d.startswith(spec.keep_within + ":") for d in common):
            continue
        if spec.mix_models or len({deck[0].model for deck in decks}) == 1:
            for chosen in product(*(combinations(deck, count) for deck in decks)):
                yield [
                    Allocation(0, name, name, tuple((card.id, shares) for card in some), *own)
                    for name, some in zip(names, chosen, strict=True)
                ]


def valid(audit, spec, replicas):
    shards = audit.shards() + [grant for layout in replicas for grant in layout]
    taken = Counter()
    for grant in shards:
        taken[grant.node] += grant.millicores / 1000
        taken.update({(grant.node, card): shares for card, shares in grant.cards})
    for name, inventory in audit.inventories.items():
        if taken[name] > inventory.agents[0].cpus or any(
            taken[name, card.id] + 1000 * card.used > 1000 for card in inventory.cards
        ):
            return False
    racks = [
        {audit.inventories[g.node].labels.get("rack", g.node) for g in one} for one in replicas
    ]
    if spec.spread == "strict" and sum(map(len, racks)) > len(set().union(*racks)):
        return False
    return not audit.over_limit({grant.node for layout in replicas for grant in layout}, shards)


def feasible(audit, spec):
    alone = [layout for layout in layouts(audit, spec) if valid(audit, spec, [layout])]
    together = combinations_with_replacement(alone, spec.replicas)
    return any(valid(audit, spec, replicas) for replicas in together)


@pytest.mark.parametrize("hundred", range(4))
def test_what_fits_is_placed_within_every_limit_and_nothing_else_is(hundred):
    outcomes = Counter()
    for seed in range(100 * hundred, 100 * hundred + 100):
        rng = random.Random(seed)
        cell = some_cell(rng)
        for name in "wxyz":
            spec = some_spec(rng)
            fits = feasible(cell.audit, Workload(name, **spec))
            decision = cell.place(name, **spec)
            reasons = {rejection.reason for rejection in decision.rejections}
            assert decision.accepted == fits, (seed, spec, decision)
            outcomes.update([fits, *(() if fits else reasons)])
            if fits:
                booked = cell.audit.replicas.pop(name)
                placed = [replica.allocations for replica in booked.values()]
                ways = [
                    {(g.node, g.cards) for g in way}
                    for way in layouts(cell.audit, Workload(name, **spec))
                ]
                assert all({(g.node, g.cards) for g in one} in ways for one in placed), (seed, spec)
                assert valid(cell.audit, Workload(name, **spec), placed), (seed, spec)
                cell.audit.replicas[name] = booked
            else:
                assert reasons, (seed, spec)
                assert "search_limit" not in reasons, (seed, spec)
            counted = {name: cell.domain(name).counted_watts for name in cell.audit.counted()}
            assert counted == pytest.approx(cell.audit.counted(), abs=0.001), seed
    assert min(outcomes[True], outcomes[False], outcomes["power_cap"]) > 40
