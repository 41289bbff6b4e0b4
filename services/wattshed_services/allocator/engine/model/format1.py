"""The records that only format 1 has, and their upgrade. Every other record is the same in both.

A ledger is upgraded as it is replayed, and its next snapshot has no trace of format 1.
"""

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from wattshed.messages import Workload
from wattshed.units import MILLI
from wattshed_services.allocator.engine.model import records as r
from wattshed_services.allocator.engine.model import specs
from wattshed_services.allocator.engine.model.shapes import shape_of
from wattshed_services.allocator.engine.model.workloads import WorkloadState


class Grant(r.Stored, frozen=True):
    rank: int
    node: str
    agent: str
    cards: tuple[tuple[str, int], ...]


class Replica(r.Stored, frozen=True):
    id: str
    lineage: int
    state: r.ReplicaState
    shards: tuple[Grant, ...]
    misses: tuple[r.RejectionRecord, ...] = ()
    replaces: str | None = None
    cause: r.MoveCause | None = None


class Standing(r.Stored, frozen=True):
    issued: int
    request_ids: tuple[str, ...] = ()
    vacancies: tuple[r.PendingReplacement, ...] = ()
    orphaned: bool = False


class Placed(r.Stored, frozen=True, tag="placed"):
    spec: dict[str, Any]
    uid: str
    trace_id: str | None
    standing: Standing
    replicas: tuple[Replica, ...]


class Changed(r.Stored, frozen=True, tag="changed"):
    name: str
    standing: Standing
    put: tuple[Replica, ...] = ()
    gone: tuple[str, ...] = ()


class MeterNoted(r.Stored, frozen=True, tag="meter"):
    """Its peak and sample are above a plan that had `idle_watts` of bases and other load."""

    domain: str
    name: str
    cards_only: bool
    stale: bool
    watts: float | None
    peak_watts: float | None
    sample_watts: float | None
    idle_watts: float


OldRecord = Placed | Changed | MeterNoted
AnyRecord = r.Record | OldRecord

RECORDS: msgspec.msgpack.Decoder[AnyRecord] = msgspec.msgpack.Decoder(AnyRecord)


def upgrade(record: OldRecord, workloads: Mapping[str, WorkloadState]) -> list[r.Record]:
    """`workloads` are as they stand before the record."""
    match record:
        case Placed():
            return _placed(record)
        case Changed():
            return [_changed(record, workloads[record.name])]
        case MeterNoted():
            stored = (w for w in (record.peak_watts, record.sample_watts) if w is not None)
            samples = tuple((watts + record.idle_watts, 0.0) for watts in stored)
            meter = record.domain, record.name, record.cards_only
            return [r.MeterNoted(*meter, record.stale, record.watts, samples)]


def _placed(old: Placed) -> list[r.Record]:
    spec = msgspec.convert(old.spec, Workload)
    first = specs.template_of(spec)
    templates = {first.groups: first}
    replicas = []
    for replica in old.replicas:
        groups = _groups_as_granted(replica, first)
        template = templates.setdefault(
            groups, replace(first, groups=groups, revision=len(templates))
        )
        replicas.append(_replica(replica, template))
    status = r.WorkloadStatus(0, spec.replicas, 0, current=tuple(range(len(templates))))
    status = _status(old.standing, status, replicas)
    rules, kept = specs.rules_of(spec), tuple(templates.values())
    placed = r.Placed(spec.name, old.uid, old.trace_id, kept, rules, status, tuple(replicas))
    pending = old.standing.vacancies
    return [placed, r.Changed(spec.name, pending=pending)] if pending else [placed]


def _groups_as_granted(replica: Replica, template: r.Template) -> tuple[r.Group, ...]:
    """An adoption stored only its first shard's spec, whatever the others held."""
    (group,) = template.groups
    shape, asked = shape_of(group.resources), group.resources

    def resources(grant: Grant) -> r.Resources:
        count, shares = len(grant.cards), sum(shares for _, shares in grant.cards)
        if (count == shape.whole) if shape.whole else (shape.card_bytes or shares == shape.shares):
            return asked
        whole = shares == count * MILLI
        gpus, gpu_shares = (count or None, None) if whole else (None, shares / MILLI)
        return replace(asked, gpus=gpus, gpu_shares=gpu_shares, mig=asked.mig if gpus else None)

    if len(replica.shards) < group.shards:  # it has lost a node, and is stopping
        return template.groups
    return specs.runs_of(map(resources, replica.shards))


def _changed(old: Changed, workload: WorkloadState) -> r.Changed:
    def template(replica: Replica) -> r.Template:
        before = workload.replicas.get(replica.id)
        return workload.template(before.revision if before else workload.status.current[0])

    put = tuple(_replica(replica, template(replica)) for replica in old.put)
    after = workload.replicas | {replica.id: replica for replica in put}
    staying = [replica for replica in after.values() if replica.id not in old.gone]
    status = _status(old.standing, workload.status, staying)
    pending = old.standing.vacancies
    settled = tuple(set(workload.pending) - {vacancy.index for vacancy in pending})
    return r.Changed(old.name, put, old.gone, status, pending, settled)


def _status(old: Standing, status: r.WorkloadStatus, replicas: list[r.Replica]) -> r.WorkloadStatus:
    """Format 1 did not store what was wanted, so that is taken to be what there is."""
    indexes = {replica.index for replica in replicas if replica.state != "stopping"}
    return replace(
        status,
        wanted=len(indexes | {vacancy.index for vacancy in old.vacancies}),
        issued=old.issued,
        request_ids=old.request_ids,
        phase="orphaned" if old.orphaned else "running",
    )


def _replica(old: Replica, template: r.Template) -> r.Replica:
    asked = template.groups[0].resources
    own = asked.millicores, asked.memory_bytes, asked.declared_milliwatts
    allocations = tuple(r.Allocation(g.rank, g.node, g.agent, g.cards, *own) for g in old.shards)
    return r.Replica(
        old.id,
        old.lineage,
        old.state,
        allocations,
        old.misses,
        old.replaces,
        old.cause,
        template.revision,
    )
