"""What a constraint may say, and what it is shown."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import ClassVar, NamedTuple

import numpy as np
from msgspec import Struct

from wattshed_services.allocator.engine.constraints.needs import Needs
from wattshed_services.allocator.engine.index.cluster import ClusterIndex
from wattshed_services.allocator.engine.index.domains import Domain
from wattshed_services.allocator.engine.index.holds import Holds
from wattshed_services.allocator.engine.index.pools import Rows
from wattshed_services.allocator.engine.index.transaction import Assignment, Transaction
from wattshed_services.allocator.engine.model.arrays import Floats, Ints, Mask
from wattshed_services.allocator.engine.model.nodes import NEVER, Node, Pool
from wattshed_services.allocator.engine.model.records import Group, RejectionRecord, Template

FITS = 127
"""The verdict of a pool that no constraint turns down."""

DOMAINS_NAMED = 3
_CHARACTERS_KEPT = 200


@dataclass(slots=True)
class Context:
    """One search. `siblings` counts, by domain, the workload's replicas that have a shard in it.

    `holds` are as of when the work would start, and `ends` is the wall-clock end of its time
    limit. `also_held` are domains that a preview supposes to be held, and `preferred` nodes come
    before all others.
    """

    index: ClusterIndex
    transaction: Transaction
    template: Template
    now: float
    holds: Holds
    ends: float = NEVER
    also_held: Collection[Domain] = ()
    preferred: Collection[Node] = ()
    siblings: Ints | None = field(default=None, init=False)

    def count_replica(self, nodes: Iterable[Node], change: int = 1) -> None:
        """Add one sibling, or with a `change` of -1 take it away."""
        if self.template.spread == "none":
            return
        domains = self.index.domains
        if self.siblings is None:
            self.siblings = np.zeros(len(domains.all), np.int64)
        for index in {domain.index for node in nodes for domain in domains.of[node].domains}:
            self.siblings[index] += change


class Evidence(Struct, gc=False):
    """What a constraint explains itself from: it has turned down `nodes` nodes.

    `missed` marks their best pools, and `power_units` is by pool the least that the shard adds.
    """

    context: Context
    group: Group
    needs: Needs
    nodes: int
    missed: Mask
    power_units: Ints

    def first(self) -> Pool:
        return self.context.index.arrays.pools[int(self.missed.argmax())]

    def nearest(self, amount: int) -> Pool:
        """The missed pool that has the most of one of the `amounts`."""
        arrays, pools = self.context.index.arrays, self.missed.nonzero()[0]
        return arrays.pools[pools.item(arrays.amounts[amount].take(pools).argmax())]

    def missed_nodes(self) -> Ints:
        arrays, pools = self.context.index.arrays, self.missed.nonzero()[0]
        return pools if arrays.one_pool_each else np.unique(arrays.node[pools])

    def record(
        self, kind: str, pool: Pool, numbers: tuple[float, ...] = (), text: str = ""
    ) -> RejectionRecord:
        node, tentative = pool.node, self.context.transaction.changes(pool.node)
        return RejectionRecord(
            kind, self.nodes, None, node.name, numbers, text and cut(text), None, tentative
        )


class Constraint:
    """Every method has a default that lets all through, so a subclass has only those it needs.

    A filter gives a mask of what it turns down, or None. Filters only shortlist and explain, and
    may let too much through. `allows` has the last word on each shard.
    """

    reason: ClassVar[str]
    """The public reason code. Each `kind` of its records starts with it."""
    order: ClassVar[int]
    """From 1 to 126, and its own. A node counts under the first reason that applies."""
    is_temporary: ClassVar[bool] = False
    """Whether it closes nodes for a time. A refusal leads with it if one of those has room."""
    comes_last: ClassVar[bool] = False
    """Whether a node that it turns down has room, which makes it the cause of a refusal."""

    # Vector filters, from the least often asked to the most.

    def filter_builds(self, needs: Needs) -> Mask | None:
        """By build of pool, whatever is free. Asked once for a shape."""
        return None

    def filter_all(self, index: ClusterIndex) -> Mask | None:
        """By node, for every request. Asked again when a node or a meter turns."""
        return None

    def least_amounts(self, needs: Needs) -> Mapping[int, int]:
        """The `amounts` that a pool must have free. The cheapest form of `filter_pools`."""
        return {}

    def filter_pools(self, needs: Needs, rows: Rows) -> Mask | None:
        """By row. Asked for each shape, of the pools that have changed since it was last used."""
        return None

    def filter_nodes(self, context: Context, group: Group) -> Mask | None:
        """By node. Asked once for a request."""
        return None

    def filter_next(self, context: Context, needs: Needs, power_units: Ints) -> Mask | None:
        """By pool. Asked before each replica."""
        return None

    # The exact check.

    def allows(self, transaction: Transaction, assignment: Assignment) -> bool:
        return True

    # Upper bounds, which let a search say "no room" without trying every way.

    def bound_pools(self, needs: Needs, rows: Rows) -> Ints | None:
        """By row: the most shards that the pool could take."""
        return None

    def bound_together(self, context: Context, room: "Candidates") -> Floats:
        """`room.shards`, scaled down where pools cannot all take theirs at once."""
        return room.shards

    # The explanation.

    def explain(self, evidence: Evidence) -> Iterable[RejectionRecord]:
        return (evidence.record(self.reason, evidence.first()),)

    def sentence(self, record: RejectionRecord) -> str:
        """The ledger stores only the record, so the words may change."""
        return record.text or record.kind

    def room(self, record: RejectionRecord) -> tuple[int | None, int | None]:
        """Where the sentence says "room for 11 of 64": those two numbers."""
        return None, None


class Candidates(NamedTuple):
    """Open `pools`, which could take so many `shards` each, and `most` at the very most."""

    needs: Needs
    pools: Ints
    rows: Rows
    power_units: Ints
    shards: Floats
    most: int


def scaled_down(shards: Floats, groups: Ints, most: Floats) -> Floats:
    """Each group scaled down to its bound. Groups nest, so only their sums matter further out."""
    total = np.bincount(groups, shards)
    scaled: Floats = shards * np.minimum(1, most / np.maximum(total, 1e-6))[groups]
    return scaled


def largest_domains(evidence: Evidence, domain_of: Ints) -> Sequence[tuple[Domain, int]]:
    """The domains that close the missed nodes, each with how many, the most first."""
    domains = evidence.context.index.domains.all
    counts = np.bincount(domain_of[evidence.missed_nodes()])
    pairs = [(domains[index], counts.item(index)) for index in counts.nonzero()[0].tolist()]
    return sorted(pairs, key=lambda pair: (-pair[1], pair[0].name))


def cut(text: str) -> str:
    return text.strip()[:_CHARACTERS_KEPT]


def spoken(domain: str | None) -> str:
    return (domain or "").replace(":", " ", 1)


def clock_time(wall: float) -> str:
    return f"{datetime.fromtimestamp(wall, UTC):%Y-%m-%d %H:%M:%S}Z"


def them(record: RejectionRecord) -> str:
    return f"{record.node}" if record.nodes == 1 else f"{record.node} and {record.nodes - 1} more"


def nearest_has(record: RejectionRecord, what: str) -> str:
    """What only this request's own earlier shards have brought about is not given as a fact."""
    nearest = record.node if record.nodes == 1 else f"the nearest, {record.node},"
    if record.tentative:
        return f"{nearest} would have {what} after this request's earlier shards"
    return f"{nearest} has {what}"
