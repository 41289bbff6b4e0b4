"""What controllers ask for."""

import re
from collections.abc import Sequence
from typing import Literal

from msgspec.structs import fields

from wattshed import limits
from wattshed.errors import InvalidRequest
from wattshed.messages._base import Request, check_given, check_names, check_range, checked
from wattshed.names import check_name, clean_labels
from wattshed.units import (
    MILLI,
    Duration,
    Power,
    Size,
    parse_bytes,
    parse_milli,
    parse_seconds,
    parse_thousandths,
    parse_watts,
)

Strategy = Literal["evenly", "fill"]
Affinity = Literal["prefer_single_node", "single_node", "interleaved"]


class ShardGroup(Request, gc=False):
    """The like shards of a gang that has several kinds, such as its launcher or its workers."""

    name: str
    shards: int = 1
    gpus: float | None = None
    gpu_shares: float | None = None
    gpu_memory: Size | None = None
    mig: str | None = None
    cpus: float = 0
    memory: Size = 0
    watts: Power | None = None
    gpu_models: tuple[str, ...] = ()
    mix_models: bool = False
    strategy: Strategy = "evenly"
    allow_fragments: bool = False
    affinity: Affinity = "prefer_single_node"
    selector: dict[str, str] = {}
    nodes: tuple[str, ...] = ()
    exclude_nodes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        _check_shards(self)
        _check_it_asks(self)


class Workload(Request, gc=False):
    """Replicas of one or more shards. Resources are per shard, here or in each of the `groups`."""

    name: str
    replicas: int = 1
    shards: int = 1
    gpus: float | None = None
    gpu_shares: float | None = None
    gpu_memory: Size | None = None
    mig: str | None = None
    cpus: float = 0
    memory: Size = 0
    watts: Power | None = None
    gpu_models: tuple[str, ...] = ()
    mix_models: bool = False
    strategy: Strategy = "evenly"
    allow_fragments: bool = False
    affinity: Affinity = "prefer_single_node"
    selector: dict[str, str] = {}
    spread: Literal["prefer", "strict", "none"] = "prefer"
    keep_within: Literal["site", "room", "row", "rack", "pdu"] | None = None
    max_moving: int = 1
    break_first: bool = False
    owner: str | None = None
    lease: Duration | None = None
    on_expiry: Literal["keep", "release"] = "keep"
    request_id: str | None = None
    groups: tuple[ShardGroup, ...] = ()
    shards_per_node: int = 1
    move: Literal["replica", "shard"] = "replica"
    keep_replicas: bool = False
    queue: bool = False
    priority: int = 0
    team: str | None = None
    user: str | None = None
    time_limit: Duration | None = None
    preemptible: bool = False
    min_gpu_watts: Power | None = None
    nodes: tuple[str, ...] = ()
    exclude_nodes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        self._check(self.replicas, least_replicas=1)

    def _check(self, replicas: int, least_replicas: int) -> None:
        _check_shards(self)
        check_given(self, check_name, "owner", "request_id", "team", "user")
        check_given(self, parse_watts, "min_gpu_watts")
        check_range("priority", self.priority, -limits.PRIORITY - 1, limits.PRIORITY)
        check_range("replicas", replicas, least_replicas, limits.REPLICAS)
        shards = self._check_groups() if self.groups else self.shards
        check_range("replicas x shards", replicas * shards, least_replicas, limits.SHARDS_IN_ALL)
        check_range("max_moving", self.max_moving, 1, limits.REPLICAS)
        check_range("shards_per_node", self.shards_per_node, 1, limits.SHARDS)
        for key, duration in (("lease", self.lease), ("time_limit", self.time_limit)):
            if duration is not None and checked(key, parse_seconds, duration) < 1:
                raise InvalidRequest(f"{key}: is under a second; use 1s or more, or leave it out")
        if not self.groups:
            _check_it_asks(self)

    def _check_groups(self) -> int:
        """Gives their shards."""
        check_range("the number of groups", len(self.groups), 1, limits.GROUPS)
        for field in fields(ShardGroup)[1:]:
            if field.name != "selector" and getattr(self, field.name) != field.default:
                raise InvalidRequest(
                    f"{field.name}: cannot stand beside groups; give it in each group that needs it"
                )
        if len({group.name for group in self.groups}) < len(self.groups):
            raise InvalidRequest("groups: two have the same name; give each its own")
        shards = sum(group.shards for group in self.groups)
        check_range("the shards of all groups", shards, 1, limits.SHARDS)
        return shards


