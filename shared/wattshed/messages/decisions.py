"""What the allocator answers."""

from datetime import datetime
from typing import Any, Literal

from wattshed.messages._base import Report

ReplicaState = Literal["placed", "ready", "stopping"]


class Rejection(Report, gc=False):
    """Why some nodes were passed over, or why a replica failed as a whole.

    Of a whole that did not fit, there was `room_for` so many of the `wanted` replicas or shards.
    """

    reason: str
    domain: str | None
    nodes: int
    message: str
    room_for: int | None = None
    wanted: int | None = None


class GrantedCard(Report, gc=False):
    """`share` is a decimal string, and `memory_bytes` that share of the card's memory.

    A controlled card has its present `limit_watts`, and is `limited_by` the cap of that domain.
    """

    id: str
    share: str
    model: str
    vendor: str
    memory_bytes: int | None = None
    limit_watts: float | None = None
    limited_by: str | None = None


class Shard(Report, gc=False):
    """All that a launch needs. `cores` are the ids that the agent owns, where it says.

    `env_by_index` can be used in place of `env`, for programs that take no UUID. It is null where
    an index might name another card. A `kept` shard runs already, as part of the replica that
    this one replaces.
    """

    rank: int
    node: str
    agent: str
    address: str | None = None
    gpus: tuple[GrantedCard, ...] = ()
    cpus: float = 0
    cores: tuple[int, ...] = ()
    memory_bytes: int = 0
    env: dict[str, str] = {}
    env_by_index: dict[str, str] | None = None
    group: str | None = None
    kept: bool = False


class Replica(Report, gc=False):
    """`degraded`: a card of it is unhealthy or gone, or a node of it is lost.

    An `outdated` replica has a spec from before an update, and is to be replaced. One that was
    `preempted_by` another workload is asked to stop, and then waits again.
    """

    id: str
    state: ReplicaState
    replaces: str | None = None
    shards: tuple[Shard, ...] = ()
    degraded: bool = False
    rejections: tuple[Rejection, ...] = ()
    outdated: bool = False
    preempted_by: str | None = None


class Waiting(Report, gc=False):
    """So many `replicas` are in the line, whose first `position` is 1.

    `expected_start` follows from time limits, and is null where those do not say. Room is being
    kept for a workload that is `reserved`. `victims` have been asked to stop for it.
    """

    position: int
    since: datetime
    expected_start: datetime | None = None
    replicas: int = 1
    reserved: bool = False
    victims: tuple[str, ...] = ()


class Decision(Report, gc=False):
    """A workload as it now stands, or the refusal of what was asked for it.

    `spec` is what `place` or `update` would take for it. Of the `wanted` replicas, so many are
    `ready`, and so many `degraded`. `explain` and `update` also give `blocked`: why a replacement
    that is due has no place yet. A `partial` decision lists only the replicas that have changed,
    and the ids of those that are `gone`. `released` marks the last that is told of a workload.

    A workload that is `waiting` with no replica is not `accepted`, and its `rejections` say why it
    cannot start now. At its `deadline` it is asked to stop, and is `timed_out`.
    """

    workload: str
    uid: str | None
    accepted: bool
    trace_id: str | None = None
    replicas: tuple[Replica, ...] = ()
    rejections: tuple[Rejection, ...] = ()
    owner: str | None = None
    orphaned: bool = False
    dry_run: bool = False
    blocked: tuple[Rejection, ...] = ()
    spec: dict[str, Any] | None = None
    wanted: int = 0
    ready: int = 0
    degraded: int = 0
    warnings: tuple[str, ...] = ()
    partial: bool = False
    gone: tuple[str, ...] = ()
    released: bool = False
    waiting: Waiting | None = None
    deadline: datetime | None = None
    timed_out: bool = False
    preempted_by: str | None = None


class Released(Report):
    """`released` is false where there was nothing, or only a namesake, to release."""

    workload: str
    released: bool


class ErrorDetail(Report):
    code: str
    message: str
    retry: bool = False


class ErrorReply(Report):
    """The answer to any request that is invalid or cannot be served now."""

    error: ErrorDetail
