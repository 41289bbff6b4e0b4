"""The cluster's nodes as Wattshed has them: their cards, their domains, and the holds on those."""

import contextlib
import dataclasses
import json
import math
import time
from collections.abc import AsyncIterator, Iterator

from wattshed import (
    Client,
    DomainStatus,
    Event,
    InvalidRequest,
    NodeStatus,
    WattshedError,
    subjects,
)
from wattshed._transport.bus import Bus, Delivery
from wattshed.names import domains_of
from wattshed_services.front_end.heartbeats import Heartbeats
from wattshed_services.kubernetes import inventory
from wattshed_services.kubernetes.cluster import Cluster
from wattshed_services.kubernetes.objects import PREFIX, Node
from wattshed_services.runtime.logs import get_logger

log = get_logger(__name__)

COPIED = PREFIX + "copied"
"""A label that holds the location which was last copied from Kubernetes."""

_FRESH_SECONDS = 30
_EVENTS = ("node", "facility", "hold")


class Hall:
    """`version` rises when the nodes, their cards or their states are others."""

    def __init__(self, client: Client, cluster: Cluster, heartbeats: Heartbeats, name: str) -> None:
        self.nodes: dict[str, NodeStatus] = {}
        self.version = 0
        self.asked_at = -math.inf
        self.is_stale = True
        self._client, self._cluster, self._heartbeats = client, cluster, heartbeats
        self._name = name
        self._domains: dict[str, DomainStatus] = {}
        self._tidied: object = None
        self._faults: dict[str, str] = {}

    @contextlib.asynccontextmanager
    async def listening(self, bus: Bus) -> AsyncIterator[None]:
        async def on_event(_: Delivery[Event]) -> None:
            self.is_stale = True

        async with contextlib.AsyncExitStack() as stack:
            for kind in _EVENTS:
                route = dataclasses.replace(subjects.EVENT, path=f"event.{kind}.>")
                await stack.enter_async_context(bus.listen(route, on_event))
            yield

    def take_inventory(self) -> None:
        """Of the nodes that may have changed."""
        while self._cluster.changed_nodes:
            self._faults.pop(name := self._cluster.changed_nodes.pop(), None)
            try:
                if node := self._cluster.nodes.items.get(name):
                    made = inventory.inventory_of(self._cluster, node, self._name)
                    self._heartbeats.put(made, is_up=node.is_ready)
                    continue
            except InvalidRequest as error:
                self._faults[name] = f"Wattshed cannot take its inventory: {error.message}"
            self._heartbeats.remove(name)

    async def refresh(self) -> None:
        """If there is a reason to."""
        now = time.monotonic()
        if not self.is_stale and now - self.asked_at < _FRESH_SECONDS:
            return
        self.is_stale = False
        try:
            nodes = {node.name: node for node in await self._client.nodes()}
            await self.refresh_domains()
        except WattshedError:
            self.is_stale = True
            raise
        self.version += _outline(nodes) != _outline(self.nodes)
        self.nodes, self.asked_at = nodes, now

    async def refresh_domains(self) -> None:
        self._domains = {one.domain: one for one in (await self._client.facility()).domains}

    def domains(self, node: str) -> list[DomainStatus]:
        labels = self.nodes[node].labels if node in self.nodes else {}
        return [self._domains[name] for name in domains_of(node, labels) if name in self._domains]

    def is_lost(self, node: str) -> bool:
        return node in self.nodes and self.nodes[node].state == "lost"

    def is_heard(self, node: str) -> bool:
        """Whether it is listed, and what its inventory says is known here."""
        return node in self.nodes and (self._is_ours(node) or node in self._heartbeats.discovered)

    def is_in_step(self, node: Node) -> bool:
        """Whether Wattshed has the node where Kubernetes says. Else it would be under no cap."""
        return self.is_heard(node.key) and (self._is_ours(node.key) or not self._to_copy(node))

    async def tidy(self) -> None:
        """Give discovery's nodes their location, and remove ours that have left the cluster."""
        seen = self._cluster.version, self._heartbeats.version, self.asked_at
        if seen == self._tidied:
            return
        self._tidied, nodes = seen, self._cluster.nodes.items
        labels = {name: copy for name, node in nodes.items() if (copy := self._to_copy(node))}
        try:
            if labels:
                await self._client.label(labels)
                self.is_stale = True
            for name, listed in self.nodes.items():
                if name not in nodes and self._is_ours(name) and not listed.shards:
                    await self._client.remove_node(name)
                    self.is_stale = True
        except WattshedError as error:
            log.warning("cannot bring the nodes up to date", cause=error.message)

    def warnings(self, node: Node) -> Iterator[str]:
        yield from inventory.location(node)[1]
        if not (discovered := self._heartbeats.discovered.get(node.key)):
            yield from filter(None, [self._faults.get(node.key)])
            return
        found, offered = len(discovered.cards), inventory.card_count(self._cluster, node)
        if found != offered:
            yield (
                f"discovery finds {found} cards and Kubernetes offers {offered}; pods get no "
                "more than the fewer. Check the device plugin or the DRA driver"
            )
        if node.key in self._cluster.gpus:
            if unknown := {g.id for g in self._cluster.gpus[node.key]} - discovered.ids:
                yield f"discovery does not find the card {min(unknown)} that the DRA driver offers"
        elif discovered.sets_limits:
            yield (
                "it sets power limits, but with the device plugin it is not known which card a "
                "pod has; only pods that take all its cards are placed here. Use DRA for others"
            )
        elif len({card.limit_watts for card in discovered.cards}) > 1:
            yield "its cards have unlike limits, so a pod may have one that draws more than booked"

    def _is_ours(self, node: str) -> bool:
        return self.nodes[node].agents == (self._name,)

    def _to_copy(self, node: Node) -> dict[str, str]:
        """Only after a change in Kubernetes, so that an operator's later word stands."""
        if (listed := self.nodes.get(node.key)) is None:
            return {}
        if node.key not in self._heartbeats.discovered and COPIED not in listed.labels:
            return {}
        wanted, _ = inventory.location(node)
        try:
            copied = dict(json.loads(listed.labels.get(COPIED, "{}")))
        except (ValueError, TypeError):
            copied = {}
        if copied == wanted:
            return {}
        return dict.fromkeys(copied, "") | wanted | {COPIED: json.dumps(wanted) if wanted else ""}


def _outline(nodes: dict[str, NodeStatus]) -> object:
    return {
        name: (node.state, node.labels, node.agents, [card.id for card in node.gpus])
        for name, node in nodes.items()
    }
