"""The building as Wattshed has it, in the terms that the choice of open nodes needs."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from wattshed import Client, DomainStatus, Facility, NodeStatus
from wattshed.messages import HoldStatus
from wattshed.names import domains_of, level_of
from wattshed.units import parse_watts
from wattshed_services.slurm.booking import Books, Cards
from wattshed_services.slurm.opening import Load
from wattshed_services.slurm.records import Job, Node


def window(hold: HoldStatus) -> tuple[float, float]:
    start, end = hold.start, hold.end
    return start.timestamp() if start else 0, end.timestamp() if end else math.inf


def _covers(hold: HoldStatus, time: float) -> bool:
    start, end = window(hold)
    return start <= time < end


@dataclass
class Hall:
    """`nodes` are only Slurm's."""

    nodes: dict[str, NodeStatus]
    domains: dict[str, DomainStatus]
    facility: Facility

    @classmethod
    async def read(cls, client: Client, names: Iterable[str]) -> "Hall":
        listed = {node.name: node for node in await client.nodes()}
        domains = {one.domain: one for one in (await client.facility()).domains}
        nodes = {name: listed[name] for name in names if name in listed}
        return cls(nodes, domains, await client.export())

    @cached_property
    def above(self) -> dict[str, list[DomainStatus]]:
        """By node: its domains."""
        names = {name: domains_of(name, node.labels) for name, node in self.nodes.items()}
        return {n: [self.domains[d] for d in names[n] if d in self.domains] for n in names}

    def is_controlled(self, node: str) -> bool:
        is_limited = any(card.limit_watts is not None for card in self.nodes[node].gpus)
        return is_limited and any(domain.control for domain in self.above[node])

    def is_over(self, node: str) -> bool:
        """Whether the limits that may be in force pass a cap above it."""
        return any(domain.over_watts > 0 for domain in self.above[node])

    def holds(self) -> Iterator[tuple[HoldStatus, frozenset[str]]]:
        """Each with the nodes that it closes. A feed that is out closes those with no other."""
        closed: dict[tuple[str, str], tuple[HoldStatus, set[str]]] = {}
        for name, domains in self.above.items():
            for hold in (hold for domain in domains for hold in domain.holds):
                others = self._feeds(name, *window(hold)) if hold.feed_out else ()
                if not others:
                    closed.setdefault((hold.id, hold.domain), (hold, set()))[1].add(name)
        return ((hold, frozenset(nodes)) for hold, nodes in closed.values())

    def changes_ahead(self, now: float) -> list[HoldStatus]:
        """The timed caps and feed outages that are yet to start."""
        domains = {one.domain: one for domains in self.above.values() for one in domains}.values()
        every = (hold for one in domains for hold in (*one.timed_caps, *one.holds))
        ahead = (hold for hold in every if (hold.is_cap or hold.feed_out) and window(hold)[0] > now)
        return sorted(ahead, key=window)

    def loads(
        self, slurm: Sequence[Node], jobs: Sequence[Job], books: Books, now: float, at: float
    ) -> tuple[dict[str, Load], dict[str, float]]:
        """Each node's load, and each cap's headroom, at a time: now, or when a change starts."""
        headroom = self._headroom(at)
        lasting, ending = self._job_watts(jobs, books, at if at > now else -math.inf)
        core_watts, loads = parse_watts(self.facility.cpu_core_watts), {}
        for node in (node for node in slurm if node.name in self.nodes):
            name, listed, kept = node.name, self.nodes[node.name], books.idle_cards(node.name)
            kept_watts = sum(card.busy_watts for card in listed.gpus if card.id in kept)
            unbooked = sum(card.busy_watts for card in listed.gpus if not card.workloads)
            busy, idle = lasting[name], kept_watts + ending[name] + unbooked
            unlisted = max(len(node.gpu_types) - len(listed.gpus), 0)
            idle += core_watts * listed.free_cpus + unlisted * parse_watts(self.facility.gpu_watts)
            counts = listed.planned_watts - kept_watts - ending[name]
            if name in books.uncertain:
                counts, busy, idle = counts + idle, busy + idle, 0
            caps = {cap: part for cap, part in self._parts(name, at).items() if cap in headroom}
            before = self._parts(name, now)
            for cap in headroom.keys() & before.keys():
                headroom[cap] += before[cap] * listed.planned_watts
            for cap, part in caps.items():
                headroom[cap] -= part * counts
            loads[name] = Load(busy, idle, caps, node.takes_jobs and not listed.held_by)
        return loads, headroom

    def _job_watts(
        self, jobs: Sequence[Job], books: Books, time: float
    ) -> tuple[dict[str, float], dict[str, float]]:
        """By node: the watts of the jobs that run past a time, and of those that end before it."""
        core_watts = parse_watts(self.facility.cpu_core_watts)
        watts = {(n, c.id): c.busy_watts for n, node in self.nodes.items() for c in node.gpus}
        lasting: dict[str, float] = defaultdict(float)
        ending: dict[str, float] = defaultdict(float)
        for job in jobs:
            decision = books.booked.get(books.name_of(job))
            for shard in decision.replicas[0].shards if decision and decision.replicas else ():
                cards = sum(watts.get((shard.node, card.id), 0) for card in shard.gpus)
                (ending if job.ends < time else lasting)[shard.node] += (
                    cards + core_watts * shard.cpus
                )
        return lasting, ending

    def _headroom(self, time: float) -> dict[str, float]:
        headroom = {}
        for name, domain in self.domains.items():
            budget = self.facility.budgets.get(name)
            limits = [] if domain.limit_watts is None else [domain.limit_watts]
            for cap in (cap for cap in domain.timed_caps if _covers(cap, time)):
                whole = parse_watts(budget.cap_watts) if budget else math.inf
                watts = whole * cap.percent / 100 if cap.percent else cap.watts or math.inf
                limits.append(watts * (1 - self.facility.margin))
            on_stale = (budget.on_stale if budget else None) or self.facility.on_stale
            if limits:
                is_blind = domain.stale and on_stale == "refuse"
                headroom[name] = -math.inf if is_blind else min(limits) - domain.counted_watts
        return headroom

    def _parts(self, node: str, time: float) -> Mapping[str, float]:
        """A PDU carries what it would once another of the node's live feeds had failed."""
        feeds = self._feeds(node, time, time)
        parts = {d.domain: 1.0 for d in self.above[node] if level_of(d.domain) != "pdu"}
        return parts | dict.fromkeys(feeds, 1 / max(len(feeds) - 1, 1))

    def _feeds(self, node: str, start: float, end: float) -> list[str]:
        """Those that are live all the while."""

        def is_out(hold: HoldStatus) -> bool:
            return hold.feed_out and window(hold)[0] <= end and window(hold)[1] > start

        pdus = (domain for domain in self.above[node] if level_of(domain.domain) == "pdu")
        return [pdu.domain for pdu in pdus if not any(map(is_out, pdu.holds))]


def cards_of(nodes: Iterable[NodeStatus], present: Mapping[str, set[str]]) -> Cards:
    """Less those that are listed only because they are still booked."""
    cards = {}
    for node in nodes:
        ids = [card.id for card in node.gpus]
        cards[node.name] = [one for one in ids if one in present[node.name]] or ids
    return cards
