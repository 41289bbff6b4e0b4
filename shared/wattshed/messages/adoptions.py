"""What already runs, as operators and controllers report it."""

from collections import Counter
from typing import Self

from wattshed import limits
from wattshed._input.strict import convert
from wattshed.errors import InvalidRequest
from wattshed.messages._base import Request, check_given, check_names, check_range, checked
from wattshed.messages.decisions import Decision, ReplicaState, Shard
from wattshed.messages.workloads import Update, WorkloadRef
from wattshed.names import check_name
from wattshed.units import Power, Size, parse_bytes, parse_milli, parse_watts


class AdoptedCard(Request):
    """A card that is in use: all of it, or `share`."""

    id: str
    share: float | None = None

    def __post_init__(self) -> None:
        checked("id", check_name, self.id)
        if self.share is not None and not checked("share", parse_milli, self.share):
            raise InvalidRequest("share: is 0; leave the card out, or give its share")


class AdoptedShard(Request):
    """Where a shard runs. A card is its id or its `cuda0`-style name.

    `cpus`, `memory` and `watts` are for a shard that differs from the adoption's own.
    """

    node: str
    agent: str | None = None
    gpus: tuple[str | AdoptedCard, ...] = ()
    cpus: float | None = None
    memory: Size | None = None
    watts: Power | None = None

    def __post_init__(self) -> None:
        check_given(self, check_name, "node", "agent")
        check_names("gpus", [c if isinstance(c, str) else c.id for c in self.gpus], limits.CARDS)
        _check_amounts(self)


class AdoptedReplica(Request):
    """All but `shards` are for a replica that Wattshed once placed, and keep it as it was."""

    shards: tuple[AdoptedShard, ...]
    id: str | None = None
    state: ReplicaState = "ready"
    replaces: str | None = None
    outdated: bool = False

    def __post_init__(self) -> None:
        check_given(self, check_name, "id", "replaces")


class Adoption(Request):
    """A workload that already runs: one shard by `node` and `gpus`, or many by `replicas`.

    Replacements are placed by `spec`, or else like the replica that they replace. With a `uid`,
    it is a workload that Wattshed once placed, and a paused cell takes it over an older record.
    The workloads that it `supersedes` are released in the same step, unless it is refused.
    """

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
    uid: str | None = None
    spec: Update | None = None
    team: str | None = None
    user: str | None = None
    supersedes: tuple[WorkloadRef, ...] = ()

    def __post_init__(self) -> None:
        check_given(self, check_name, "name", "node", "agent", "owner", "request_id", "uid")
        check_given(self, check_name, "team", "user")
        _check_amounts(self)
        check_range("the length of supersedes", len(self.supersedes), 0, limits.SHARDS_IN_ALL)
        is_empty = self.spec and not (self.node or self.replicas or self.gpus or self.agent)
        if is_empty:
            return
        if bool(self.node) == bool(self.replicas) or (self.replicas and (self.gpus or self.agent)):
            raise InvalidRequest(
                "say where it runs: either node and gpus, or replicas with their shards"
            )
        layout = self.layout
        # A workload in the midst of a move has its replacements too.
        check_range(
            "the number of replicas", len(layout), 1, limits.REPLICAS * (1 + bool(self.uid))
        )
        for replica in layout:
            check_range("the number of shards", len(replica.shards), 1, limits.SHARDS)
        shards = sum(len(replica.shards) for replica in layout)
        check_range("replicas x shards", shards, 1, limits.SHARDS_IN_ALL * (1 + bool(self.uid)))
        for repeated, count in Counter(r.id for r in layout if r.id).most_common(1):
            if count > 1:
                raise InvalidRequest(f"replicas: the id {repeated!r} is repeated; list each once")

    @property
    def layout(self) -> tuple[AdoptedReplica, ...]:
        if self.node is None:
            return self.replicas
        return (AdoptedReplica((AdoptedShard(self.node, self.agent, self.gpus),)),)

    @classmethod
    def of(cls, decision: Decision) -> Self:
        """A workload as a listing or a watch showed it."""
        if decision.uid is None or decision.partial or decision.dry_run:
            raise InvalidRequest(
                f"{decision.workload!r} is a refusal, a dry run or only part of a workload; "
                "adopt what `wattshed workloads -o json` prints"
            )
        replicas = tuple(
            AdoptedReplica(tuple(map(_shard, r.shards)), r.id, r.state, r.replaces, r.outdated)
            for r in decision.replicas
        )
        spec = None if decision.spec is None else convert(decision.spec, Update, "spec")
        name, owner = decision.workload, decision.owner
        return cls(name, replicas=replicas, owner=owner, uid=decision.uid, spec=spec)


def _shard(shard: Shard) -> AdoptedShard:
    cards = tuple(AdoptedCard(card.id, float(card.share)) for card in shard.gpus)
    return AdoptedShard(shard.node, shard.agent, cards, shard.cpus, f"{shard.memory_bytes}B")


def _check_amounts(adopted: Adoption | AdoptedShard) -> None:
    check_given(adopted, parse_milli, "cpus")
    check_given(adopted, parse_bytes, "memory")
    check_given(adopted, parse_watts, "watts")
