"""Listings: what the allocator knows of nodes, domains and meters."""

from collections.abc import Iterator
from typing import Generic, Literal, TypeVar

from wattshed import limits
from wattshed.errors import InvalidRequest
from wattshed.messages._base import Report, Request, check_given, check_range, checked
from wattshed.messages.decisions import Rejection
from wattshed.messages.facility import HoldStatus
from wattshed.names import check_name, check_text, clean_domain
from wattshed.units import counted

Item = TypeVar("Item")


_TERMS = 16


class _Search(Request, kw_only=True):
    """By keyword only, so that the fields of each listing keep their positions."""

    terms: tuple[str, ...] = ()
    offset: int | None = None


class Listing(_Search):
    """Asks for one page: the first, or the one `after` the last page's `next`.

    With an `offset` it is a search, for a display: `limit` of the items that match all `terms`,
    from that position in the order that people read. Its `next` is set only where those items do
    not fit one message.
    """

    after: str | None = None
    limit: int = limits.PAGE

    def __post_init__(self) -> None:
        check_range("limit", self.limit, 1, limits.PAGE)
        check_range("offset", self.offset or 0, 0, 2**53)
        check_range("the number of terms", len(self.terms), 0, _TERMS)
        for term in self.terms:
            checked("terms", check_text, term)
        if self.terms and self.offset is None:
            raise InvalidRequest("terms: are for a search; give offset as well, as in offset: 0")


class WorkloadListing(Listing):
    """A paused cell lists only `while_paused`, so that no controller acts on what may be old.

    A search gives `partial` decisions, each with only its first replicas and their first shards.
    """

    owner: str | None = None
    while_paused: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_given(self, check_name, "owner")


class QueueListing(Listing):
    """The line, in order. Later pages shift as it moves."""

    team: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_given(self, check_name, "team")


class NodeListing(Listing):
    domain: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.domain is not None:
            self.domain = checked("domain", clean_domain, self.domain)


class Page(Report, Generic[Item]):
    """`next` is null on the last page.

    A search matched `total` of the `known` items, and these are from `offset` on. Past the end, it
    gives the last page. `counts` are sums over all that are known.
    """

    items: tuple[Item, ...]
    next: str | None = None
    warnings: tuple[str, ...] = ()
    offset: int | None = None
    total: int | None = None
    known: int | None = None
    counts: dict[str, float] | None = None


class NodeRef(Request):
    """`force` frees what is placed on the node, which is otherwise an error."""

    node: str
    force: bool = False

    def __post_init__(self) -> None:
        check_given(self, check_name, "node")


class Diagnose(Request):
    """Asks why a `service` does not answer. One that is stuck replies with the error to show."""

    service: str


class Resume(Request):
    """Ends the pause that follows `restore --paused` or `recover`."""


class Resumed(Report):
    """`resumed` is false where the cell was not paused."""

    resumed: bool
    warnings: tuple[str, ...] = ()


class Removed(Report):
    removed: bool


class CardStatus(Report):
    """`shares`, `free` and `used` are decimal strings, as is the share of each of its `tenants`.

    `used` is what its agent says is taken outside Wattshed.
    A controlled card has the highest `limit_watts` that may be in force, the domain whose cap it
    is `limited_by`, and the `watts` that it last drew.
    """

    id: str
    agent: str
    model: str
    shares: str
    free: str
    healthy: bool = True
    busy: bool = False
    mig: str | None = None
    workloads: tuple[str, ...] = ()
    limit_watts: float | None = None
    limited_by: str | None = None
    watts: float | None = None
    busy_watts: float = 0
    """What it counts as under a workload that declares nothing: its limit, or else its floor."""
    name: str | None = None
    used: str = "0"
    tenants: dict[str, str] = {}
    memory_bytes: int | None = None
    full_limit_watts: float | None = None


class Closure(Report):
    """Why nodes take nothing: `held`, `power_cap`, `stale_reading` or `node_lost`, and where."""

    reason: str
    domain: str | None = None


class NodeStatus(Report):
    """`unheard`: known from the ledger, but not heard from since the allocator started.

    `labels` are those in force, `held_by` the node's domains with a hold in force, and
    `holds_ahead` those with one to come. `drain` has its moves only in a listing of that one node.
    """

    name: str
    state: Literal["ready", "unheard", "lost"]
    address: str | None
    labels: dict[str, str]
    agents: tuple[str, ...]
    gpus: tuple[CardStatus, ...]
    cpus: float
    free_cpus: float
    memory_bytes: int
    free_memory_bytes: int
    shards: int
    planned_watts: float
    excess_watts: float
    held_by: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    holds_ahead: tuple[str, ...] = ()
    closed_by: Closure | None = None
    drain: "Drain | None" = None


