"""Divides what meters have read in an interval among the loads behind them.

The nearest meter decides. A wider one shares what is left of its reading among the loads that no
nearer one has measured, in proportion to what they were thought to draw.
"""

from collections.abc import Iterator, Mapping, Sequence, Set
from typing import NamedTuple

from wattshed.names import LEVELS, level_of
from wattshed_services.history.loads import Verdict
from wattshed_services.store.history import MeterSample

Members = Mapping[str, Set[str]]
"""By domain: the nodes in it, each by its own domain, as `node:n1`."""


class _Reading(NamedTuple):
    """Of one domain, or of PDUs that feed some nodes together."""

    domains: list[str]
    nodes: Set[str]
    watts: float

    @property
    def depth(self) -> int:
        """PDUs see the other load of the racks that they feed."""
        return min(LEVELS.index(level_of(self.domains[0])), LEVELS.index("rack"))


class Metering:
    """`verdicts` are by load: a node's domain, or the domain whose other load it is."""

    def __init__(
        self, plans: Mapping[str, Verdict], places: Mapping[str, Sequence[str]], members: Members
    ) -> None:
        self.verdicts = dict(plans)
        self._places, self._members = places, members
        self._measured_among: dict[str, int] = {}
        """By load that is measured: how many nodes its meter sees."""

    def judge(self, meters: Mapping[str, MeterSample], seconds: float) -> None:
        for name, meter in meters.items():
            if level_of(name) == "node" and name in self.verdicts:
                self._judge_node(name, meter, seconds)
        readings = list(self._wider(meters))
        for reading in sorted(readings, key=lambda one: (len(one.nodes), -one.depth, one.domains)):
            self._share(reading, reading.watts * seconds)

    def joules_within(self, domain: str) -> float | None:
        """Of a domain whose nodes are all measured by meters within it."""
        nodes = self._members.get(domain, frozenset())
        if not nodes or level_of(domain) == "pdu":
            return None
        if any(self._measured_among.get(node, len(nodes) + 1) > len(nodes) for node in nodes):
            return None
        return sum(self.verdicts[load].joules for load in self._loads(_Reading([domain], nodes, 0)))

    def _judge_node(self, name: str, meter: MeterSample, seconds: float) -> None:
        plan, joules = self.verdicts[name], meter.mean_watts * seconds
        if meter.core_watts is None:
            self.verdicts[name], self._measured_among[name] = plan.measured_as(joules), 1
        elif plan.shard_joules and (shards := joules + meter.core_watts * seconds):
            self.verdicts[name] = Verdict(plan.base_joules, shards, 0, joules / shards)

    def _wider(self, meters: Mapping[str, MeterSample]) -> Iterator[_Reading]:
        seen: set[str] = set()
        for name in meters:
            if name in self._members and name not in seen and level_of(name) != "node":
                group = self._feeds_with(name) if level_of(name) == "pdu" else [name]
                seen.update(group)
                if all(domain in meters for domain in group):
                    nodes = {node for domain in group for node in self._members[domain]}
                    yield _Reading(sorted(group), nodes, sum(meters[d].mean_watts for d in group))

    def _feeds_with(self, pdu: str) -> list[str]:
        """No one feed says what a node with two has drawn, so they count only together."""
        group = [pdu]
        for known in group:
            places = (self._places[node] for node in self._members[known])
            feeds = {domain for place in places for domain in place if level_of(domain) == "pdu"}
            group += feeds.difference(group)
        return group

    def _loads(self, reading: _Reading) -> list[str]:
        """Its nodes, and the other loads of the domains that lie wholly within it."""
        inner = {d for node in reading.nodes for d in self._places[node][:-1] if d in self.verdicts}
        others = (
            domain
            for domain in inner
            if LEVELS.index(level_of(domain)) >= reading.depth
            and self._members[domain] <= reading.nodes
        )
        return sorted([*reading.nodes, *others])

    def _share(self, reading: _Reading, joules: float) -> None:
        loads, verdicts = self._loads(reading), self.verdicts
        unknown = [load for load in loads if load not in self._measured_among]
        known = sum(verdicts[load].joules for load in loads if load in self._measured_among)
        left, expected = max(joules - known, 0), sum(verdicts[load].joules for load in unknown)
        for load in unknown:
            part = verdicts[load].joules / expected if expected else 0
            verdicts[load] = verdicts[load].measured_as(left * part)
            self._measured_among[load] = len(reading.nodes)
        if not expected:
            own = reading.domains[0]
            verdicts[own] = verdicts[own].measured_as(verdicts[own].joules + left)
