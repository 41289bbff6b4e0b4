"""Nodes and workloads: what a row says of one, and which of them a filter keeps."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from wattshed import Decision, NodeStatus, Shard
from wattshed.messages import CardStatus
from wattshed.names import LOCATION, domains_of, in_natural_order
from wattshed.units import parse_milli
from wattshed_services.console.hall import Flag
from wattshed_services.console.paging import matches


class Shares(NamedTuple):
    """In thousandths of a card. An unhealthy card is neither `used` nor `free`."""

    used: int
    free: int
    total: int

    @property
    def percent(self) -> int:
        return round(100 * self.used / self.total) if self.total else 0


def shares_of(cards: Iterable[CardStatus]) -> Shares:
    used = free = total = 0
    for card in cards:
        whole, unused = parse_milli(card.shares), parse_milli(card.free)
        total += whole
        if card.healthy:
            used += whole - unused
            free += unused
    return Shares(used, free, total)


def models_of(node: NodeStatus) -> str:
    kinds = Counter(" ".join(filter(None, (card.model or "GPU", card.mig))) for card in node.gpus)
    return ", ".join(f"{count} \N{MULTIPLICATION SIGN} {kind}" for kind, count in kinds.items())


def location_of(node: NodeStatus) -> dict[str, str]:
    return {level: node.labels.get(level, "") for level in LOCATION}


def node_flags(node: NodeStatus) -> list[Flag]:
    flags = [] if node.state == "ready" else [Flag(node.state, "bad")]
    if node.held_by:
        flags.append(Flag("held", "held"))
    if node.warnings:
        flags.append(Flag("warning", "stale"))
    return flags or [Flag("ready", "good")]


NODE_STATES: dict[str, Callable[[NodeStatus], object]] = {
    "open": lambda node: node.state == "ready" and not node.held_by,
    "held": lambda node: node.held_by,
    "lost or unheard": lambda node: node.state != "ready",
    "with a warning": lambda node: node.warnings,
    "in no rack": lambda node: "rack" not in node.labels,
    "with a free card": lambda node: any(c.healthy and c.free == c.shares for c in node.gpus),
}


def find_nodes(nodes: Iterable[NodeStatus], query: str = "", state: str = "") -> list[NodeStatus]:
    keep = NODE_STATES.get(state, lambda _: True)
    found = (node for node in nodes if keep(node) and matches(query, _node_texts(node)))
    return sorted(found, key=lambda node: in_natural_order(node.name))


def in_domain(nodes: Iterable[NodeStatus], domain: str) -> list[NodeStatus]:
    return [node for node in nodes if domain in domains_of(node.name, node.labels)]


def shards_of(decision: Decision) -> list[Shard]:
    return [shard for replica in decision.replicas for shard in replica.shards]


def granted_milli(decision: Decision) -> int:
    return sum(parse_milli(card.share) for shard in shards_of(decision) for card in shard.gpus)


def workload_flags(decision: Decision) -> list[Flag]:
    states = Counter(replica.state for replica in decision.replicas)
    flags = [
        Flag(f"{count:,} {state}", "good" if state == "ready" else "plain")
        for state, count in sorted(states.items())
    ]
    if degraded := sum(replica.degraded for replica in decision.replicas):
        flags.append(Flag(f"{degraded:,} degraded", "bad"))
    if decision.waiting:
        flags.append(Flag(f"waiting, number {decision.waiting.position:,} in line", "plain"))
    if decision.preempted_by:
        flags.append(Flag(f"preempted by {decision.preempted_by}", "stale"))
    if decision.timed_out:
        flags.append(Flag("timed out", "stale"))
    if decision.orphaned:
        flags.append(Flag("orphaned", "stale"))
    return flags


def find_workloads(workloads: Iterable[Decision], query: str, node: str) -> list[Decision]:
    if node:
        workloads = (w for w in workloads if any(shard.node == node for shard in shards_of(w)))
    found = (workload for workload in workloads if matches(query, _workload_texts(workload)))
    return sorted(found, key=lambda workload: in_natural_order(workload.workload))


def _node_texts(node: NodeStatus) -> Iterator[str]:
    yield from domains_of(node.name, node.labels)
    yield from (f"{key}={value}" for key, value in node.labels.items())
    for card in node.gpus:
        yield from (card.id, card.model, *card.workloads)


def _workload_texts(decision: Decision) -> Iterator[str]:
    yield from (decision.workload, decision.owner or "")
    yield from (flag.text for flag in workload_flags(decision))
    yield from (shard.node for shard in shards_of(decision))
