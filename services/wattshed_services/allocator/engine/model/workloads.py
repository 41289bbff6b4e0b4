"""A workload: what is wanted of it, and the replicas that it has.

A replica and its replacements share an index. The newest of them that is whole and not stopping
is the index's head. So when a replacement fails, the replica before it is simply the head again.
"""

from collections.abc import Iterator, Mapping
from types import MappingProxyType

from wattshed.errors import InvalidRequest
from wattshed_services.allocator.engine.model import specs
from wattshed_services.allocator.engine.model.nodes import NEVER
from wattshed_services.allocator.engine.model.records import (
    Changed,
    PendingReplacement,
    Placed,
    Replica,
    Template,
)

_REPLICAS_IN_A_RECORD = 128
_SHARDS_IN_A_RECORD = 1_024
_NONE_PENDING: Mapping[int, PendingReplacement] = MappingProxyType({})


def replica_id(uid: str, number: int) -> str:
    return f"{uid[:12]}-{number}"


def replica_number(uid: str, text: str) -> int | None:
    """None for an id that this workload could not have issued."""
    digits = text.rpartition("-")[2]
    if not (digits.isascii() and digits.isdigit() and len(digits) < 10):
        return None
    return int(digits) if text == replica_id(uid, int(digits)) else None


class ReplicaIndex:
    """A workload's replicas by index, so that a report on one costs the same however many it has.

    An index is `moving` while it has several replicas, or a replacement that is not yet ready.
    """

    def __init__(self, replicas: Mapping[str, Replica]) -> None:
        self.members: dict[int, dict[str, Replica]] = {}
        self.moving: dict[int, None] = {}
        self.ready = 0
        self.degraded: set[str] = set()
        self.degraded_as_of = -1
        """The `State.health_version` that `degraded` is true for."""
        for replica in replicas.values():
            self.put(replica, None)

    def head(self, index: int) -> Replica | None:
        newest_first = reversed(self.members.get(index, {}).values())
        return next((r for r in newest_first if r.state != "stopping" and not r.remnant), None)

    def put(self, replica: Replica, before: Replica | None) -> None:
        self.members.setdefault(replica.index, {})[replica.id] = replica
        self.ready += (replica.state == "ready") - (before is not None and before.state == "ready")
        self._review(replica.index)

    def remove(self, replica: Replica) -> None:
        del self.members[replica.index][replica.id]
        self.ready -= replica.state == "ready"
        self.degraded.discard(replica.id)
        if not self.members[replica.index]:
            del self.members[replica.index]
        self._review(replica.index)

    def _review(self, index: int) -> None:
        head = self.head(index)
        if head and (len(self.members[index]) > 1 or (head.replaces and head.state == "placed")):
            self.moving[index] = None
        else:
            self.moving.pop(index, None)


class WorkloadState:
    """`replicas` are by id, oldest first, and `pending` by index."""

    __slots__ = (
        *("name", "uid", "trace_id", "templates", "rules", "status", "replicas", "pending"),
        *("_record", "_by_index"),
    )

    def __init__(self, placed: Placed) -> None:
        self.name, self.uid, self.trace_id = placed.name, placed.uid, placed.trace_id
        self.templates, self.rules, self.status = placed.templates, placed.rules, placed.status
        self.replicas = {replica.id: replica for replica in placed.replicas}
        self.pending = _NONE_PENDING
        self._record: Placed | None = placed
        self._by_index: ReplicaIndex | None = None

    @property
    def by_index(self) -> ReplicaIndex:
        """Built on first use, as most workloads are only placed and released."""
        if self._by_index is None:
            self._by_index = ReplicaIndex(self.replicas)
        return self._by_index

    @property
    def current(self) -> Template:
        """The template of new replicas."""
        return self.template(self.status.current[0])

    @property
    def deadline(self) -> float:
        """The wall-clock time at which its time limit ends, while that is running."""
        limit, status = self.rules.limit_seconds, self.status
        if limit is None or status.started is None:
            return NEVER
        return status.started + limit - status.ran_seconds

    def ends(self, start: float) -> float:
        """When its time limit would end, were a replica to start then."""
        limit, status = self.rules.limit_seconds, self.status
        if limit is None or status.started is not None:
            return self.deadline
        return start + limit - status.ran_seconds

    def ran_seconds(self, wall: float) -> float:
        started = self.status.started
        return self.status.ran_seconds + (0 if started is None else max(wall - started, 0))

    def template(self, revision: int) -> Template:
        for template in self.templates:
            if template.revision == revision:
                return template
        raise KeyError(revision)

    def is_outdated(self, replica: Replica) -> bool:
        return replica.revision not in self.status.current

    def template_to_replace(self, old: Replica | PendingReplacement) -> Template:
        return self.template(old.revision) if old.revision in self.status.current else self.current

    def heads(self) -> dict[int, Replica]:
        """By index, oldest index first."""
        whole = (r for r in self.replicas.values() if r.state != "stopping" and not r.remnant)
        return dict(sorted({replica.index: replica for replica in whole}.items()))

    def replica(self, text: str) -> Replica:
        if text not in self.replicas:
            raise InvalidRequest(
                f"{self.name!r} has no replica {text[:80]!r}; "
                "`wattshed explain` lists those that it has",
                "not_found",
            )
        return self.replicas[text]

    def replica_unless_gone(self, text: str) -> list[Replica]:
        """A replica that it once had may be named again, but not one that it never had."""
        number = replica_number(self.uid, text)
        was_issued = number is not None and number < self.status.issued
        return [] if was_issued and text not in self.replicas else [self.replica(text)]

    def apply(self, change: Changed) -> None:
        self._record = None
        self.status = change.status or self.status
        self.rules = change.rules or self.rules
        self.templates = change.templates or self.templates
        for gone in change.gone:
            replica = self.replicas.pop(gone)
            if self._by_index:
                self._by_index.remove(replica)
        for replica in change.put:
            if self._by_index:
                self._by_index.put(replica, self.replicas.get(replica.id))
            self.replicas[replica.id] = replica
        if change.pending or change.settled:
            pending = self.pending if isinstance(self.pending, dict) else {}
            for index in change.settled:
                pending.pop(index, None)
            pending.update((one.index, one) for one in change.pending)
            self.pending = pending

    def records(self) -> Iterator[Placed | Changed]:
        """Records that rebuild it, each small enough for one message."""
        if self._record:
            yield self._record
            return
        replicas = tuple(self.replicas.values())
        shards = max(template.shards for template in self.templates)
        step = max(1, min(_REPLICAS_IN_A_RECORD, _SHARDS_IN_A_RECORD // shards))
        spec = tuple(map(specs.shared, self.templates)), self.rules, self.status
        first = Placed(self.name, self.uid, self.trace_id, *spec, replicas[:step])
        if len(replicas) <= step and not self.pending:
            self._record = first
        yield first
        for start in range(step, len(replicas), step):
            yield Changed(self.name, replicas[start : start + step])
        if self.pending:
            yield Changed(self.name, pending=tuple(self.pending.values()))
