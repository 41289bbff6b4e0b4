"""How much more would fit, and which cap to raise."""

from wattshed import limits
from wattshed.messages._base import Report, Request, check_range, checked, node_labels
from wattshed.messages.decisions import Rejection
from wattshed.messages.facility import Caps, Hold
from wattshed.messages.workloads import Workload
from wattshed.names import check_name, clean_domain
from wattshed.units import Power

MOST_ADDED_NODES = 10_000
MOST_ADDED_CARDS = 100_000
_MOST_KINDS_OF_NODE = 256


class AddedNodes(Request):
    """So many empty, healthy nodes `like` one that exists, with its labels but for these.

    In another rack, they take that rack's row, room, site and PDUs.
    """

    like: str
    count: int = 1
    labels: dict[str, str] = {}

    def __post_init__(self) -> None:
        checked("like", check_name, self.like)
        check_range("count", self.count, 1, MOST_ADDED_NODES)
        self.labels = checked("labels", node_labels, self.labels)


class CapacityQuery(Request):
    """How many more replicas of `workload` would fit. The other fields are only supposed.

    `caps` are budgets' caps by domain, and `lift` the domains whose holds and timed caps are gone.
    """

    workload: Workload
    caps: dict[str, Power] = {}
    holds: tuple[Hold, ...] = ()
    lift: tuple[str, ...] = ()
    nodes: tuple[AddedNodes, ...] = ()

    def __post_init__(self) -> None:
        self.caps = Caps(self.caps).caps
        self.lift = tuple(dict.fromkeys(checked("lift", clean_domain, d) for d in self.lift))
        held = sum(len(hold.domains) for hold in self.holds)
        check_range("the number of held domains", held, 0, limits.DOMAINS_OF_A_HOLD)
        check_range("the number of lifted domains", len(self.lift), 0, limits.DOMAINS_OF_A_HOLD)
        check_range("the number of entries in nodes", len(self.nodes), 0, _MOST_KINDS_OF_NODE)
        added = sum(nodes.count for nodes in self.nodes)
        check_range("the number of added nodes", added, 0, MOST_ADDED_NODES)


class CapRaise(Report):
    """Whole `watts` to add to a cap that is written as `cap_watts`, which is before the margin.

    If it is `timed`, that is a timed cap, and the budget must be no lower than their sum either.
    """

    domain: str
    watts: int
    cap_watts: float
    timed: bool = False


class Gain(CapRaise, kw_only=True):
    """With this cap alone raised, so many `more` replicas fit.

    If it is `exact`, one watt less gains nothing, and no more would fit. Otherwise the gain is
    real, but another arrangement might do better.
    """

    more: int
    exact: bool = True


class JointGain(Report):
    """So many `more` replicas fit once all these caps are raised, by `watts` in all."""

    raises: tuple[CapRaise, ...]
    watts: int
    more: int


class Stranded(Report):
    """What power strands: the further `replicas` that would fit with no cap, and their GPUs."""

    replicas: int = 0
    gpus: float = 0
    by_model: dict[str, float] = {}


class CapacityReport(Report):
    """So many more replicas fit now. If `fits` is not `exact`, up to `at_most` may.

    `binds` says why the next does not, the main cause first. Both kinds of gains are cheapest
    first. `supposed` has a sentence for each change that was tried, and `bounds` one for each way
    in which the work was cut short.
    """

    fits: int
    exact: bool = True
    at_most: int = 0
    binds: tuple[Rejection, ...] = ()
    stranded: Stranded | None = None
    """Null where the count was cut short."""
    gains: tuple[Gain, ...] = ()
    joint_gains: tuple[JointGain, ...] = ()
    supposed: tuple[str, ...] = ()
    bounds: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
