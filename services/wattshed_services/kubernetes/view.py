"""Both sides as they were last seen, which is all that the planner reads."""

import math
from dataclasses import dataclass

from wattshed_services.front_end.heartbeats import Heartbeats
from wattshed_services.kubernetes.bookings import Bookings
from wattshed_services.kubernetes.claims import Claims
from wattshed_services.kubernetes.cluster import Cluster
from wattshed_services.kubernetes.eligibility import Eligibility
from wattshed_services.kubernetes.fit import Fit
from wattshed_services.kubernetes.hall import Hall
from wattshed_services.kubernetes.pods import Pod
from wattshed_services.kubernetes.settings import Settings
from wattshed_services.kubernetes.specs import Member


@dataclass
class View:
    settings: Settings
    cluster: Cluster
    bookings: Bookings
    heartbeats: Heartbeats
    hall: Hall
    adopted_at: float = -math.inf
    """When a pod was last found to draw watts that no grant had counted on."""

    def __post_init__(self) -> None:
        self.claims = Claims(self.cluster)
        self.eligibility = Eligibility(self.cluster, self.hall, self.heartbeats)
        self.fit = Fit(self.cluster, self.claims)

    def pods(self, workload: str) -> tuple[list[Pod], list[Pod]]:
        """Those that have a node, and those that wait behind the gate."""
        pods = sorted(self.cluster.by_workload[workload], key=lambda pod: pod.seniority)
        return [pod for pod in pods if pod.node], [pod for pod in pods if not pod.node]

    def member(self, pod: Pod) -> Member:
        cards = self.claims.cards_of(pod)
        eligible = self.eligibility.of(pod, cards)
        return Member(pod, cards, eligible.without(self.fit.avoided(pod, cards)))
