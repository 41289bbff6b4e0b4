"""Whether the scheduler could bind a pod to a node now.

A pod can be pinned only once, so each grant is checked against what Wattshed does not see: other
resources, pods that it has yet to adopt, host ports and anti-affinity. A node that fails is left
out of the pod's next request.
"""

import time
from collections import Counter
from collections.abc import Iterable, Sequence

from wattshed_services.kubernetes import matching
from wattshed_services.kubernetes.claims import Cards, Claims
from wattshed_services.kubernetes.cluster import Cluster
from wattshed_services.kubernetes.pods import Pod

Pins = Sequence[tuple[Pod, str]]
"""Pods that are about to be pinned, with their nodes."""

_MISFIT_SECONDS = 10
_UNBOUND_SECONDS = 600


class Fit:
    def __init__(self, cluster: Cluster, claims: Claims) -> None:
        self._cluster, self._claims = cluster, claims
        self._avoided: dict[str, dict[str, tuple[float, str]]] = {}
        """By the uid of a pod or of its controller, and by node: until when, and why."""

    def obstacle(self, pod: Pod, cards: Cards, node: str, pins: Pins = ()) -> str | None:
        return self._obstacles(pod, cards, [node], pins).get(node)

    def avoided(self, pod: Pod, cards: Cards) -> dict[str, str]:
        """By node: why. One stays avoided for as long as it is in the way."""
        now, own = time.monotonic(), self._avoided.get(pod.uid, {})
        if due := [node for node, (until, _) in own.items() if until < now]:
            for node in due:
                del own[node]
            self._avoid(pod.uid, self._unseen_obstacles(pod, cards, due), _MISFIT_SECONDS)
        inherited = self._avoided.get(pod.controller.uid, {}) if pod.controller else {}
        return {node: why for node, (until, why) in (inherited | own).items() if until >= now}

    def note_misfit(
        self, alike: Sequence[Pod], cards: Cards, misfit: dict[str, str], pins: Pins
    ) -> None:
        """Other nodes may be in the way as well, and these pods should not have to try each."""
        others = self._unseen_obstacles(alike[0], cards, self._cluster.nodes.items, pins)
        for pod in alike:
            self._avoid(pod.uid, others | misfit, _MISFIT_SECONDS)

    def note_unbound(self, pod: Pod) -> None:
        """Its replacement would be granted the same node, and fail in the same way."""
        if pod.controller:
            why = f"where the scheduler could not bind {pod.metadata.name}"
            self._avoid(pod.controller.uid, {pod.node: why}, _UNBOUND_SECONDS)

    def forget_old(self) -> None:
        long_ago = time.monotonic() - _UNBOUND_SECONDS
        for uid, nodes in list(self._avoided.items()):
            if all(until < long_ago for until, _ in nodes.values()):
                del self._avoided[uid]

    def _avoid(self, uid: str, whys: dict[str, str], seconds: float) -> None:
        until = time.monotonic() + seconds
        self._avoided.setdefault(uid, {}).update((node, (until, why)) for node, why in whys.items())

    def _unseen_obstacles(
        self, pod: Pod, cards: Cards, nodes: Iterable[str], pins: Pins = ()
    ) -> dict[str, str]:
        """A node whose cards are taken stays open, since Wattshed may reserve or preempt there."""
        with_cards = [node for node in nodes if not self._lacks_cards(pod, cards, node, pins)]
        return self._obstacles(pod, cards, with_cards, pins)

    def _obstacles(self, pod: Pod, cards: Cards, nodes: list[str], pins: Pins) -> dict[str, str]:
        repelling, found = self._repelling_domains(pod, pins), {}
        for name in nodes:
            if (node := self._cluster.nodes.items.get(name)) is None:
                continue
            neighbours = [*self._cluster.by_node[name], *(one for one, at in pins if at == name)]
            if self._lacks_cards(pod, cards, name, pins):
                found[name] = "with too few free GPUs"
            elif short := self._short(pod, pod.requests, name, pins):
                found[name] = f"with too little free {short}"
            elif any(pod.host_ports & other.host_ports for other in neighbours):
                found[name] = "with its host port taken"
            elif repelling & node.metadata.labels.items() or _is_repelled(pod, neighbours):
                found[name] = "ruled out by anti-affinity"
        return found

    def _lacks_cards(self, pod: Pod, cards: Cards, node: str, pins: Pins) -> bool:
        if self._short(pod, pod.plugin_cards, node, pins):
            return True
        return any(
            sum(self._claims.is_free(gpu, pod) for gpu in ask.choice.by_node.get(node, ()))
            < ask.exactly.count
            for ask in cards.asks
        )

    def _short(self, pod: Pod, resources: Iterable[str], name: str, pins: Pins) -> str | None:
        if (node := self._cluster.nodes.items.get(name)) is None:
            return None
        used = self._cluster.used(name)
        pinned = sum((one.requests for one, at in pins if at == name), Counter[str]())
        for resource in resources:
            needed = used[resource] + pinned[resource] + pod.requests[resource]
            if needed > node.allocatable(resource):
                return resource
        return None

    def _repelling_domains(self, pod: Pod, pins: Pins) -> set[tuple[str, str]]:
        """The node labels of the places where a pod runs that this one must keep away from."""
        domains = set()
        for term in pod.spec.affinity.pod_anti_affinity.required:
            running = ((one, one.node) for one in self._cluster.pods.items.values())
            for other, name in (*running, *pins):
                node = self._cluster.nodes.items.get(name)
                value = node.metadata.labels.get(term.topology_key) if node else None
                if value is not None and matching.repels(pod, term, other):
                    domains.add((term.topology_key, value))
        return domains


def _is_repelled(pod: Pod, neighbours: Iterable[Pod]) -> bool:
    return any(
        term.topology_key == matching.HOSTNAME and matching.repels(other, term, pod)
        for other in neighbours
        for term in other.spec.affinity.pod_anti_affinity.required
    )