class Update(Workload, kw_only=True):
    """A placed workload's whole new spec.

    Without `replicas`, `owner`, `team` or `user`, those stay as they are. With a `uid`, it does
    nothing to a namesake. A repeat with the same `request_id` does nothing.
    """

    replicas: int | None = None  # type: ignore[assignment]
    uid: str | None = None

    def __post_init__(self) -> None:
        check_given(self, check_name, "uid")
        self._check(self.replicas or 0, least_replicas=0)


def _check_shards(asked: Workload | ShardGroup) -> None:
    check_given(asked, check_name, "name", "mig")
    # A share that is too fine is off every quantum, which is a refusal and not an error.
    check_given(asked, parse_thousandths, "gpus", "gpu_shares")
    check_given(asked, parse_milli, "cpus")
    check_given(asked, parse_bytes, "memory", "gpu_memory")
    check_given(asked, parse_watts, "watts")
    check_range("shards", asked.shards, 1, limits.SHARDS)
    if asked.selector:
        asked.selector = checked("selector", clean_labels, asked.selector)
    check_names("nodes", asked.nodes, limits.NODES)
    check_names("exclude_nodes", asked.exclude_nodes, limits.NODES)
    if asked.gpus and asked.gpu_shares:
        raise InvalidRequest("gpu_shares: cannot stand beside gpus; give one of the two")
    if asked.mig and (asked.gpu_shares or parse_thousandths(asked.gpus or 0) % MILLI):
        raise InvalidRequest("mig: a slice is granted whole; give gpus as a count of slices")
    if asked.gpu_models:
        asked.gpu_models = _models(asked.gpu_models)
        check_names("gpu_models", asked.gpu_models, limits.MODELS)


def _check_it_asks(asked: Workload | ShardGroup) -> None:
    cards = asked.gpus or asked.gpu_shares or asked.mig or parse_bytes(asked.gpu_memory or 0)
    if not (cards or asked.cpus or parse_bytes(asked.memory)):
        raise InvalidRequest(
            "asks for nothing; give gpus, gpu_shares, gpu_memory, mig, cpus or memory"
        )


def _models(written: str | Sequence[str]) -> tuple[str, ...]:
    """`"A100, H100"` is two models, whether it stands alone or in a list."""
    entries = [written] if isinstance(written, str) else written
    return tuple(model for entry in entries for model in _split(entry))


def _split(entry: str) -> list[str]:
    parts = (part.strip() for part in re.split("[,;]", entry, maxsplit=10 * limits.MODELS))
    return [part for part in parts if part] or [entry]


class WorkloadRef(Request):
    """A placed workload. With a `uid`, the request does nothing to a namesake."""

    name: str
    uid: str | None = None

    def __post_init__(self) -> None:
        check_given(self, check_name, "name", "uid")


class ReplicaRef(WorkloadRef):
    """One replica of a workload; with none named, those that the request can apply to."""

    replica: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_given(self, check_name, "replica")


class Replace(ReplicaRef, kw_only=True):
    """With no replica named, the oldest. A repeat with the same `request_id` moves no other."""

    request_id: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_given(self, check_name, "request_id")


class Ready(ReplicaRef, kw_only=True):
    """With `brief`, the answer is `partial`, and costs the same however large the workload is."""

    brief: bool = False


class Stopped(ReplicaRef):
    """With no replica named: those asked to stop, or with `force` all of them."""

    force: bool = False
    brief: bool = False


class Scale(WorkloadRef, kw_only=True):
    """Scaling down asks the replicas in `stop` to stop, and then the newest."""

    replicas: int
    stop: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("replicas", self.replicas, 0, limits.REPLICAS)
        check_names("stop", self.stop, limits.REPLICAS)
