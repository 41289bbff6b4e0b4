"""Finds nodes by exact terms, and sums up the hall's."""

from collections.abc import Callable, Collection, Sequence
from functools import cache, lru_cache

import numpy as np

from wattshed import limits
from wattshed.names import LEVELS, in_natural_order, pdus, words_of
from wattshed_services.allocator.engine.handlers import drains, warnings
from wattshed_services.allocator.engine.handlers.closures import Closures
from wattshed_services.allocator.engine.handlers.leader import LeaderState
from wattshed_services.allocator.engine.handlers.terms import Term, sift
from wattshed_services.allocator.engine.index import stranding
from wattshed_services.allocator.engine.index.cluster import ClusterIndex
from wattshed_services.allocator.engine.index.pools import EMPTY_CARDS
from wattshed_services.allocator.engine.model.arrays import Mask
from wattshed_services.allocator.engine.model.nodes import Node
from wattshed_services.allocator.engine.model.quotas import UNITS_PER_GPU
from wattshed_services.allocator.engine.model.slices import Sliced

_Test = Callable[[Node], object]

_natural_key = lru_cache(maxsize=limits.NODES)(in_natural_order)


def find(leader: LeaderState, terms: Sequence[str], among: Collection[Node]) -> Sliced[list[str]]:
    """Names, in natural order."""
    tests = (_test(leader, Term(_as_label(term))) for term in terms)
    # The last test only works out the sort keys, so that this too is done in slices.
    found = yield from sift(list(among), (*tests, lambda node: _natural_key(node.name)))
    known = leader.state.nodes
    return sorted((node.name for node in found if node.name in known), key=_natural_key)


def counts(index: ClusterIndex, closures: Closures) -> dict[str, float]:
    """Cards on a node that takes nothing are not free. A MIG slice is its part of a GPU."""
    unused = stranding.by_model(index, closures.is_open).values()
    free = sum([one.free + one.stranded for one in unused])
    healthy = index.remember(_healthy_gpus, _healthy_gpus)
    return {
        "held": int(np.count_nonzero(index.holds.closed_by)),
        "silent": int(np.count_nonzero(~index.heard)),
        "gpus": round(healthy, 3),
        "used_gpus": round(healthy - free - sum([one.closed for one in unused]), 3),
        "free_gpus": round(free, 3),
    }


def _healthy_gpus(index: ClusterIndex) -> float:
    arrays = index.arrays
    builds = map(arrays.hardware.builds.__getitem__, arrays.build.tolist())
    units = (
        gpu
        for pool, build in zip(arrays.pools, builds, strict=True)
        for shares, (gpu, _) in zip(pool.capacity, build.counts_as, strict=True)
        if shares
    )
    return sum(units) / UNITS_PER_GPU


def _as_label(term: str) -> str:
    """`rack:r1` is `rack=r1`."""
    level, colon, name = term.partition(":")
    return f"{level}={name}" if colon and level.lower() in LEVELS else term


def _test(leader: LeaderState, term: Term) -> _Test:
    located, is_in_state = leader.index.domains.of, _state_test(leader, term.state())

    @cache
    def is_model(model: str) -> bool:
        """By whole words, as `gpu_models` is."""
        wanted, has = words_of(term.value), words_of(model)
        if "*" in term.value:
            return term.is_among("model", (model, *has))
        return term.is_for("model") and bool(wanted) and wanted <= has

    @cache
    def is_label(key: str, value: str) -> bool:
        return term.is_among(key.casefold(), (value, *pdus(value)) if key == "pdu" else [value])

    @cache
    def is_kind(model: str, mig: str | None) -> bool:
        return is_model(model) or term.is_among("mig", [mig])

    def test(node: Node) -> object:
        if node not in located:  # it was removed in a pause
            return False
        inventory, cards = node.inventory, node.inventory.cards
        return (
            term.is_among("node", (node.name, inventory.address))
            or term.whole == node.name.casefold()
            or (is_in_state and is_in_state(node))
            or any([is_label(*label) for label in located[node].labels.items()])  # noqa: C419
            or any(is_kind(*kind) for kind in {(card.model, card.mig) for card in cards})
            or term.is_among("workload", (workload for workload, _, _ in node.bookings))
            or term.is_among("card", (text for card in cards for text in (card.id, card.name)))
            or term.is_among("agent", (agent.id for agent in inventory.agents))
        )

    return test


def _state_test(leader: LeaderState, state: str | None) -> _Test | None:
    index = leader.index

    def where(mask: Mask) -> _Test:
        """Nodes are numbered anew when one joins, so no mask may outlast a pause."""
        return {index.nodes[number] for number in mask.nonzero()[0].tolist()}.__contains__

    match state:
        case "ready" | "lost" | "unheard":
            return lambda node: node.state == state
        case "silent":
            return lambda node: node.state != "ready"
        case "open":
            return where(Closures(index).is_open)
        case "closed":
            return where(~Closures(index).is_open)
        case "held":
            return where(index.holds.closed_by > 0)
        case "free":
            has_one = np.zeros(len(index.nodes), bool)
            has_one[index.arrays.node[index.arrays.amounts[EMPTY_CARDS] > 0]] = True
            return where(has_one & Closures(index).is_open)
        case "draining":
            return index.holds.draining.__contains__
        case "blocked":
            return lambda node: (it := drains.of_node(leader, node, False)) and it.state == state
        case "unhealthy":
            return lambda node: node.has_faults
        case "warning":
            return lambda node: any(warnings.of_node(leader, node))
        case "unracked":
            return where(index.domains.at("rack")[0] == 0)
    return None
