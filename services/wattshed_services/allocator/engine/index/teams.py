"""What each team uses now. It is counted only when asked for, from the nodes that have changed."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from wattshed.messages import Facility
from wattshed_services.allocator.engine.index.cluster import ClusterIndex
from wattshed_services.allocator.engine.model.nodes import Node
from wattshed_services.allocator.engine.model.quotas import Allowance, TeamPolicy, Use
from wattshed_services.allocator.engine.model.records import Rules
from wattshed_services.allocator.engine.model.workloads import WorkloadState

_NO_QUOTAS = TeamPolicy()


@dataclass(slots=True)
class Holding:
    """Of all of a team's shards, and of those that are `firm`, which is to say not preemptible."""

    all: Use = field(default_factory=Use)
    firm: Use = field(default_factory=Use)

    def count(self, use: Use, rules: Rules, times: int = 1) -> None:
        self.all.add(use, times)
        if not rules.preemptible:
            self.firm.add(use, times)

    def add(self, other: "Holding", times: int = 1) -> None:
        self.all.add(other.all, times)
        self.firm.add(other.firm, times)


class Teams:
    """The index must be in sync whenever this is read."""

    def __init__(self, index: ClusterIndex, workloads: Mapping[str, WorkloadState]) -> None:
        self._index, self._workloads = index, workloads
        self.changed: dict[Node, None] = {}
        """The nodes whose bookings, or their rules, have changed since they were counted."""
        self._layout = -1
        self._by_node: dict[Node, dict[str, Holding]] = {}
        self._totals: dict[str, Holding] = {}
        self._settings: Facility | None = None
        self._policies: dict[str, TeamPolicy] = {}

    def policy(self, team: str) -> TeamPolicy:
        if (settings := self._index.facility.settings) is not self._settings:
            self._settings = settings
            self._policies = {name: TeamPolicy.of(one) for name, one in settings.teams.items()}
        return self._policies.get(team, _NO_QUOTAS)

    def holdings(self) -> Mapping[str, Holding]:
        """Of the teams that hold anything. Do not change them."""
        index = self._index
        if self._layout != index.layout:
            self.changed.update(dict.fromkeys(index.changed_since(self._layout)))
            self._layout = index.layout
        while self.changed:
            self._recount(self.changed.popitem()[0])
        return self._totals

    def holding(self, team: str) -> Holding:
        return self.holdings().get(team) or Holding()

    def allowance(
        self, rules: Rules, change: Holding | None = None, *, guaranteed: bool = False
    ) -> Allowance | None:
        """What a workload may take, after a `change` to what its team holds. None if anything.

        Only preemptible work may borrow, so the rest must fit the guarantee together. To be
        `guaranteed`, it must fit there with all that the team holds.
        """
        policy = self.policy(rules.team)
        guarantee = policy.guarantee if guaranteed or not rules.preemptible else ()
        if not (policy.limit or guarantee):
            return None
        held = Holding()
        held.add(self.holding(rules.team))
        held.add(change or Holding())
        assured = held.all if guaranteed else held.firm
        left = [bound.most - bound.of(held.all) for bound in policy.limit]
        left += [bound.most - bound.of(assured) for bound in guarantee]
        return Allowance(rules.team, (*policy.limit, *guarantee), tuple(left))

    def _recount(self, node: Node) -> None:
        after: dict[str, Holding] = {}
        for booking in node.bookings.values():
            rules = self._workloads[booking.workload].rules
            use = self._index.power.plans[node].use(booking.allocation)
            (after.get(rules.team) or after.setdefault(rules.team, Holding())).count(use, rules)
        for by_team, times in ((after, 1), (self._by_node.pop(node, {}), -1)):
            for team, holding in by_team.items():
                total = self._totals.get(team) or self._totals.setdefault(team, Holding())
                total.add(holding, times)
                if not (total.all.gpus or total.all.power_units):
                    del self._totals[team]
        if after:
            self._by_node[node] = after
