"""The nodes that a pod may have, whatever runs on them now."""

from collections import Counter
from dataclasses import dataclass

import msgspec

from wattshed.units import counted
from wattshed_services.front_end.heartbeats import Heartbeats
from wattshed_services.kubernetes import matching
from wattshed_services.kubernetes.claims import Cards
from wattshed_services.kubernetes.cluster import Cluster
from wattshed_services.kubernetes.hall import Hall
from wattshed_services.kubernetes.objects import Node, NodeSelector
from wattshed_services.kubernetes.pods import Pod

_KEPT = 4_096
_REASONS_NAMED = 5


@dataclass(frozen=True)
class Eligible:
    """`closed` are the cell's other nodes, each with what is said of it after "a node"."""

    nodes: frozenset[str]
    closed: dict[str, str]

    def without(self, more: dict[str, str]) -> "Eligible":
        if not (more := {node: why for node, why in more.items() if node in self.nodes}):
            return self
        return Eligible(self.nodes - more.keys(), self.closed | more)

    def as_keys(self) -> dict[str, tuple[str, ...]]:
        """The shorter way to say it in a spec, where an empty list of nodes means any."""
        if 0 < len(self.nodes) < len(self.closed):
            return {"nodes": tuple(sorted(self.nodes))}
        return {"exclude_nodes": tuple(sorted(self.closed))}

    def sentence(self) -> str:
        reasons = Counter(self.closed.values()).most_common(_REASONS_NAMED)
        return ", ".join(f"{counted(count, 'node')} {why}" for why, count in reasons)


class Eligibility:
    def __init__(self, cluster: Cluster, hall: Hall, heartbeats: Heartbeats) -> None:
        self._cluster, self._hall, self._heartbeats = cluster, hall, heartbeats
        self._known: dict[object, Eligible] = {}
        self._known_at = self.version

    @property
    def version(self) -> tuple[int, ...]:
        return self._cluster.version, self._hall.version, self._heartbeats.version

    def of(self, pod: Pod, cards: Cards) -> Eligible:
        """The pods of one template share one answer."""
        if self._known_at != self.version or len(self._known) > _KEPT:
            self._known_at, self._known = self.version, {}
        spec = pod.spec
        selectors = [pod.own_affinity, *cards.reach, *self._cluster.volume_selectors(pod)]
        rules = msgspec.json.encode([spec.node_selector, selectors, spec.tolerations, pod.requests])
        key = rules, cards.count, tuple((ask.choice, ask.exactly.count) for ask in cards.asks)
        if key not in self._known:
            whys = {name: self._why_not(pod, cards, selectors, name) for name in self._hall.nodes}
            closed = {name: why for name, why in whys.items() if why}
            self._known[key] = Eligible(frozenset(whys.keys() - closed.keys()), closed)
        return self._known[key]

    def _why_not(
        self, pod: Pod, cards: Cards, selectors: list[NodeSelector | None], name: str
    ) -> str | None:
        if (node := self._cluster.nodes.items.get(name)) is None:
            return "outside this cluster"
        if not node.is_ready:
            return "not Ready"
        if not pod.spec.node_selector.items() <= node.metadata.labels.items():
            return "not matching its nodeSelector"
        if not matching.selects(selectors[0], node):
            return "not matching its node affinity"
        if not all(matching.selects(selector, node) for selector in selectors[1:]):
            return "out of reach of its volumes or claims"
        if taint := matching.untolerated(pod, node):
            return "cordoned" if taint.key == matching.CORDON.key else f"tainted {taint.key}"
        if not self._hall.is_in_step(node):
            return "not yet located in Wattshed"
        return self._lack(pod, cards, node)

    def _lack(self, pod: Pod, cards: Cards, node: Node) -> str | None:
        """Cores, memory and nodes with no card are left to Wattshed, which keeps lists short."""
        if cards.count and not self._hall.nodes[node.key].gpus:
            return None
        for resource, amount in pod.requests.items():
            if resource not in ("cpu", "memory") and amount > node.allocatable(resource):
                return f"with too little {resource}"
        for ask in cards.asks:
            if len(ask.choice.by_node.get(node.key, ())) < ask.exactly.count:
                return f"with too few devices that match its request {ask.name}"
        discovered = self._heartbeats.discovered.get(node.key)
        is_partial = discovered and 0 < sum(pod.plugin_cards.values()) < len(discovered.cards)
        if discovered and is_partial and discovered.sets_limits:
            return "under power control, which needs DRA or all of a node's cards"
        return None