class Move(Report):
    """A replica that is to leave. It is `waiting` while others of its workload move."""

    workload: str
    replica: str
    state: Literal["waiting", "blocked", "replacing", "stopping"]
    to: tuple[str, ...] = ()
    rejections: tuple[Rejection, ...] = ()

    @property
    def is_stranded(self) -> bool:
        """It stops under `break_first`, and the `rejections` say why it cannot start again."""
        return self.state == "stopping" and bool(self.rejections)


class Drain(Report):
    """`remaining` replicas are in the domain; `moves` shows the first of them, blocked first.

    So many are `stranded`: they stop under `break_first`, and have no room elsewhere.
    """

    state: Literal["draining", "blocked", "drained"]
    remaining: int
    moves: tuple[Move, ...] = ()
    stranded: int = 0


class FeedLoad(Report):
    """What a PDU would carry while another feed is out, at the least that cards can be set to."""

    domain: str
    counted_watts: float
    limit_watts: float | None
    over: bool


class HoldPreview(Report):
    """What a hold would do: close `nodes` nodes with `replicas` on them, and maybe drain them.

    For a feed that is out, `feeds` are the PDUs that carry its nodes.
    """

    domain: str
    nodes: int
    replicas: int
    drain: Drain | None = None
    warnings: tuple[str, ...] = ()
    feeds: tuple[FeedLoad, ...] = ()


class Shed(Report):
    """A replica that would be asked to stop, and the watts that this frees."""

    workload: str
    replica: str
    priority: int
    watts: float


class CapPreview(Report):
    """How a timed cap would be met, step by step, by what runs now and will outlast its start.

    The domain may draw `now_watts`, then `floor_watts` with its cards at their floors, then
    `shed_watts` without the `victims`, and then `minimum_watts` with its cards at their minimum.
    Steps that are not needed change nothing. `over_watts` would still be over `limit_watts`.
    """

    domain: str
    limit_watts: float
    now_watts: float
    floor_watts: float
    shed_watts: float
    minimum_watts: float
    over_watts: float
    victims: tuple[Shed, ...] = ()
    more_victims: int = 0
    warnings: tuple[str, ...] = ()

    def steps(self) -> Iterator[tuple[str, float]]:
        """The start, and each step that changes something, with the watts that may be drawn."""
        stopped = counted(len(self.victims) + self.more_victims, "preemptible replica")
        steps = {
            "lower power limits, at most to the floors": self.floor_watts,
            f"ask {stopped} to stop": self.shed_watts,
            "lower power limits toward the cards' minimum": self.minimum_watts,
        }
        before = self.now_watts
        yield "as it runs now", before
        for step, watts in steps.items():
            if watts < before:
                yield step, watts
                before = watts


class DomainStatus(Report):
    """`counted_watts` is `planned_watts` (with `other_watts`) plus the measured `excess_watts`.

    `measured_watts` is the last reading of the domain's own meter. `stale`: a meter that feeds
    the domain is stale. `held`: a hold on it, or on a domain around it, is in force.

    Controlled cards are planned at their floors, and their limits allow `steered_watts` more.
    `cap_watts` is the lowest cap that is being met, and `over_watts` what is still over its limit.

    `closed_nodes` of its nodes take nothing now, and `closed_by` has the first few causes. Where a
    cap above all its nodes leaves less than its own, it is `bound_by` that domain to `bound_watts`.
    """

    domain: str
    counted_watts: float
    limit_watts: float | None
    held: bool
    parent: str | None = None
    nodes: int = 0
    planned_watts: float = 0
    other_watts: float = 0
    excess_watts: float = 0
    cap_watts: float | None = None
    headroom_watts: float | None = None
    over: bool = False
    measured_watts: float | None = None
    reading_age_seconds: float | None = None
    stale: bool = False
    holds: tuple[HoldStatus, ...] = ()
    drain: Drain | None = None
    timed_caps: tuple[HoldStatus, ...] = ()
    control: bool = False
    steered_watts: float = 0
    over_watts: float = 0
    closed_nodes: int = 0
    closed_by: tuple[Closure, ...] = ()
    bound_by: str | None = None
    bound_watts: float | None = None


class FacilityStatus(Report):
    domains: tuple[DomainStatus, ...]
    warnings: tuple[str, ...] = ()


class MeterStatus(Report):
    """`watts` is the last known reading, and `error` why a later one is unknown.

    `excess_watts` is this meter's own peak above the plan. What counts against caps is its
    domain's `counted_excess_watts`, and `note` says why the two differ.
    """

    domain: str
    meter: str
    watts: float | None
    age_seconds: float | None
    stale: bool
    excess_watts: float = 0
    cards_only: bool = False
    error: str | None = None
    counted_excess_watts: float = 0
    note: str | None = None
