"""What the ledger holds: outcomes, so that a replay never decides anything again.

Each record is whole in itself, so the ledger may split a batch anywhere but before a `Rider`.
Stored ledgers must always replay: add fields only at the end and with a default, and never reuse
a tag. `format1` has the records that are only read.
"""

from typing import Literal

import msgspec

from wattshed.messages import Inventory
from wattshed.messages.teams import DEFAULT_TEAM

ReplicaState = Literal["placed", "ready", "stopping"]
MoveCause = Literal["drain", "lost", "replace", "update", "stopped"]
Labels = tuple[tuple[str, str], ...]


class Stored(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """Immutable, so that a snapshot can be written while the engine goes on."""


class Resources(Stored, frozen=True, cache_hash=True):
    """What one shard asks for."""

    gpus: float | None = None
    millicores: int = 0
    memory_bytes: int = 0
    gpu_models: tuple[str, ...] = ()
    declared_milliwatts: int | None = None
    gpu_shares: float | None = None
    gpu_memory_bytes: int = 0
    mig: str | None = None
    mix_models: bool = False
    allow_fragments: bool = False
    strategy: str = "evenly"
    affinity: str = "prefer_single_node"
    min_gpu_milliwatts: int | None = None


class Group(Stored, frozen=True):
    """Like shards of a replica. A replica's ranks run through its groups in order."""

    resources: Resources
    shards: int = 1
    name: str | None = None
    selector: Labels = ()
    nodes: tuple[str, ...] = ()
    exclude_nodes: tuple[str, ...] = ()


class Template(Stored, frozen=True, cache_hash=True):
    """All of a spec that decides where a replica may go. A change to it moves every replica."""

    groups: tuple[Group, ...]
    revision: int = 0
    selector: Labels = ()
    spread: str = "prefer"
    keep_within: str | None = None
    shards_per_node: int = 1

    @property
    def shards(self) -> int:
        return sum([group.shards for group in self.groups])


class Rules(Stored, frozen=True):
    """The rest of a spec: how the workload waits, and is moved, kept and given up."""

    owner: str | None = None
    lease_seconds: float | None = None
    on_expiry: str = "keep"
    max_moving: int = 1
    break_first: bool = False
    move: str = "replica"
    keep_replicas: bool = False
    queue: bool = False
    priority: int = 0
    team: str = DEFAULT_TEAM
    user: str | None = None
    limit_seconds: float | None = None
    preemptible: bool = False


class WorkloadStatus(Stored, frozen=True):
    """What changes of a workload besides its spec and its replicas.

    `wanted` is the number of replicas that is desired now, and `asked` the number in the spec.
    `issued` counts the replica ids given out. `current` are the revisions that need no update:
    new replicas get the first, and only an adoption of unlike replicas has more.

    Of the wanted replicas, `queued` wait in the line, where their age counts from `since`. Against
    its time limit count `ran_seconds`, and the time since it `started` unless it is preempted
    whole. Times are wall-clock.
    """

    wanted: int
    asked: int
    issued: int
    request_ids: tuple[str, ...] = ()
    current: tuple[int, ...] = (0,)
    phase: Literal["running", "orphaned", "timed_out"] = "running"
    change_ids: tuple[str, ...] = ()
    """The request ids of the last updates and replacements."""
    queued: int = 0
    since: float | None = None
    started: float | None = None
    ran_seconds: float = 0
    preempted_by: tuple[tuple[str, str], ...] = ()
    """The name and uid of the last few that took its place, newest last."""


class RejectionRecord(Stored, frozen=True):
    """Why `nodes` nodes were passed over, as numbers. Its constraint makes a sentence of them.

    `kind` is a reason code, perhaps with a dotted variant. `node` came nearest to fitting, and
    `cause` is the trace of the hold or reading that decided. A `tentative` record describes that
    node after earlier shards of the same request.
    """

    kind: str
    nodes: int
    domain: str | None = None
    node: str | None = None
    numbers: tuple[float, ...] = ()
    text: str = ""
    cause: str | None = None
    tentative: bool = False


class Allocation(Stored, frozen=True):
    """One shard's place, and all that it holds there.

    `cards` are pairs of a card's id and milli-shares of it. A `kept` shard ran in the replica
    before this one, and goes on running.
    """

    rank: int
    node: str
    agent: str
    cards: tuple[tuple[str, int], ...]
    millicores: int = 0
    memory_bytes: int = 0
    declared_milliwatts: int | None = None
    kept: bool = False
    min_gpu_milliwatts: int | None = None


class Replica(Stored, frozen=True):
    """A replica and its replacements share an `index`.

    A `remnant` has handed its other shards to its replacement, and cannot serve alone.
    """

    id: str
    index: int
    state: ReplicaState
    allocations: tuple[Allocation, ...]
    rejections: tuple[RejectionRecord, ...] = ()
    replaces: str | None = None
    cause: MoveCause | None = None
    revision: int = 0
    remnant: bool = False
    preempted_by: str | None = None


class PendingReplacement(Stored, frozen=True):
    """An index that is wanted and has no replica. One that an update added `replaces` none."""

    index: int
    replaces: str | None
    cause: MoveCause
    revision: int = 0


class Placed(Stored, frozen=True, tag="workload"):
    """A new workload, or in a snapshot one as it then stood."""

    name: str
    uid: str
    trace_id: str | None
    templates: tuple[Template, ...]
    rules: Rules
    status: WorkloadStatus
    replicas: tuple[Replica, ...]


class Changed(Stored, frozen=True, tag="change"):
    """A change to a workload, whose size does not depend on the workload's.

    `put` adds or overwrites replicas, and `gone` frees them. `pending` adds to the indexes that
    wait for a replica, and `settled` takes from them.
    """

    name: str
    put: tuple[Replica, ...] = ()
    gone: tuple[str, ...] = ()
    status: WorkloadStatus | None = None
    pending: tuple[PendingReplacement, ...] = ()
    settled: tuple[int, ...] = ()
    templates: tuple[Template, ...] | None = None
    rules: Rules | None = None


class Freed(Stored, frozen=True, tag="freed"):
    """Of queued work that ran, the line learns from `ran_seconds`."""

    name: str
    ran_seconds: float | None = None


class NodeSeen(Stored, frozen=True, tag="node"):
    inventory: Inventory


class NodeLost(Stored, frozen=True, tag="node_lost"):
    """`last_heard` is wall-clock time. With None, the node is back."""

    name: str
    last_heard: float | None


class NodeRemoved(Stored, frozen=True, tag="node_removed"):
    name: str


class MeterNoted(Stored, frozen=True, tag="meter_load"):
    """For the next leader: a meter's last reading, and its peak and last sample if it has any.

    A sample is a pair of watts, as in `meters.Sample`: the load, and its correction.
    """

    domain: str
    name: str
    cards_only: bool
    stale: bool
    watts: float | None
    samples: tuple[tuple[float, float], ...]


class MeterRemoved(Stored, frozen=True, tag="meter_removed"):
    domain: str
    name: str


class FacilitySeen(Stored, frozen=True, tag="facility"):
    """Every later decision honours this revision of the facility's journal."""

    revision: int


class MinutePassed(Stored, frozen=True, tag="minute"):
    """Ages the request ids of released workloads."""


class SpentIds(Stored, frozen=True, tag="spent_ids"):
    """In a snapshot: digests of request ids that were released `minutes_ago`."""

    minutes_ago: int
    digests: bytes


class Learned(Stored, frozen=True, tag="learned"):
    """In a snapshot: what packing has learned. Its form is packing's own, and may be dropped."""

    memory: bytes


class RunsNoted(Stored, frozen=True, tag="runs"):
    """In a snapshot: how long a user's last jobs ran, oldest first."""

    team: str
    user: str | None
    seconds: tuple[float, ...]


class UsageNoted(Stored, frozen=True, tag="usage"):
    """Each team's faded GPU-seconds and joules at the wall-clock time `at`, for the next leader."""

    at: float
    teams: tuple[tuple[str, float, float], ...]


class RevisionsTaken(Stored, frozen=True, tag="limit_revisions"):
    """A leader may number power limits up to `last`, so the next one begins above it."""

    last: int


class Recorded(Stored, frozen=True, tag="history"):
    """An encoded item of history, which the ledger keeps until it is in its `lane`'s stream."""

    lane: int
    item: bytes


class Shipped(Stored, frozen=True, tag="shipped"):
    """The oldest items of a lane have reached their stream, or were given up."""

    lane: int
    count: int


class Epoch(Stored, frozen=True, tag="epoch"):
    """A new leader's first record, or with `resigned` a leader's last.

    `ledger` is an id that a restore changes. A `paused` cell waits for its operator to resume it.
    """

    number: int
    resigned: bool = False
    ledger: str = ""
    paused: bool = False


Record = (
    Placed
    | Changed
    | Freed
    | NodeSeen
    | NodeLost
    | NodeRemoved
    | MeterNoted
    | MeterRemoved
    | FacilitySeen
    | MinutePassed
    | SpentIds
    | Learned
    | RunsNoted
    | UsageNoted
    | RevisionsTaken
    | Recorded
    | Shipped
    | Epoch
)


class Rider(bytes):
    """An encoded record that must be stored in the same append as the one before it."""


encode = msgspec.msgpack.Encoder().encode
