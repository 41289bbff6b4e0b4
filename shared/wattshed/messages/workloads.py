"""What controllers ask for."""

import re
from collections.abc import Sequence
from typing import Literal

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


class Workload(Request, gc=False):
    """Replicas of one or more shards, each shard on its own node. Resources are per shard."""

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
    strategy: Literal["evenly", "fill"] = "evenly"
    allow_fragments: bool = False
    affinity: Literal["prefer_single_node", "single_node", "interleaved"] = "prefer_single_node"
    selector: dict[str, str] = {}
    spread: Literal["prefer", "strict", "none"] = "prefer"
    keep_within: Literal["site", "room", "row", "rack", "pdu"] | None = None
    max_moving: int = 1
    break_first: bool = False
    owner: str | None = None
    lease: Duration | None = None
    on_expiry: Literal["keep", "release"] = "keep"
    request_id: str | None = None

    def __post_init__(self) -> None:
        check_given(self, check_name, "name", "mig", "owner", "request_id")
        # A share that is too fine is off every quantum, which is a refusal and not an error.
        check_given(self, parse_thousandths, "gpus", "gpu_shares")
        check_given(self, parse_milli, "cpus")
        check_given(self, parse_bytes, "memory", "gpu_memory")
        check_given(self, parse_watts, "watts")
        check_range("replicas", self.replicas, 1, limits.REPLICAS)
        check_range("shards", self.shards, 1, limits.SHARDS)
        check_range("replicas x shards", self.replicas * self.shards, 1, limits.SHARDS_IN_ALL)
        check_range("max_moving", self.max_moving, 1, limits.REPLICAS)
        if self.lease is not None and checked("lease", parse_seconds, self.lease) < 1:
            raise InvalidRequest("lease: is under a second; use 1s or more, or leave it out")
        if self.selector:
            self.selector = checked("selector", clean_labels, self.selector)
        self._check_cards()

    def _check_cards(self) -> None:
        if self.gpus and self.gpu_shares:
            raise InvalidRequest("gpu_shares: cannot stand beside gpus; give one of the two")
        if self.mig and (self.gpu_shares or parse_thousandths(self.gpus or 0) % MILLI):
            raise InvalidRequest("mig: a slice is granted whole; give gpus as a count of slices")
        if self.gpu_models:
            self.gpu_models = _models(self.gpu_models)
        check_names("gpu_models", self.gpu_models, limits.MODELS)
        cards = self.gpus or self.gpu_shares or self.mig or parse_bytes(self.gpu_memory or 0)
        if not (cards or self.cpus or parse_bytes(self.memory)):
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


class AdoptedCard(Request):
    """A card that is in use: all of it, or `share`."""

    id: str
    share: float | None = None

    def __post_init__(self) -> None:
        checked("id", check_name, self.id)
        if self.share is not None and not checked("share", parse_milli, self.share):
            raise InvalidRequest("share: is 0; leave the card out, or give its share")


class AdoptedShard(Request):
    """Where a shard runs. A card is its id or its `cuda0`-style name."""

    node: str
    agent: str | None = None
    gpus: tuple[str | AdoptedCard, ...] = ()

    def __post_init__(self) -> None:
        check_given(self, check_name, "node", "agent")
        check_names("gpus", [c if isinstance(c, str) else c.id for c in self.gpus], limits.CARDS)


class AdoptedReplica(Request):
    shards: tuple[AdoptedShard, ...]


class Adoption(Request):
    """A workload that already runs: one shard by `node` and `gpus`, or many by `replicas`."""

    name: str
    node: str | None = None
    agent: str | None = None
    gpus: tuple[str | AdoptedCard, ...] = ()
    replicas: tuple[AdoptedReplica, ...] = ()
    cpus: float = 0
    memory: Size = 0
    watts: Power | None = None
    owner: str | None = None
    request_id: str | None = None

    def __post_init__(self) -> None:
        check_given(self, check_name, "name", "node", "agent", "owner", "request_id")
        check_given(self, parse_milli, "cpus")
        check_given(self, parse_bytes, "memory")
        check_given(self, parse_watts, "watts")
        if bool(self.node) == bool(self.replicas) or (self.replicas and (self.gpus or self.agent)):
            raise InvalidRequest(
                "say where it runs: either node and gpus, or replicas with their shards"
            )
        layout = self.layout
        shards = len(layout[0].shards)
        check_range("the number of replicas", len(layout), 1, limits.REPLICAS)
        check_range("the number of shards", shards, 1, limits.SHARDS)
        check_range("replicas x shards", len(layout) * shards, 1, limits.SHARDS_IN_ALL)
        for replica in layout:
            if not len({shard.node for shard in replica.shards}) == len(replica.shards) == shards:
                raise InvalidRequest(
                    "replicas: each needs the same number of shards, each on a different node"
                )

    @property
    def layout(self) -> tuple[AdoptedReplica, ...]:
        if self.node is None:
            return self.replicas
        return (AdoptedReplica((AdoptedShard(self.node, self.agent, self.gpus),)),)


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


class Stopped(ReplicaRef):
    """With no replica named: those asked to stop, or with `force` all of them."""

    force: bool = False


class Scale(WorkloadRef, kw_only=True):
    """Scaling down asks the replicas in `stop` to stop, and then the newest."""

    replicas: int
    stop: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("replicas", self.replicas, 0, limits.REPLICAS)
        check_names("stop", self.stop, limits.REPLICAS)
