"""What the allocator answers."""

from typing import Literal

from wattshed.messages._base import Report

ReplicaState = Literal["placed", "ready", "stopping"]


class Rejection(Report):
    """Why some nodes were passed over, or why a replica failed as a whole."""

    reason: str
    domain: str | None
    nodes: int
    message: str


class GrantedCard(Report):
    """`share` is a decimal string, and `memory_bytes` that share of the card's memory."""

    id: str
    share: str
    model: str
    vendor: str
    memory_bytes: int | None = None


class Shard(Report):
    """All that a launch needs. `cores` are the ids that the agent owns, where it says.

    `env_by_index` can be used in place of `env`, for programs that take no UUID. It is null where
    an index might name another card.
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


class Replica(Report):
    """`degraded`: a card of it is unhealthy or gone, or a node of it is lost."""

    id: str
    state: ReplicaState
    replaces: str | None = None
    shards: tuple[Shard, ...] = ()
    degraded: bool = False
    rejections: tuple[Rejection, ...] = ()


class Decision(Report):
    """A workload as it now stands, or the refusal of what was asked for it.

    `explain` also gives `blocked`: why a replacement that is due has no place yet.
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
