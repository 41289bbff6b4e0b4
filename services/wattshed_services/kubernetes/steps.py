"""What the planner can ask for. The steps of one plan may be taken in any order."""

from dataclasses import dataclass

from wattshed import Decision, Workload
from wattshed_services.kubernetes.dra import Allocation, ResourceClaim
from wattshed_services.kubernetes.pods import Pod


@dataclass(frozen=True)
class Place:
    """Join the line, or with a `uid` change the spec and keep the place in it."""

    spec: Workload
    pods: list[Pod]
    uid: str | None = None


@dataclass(frozen=True)
class Release:
    """With a `cause`, a grant is given back unused."""

    decision: Decision
    cause: str | None = None


@dataclass(frozen=True)
class ReportReady:
    decision: Decision
    replica: str


@dataclass(frozen=True)
class Pin:
    pod: Pod
    node: str
    workload: str


@dataclass(frozen=True)
class Allocate:
    """With no `allocation`, take back the one that was made for the pod."""

    pod: Pod
    claim: ResourceClaim
    allocation: Allocation | None


@dataclass(frozen=True)
class Evict:
    pod: Pod
    cause: str


@dataclass(frozen=True)
class Explain:
    """Say why a gated pod waits. Only a new `topic` is worth another Event.

    A message that `drifts`, as a position or a rack's watts do, is brought up to date less often.
    """

    pod: Pod
    message: str
    topic: str
    is_mistake: bool = False
    drifts: bool = False


@dataclass(frozen=True)
class ClearExplanation:
    pod: Pod


@dataclass(frozen=True)
class Recheck:
    """The hall was read before the decision was made, so read it again."""


Step = Place | Release | ReportReady | Pin | Allocate | Evict | Explain | ClearExplanation | Recheck
