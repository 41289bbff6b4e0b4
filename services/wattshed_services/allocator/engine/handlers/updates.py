"""Gives a workload a new spec. The reconciler then rolls its replicas to it."""

from msgspec.structs import replace

from wattshed.errors import InvalidRequest
from wattshed.messages import Decision, Update, WorkloadRef
from wattshed_services.allocator.engine.constraints.registry import rejections
from wattshed_services.allocator.engine.handlers import (
    admission,
    booking,
    liveness,
    reconciler,
    rehearsal,
    sizing,
    teams,
    views,
    waiting,
)
from wattshed_services.allocator.engine.handlers.leader import LeaderState
from wattshed_services.allocator.engine.handlers.moves import Move
from wattshed_services.allocator.engine.model import specs
from wattshed_services.allocator.engine.model.records import Changed, Placed, Replica, Template
from wattshed_services.allocator.engine.model.slices import Sliced
from wattshed_services.allocator.engine.model.workloads import WorkloadState, replica_id


def update(leader: LeaderState, spec: Update) -> Sliced[Decision]:
    workload = leader.find_running(WorkloadRef(spec.name, spec.uid))
    if spec.request_id not in workload.status.change_ids:
        admission.require_open(leader)
        change = _change(leader, workload, spec)
        if _differs(workload, change):
            booking.alter(leader, workload, change, "updated")
            leader.blocked.pop(workload.name, None)
            reconciler.reconcile(leader, workload)
        elif spec.request_id:
            leader.commit(Changed(workload.name, status=change.status))
        leader.renew(workload)
    yield from waiting.take_turn(leader, workload)
    leader.find(WorkloadRef(workload.name, workload.uid))
    view = replace(views.decision(leader, workload), trace_id=leader.trace_id)
    if blocked := leader.blocked.get(workload.name):
        view.blocked = rejections(blocked.of())
    return view


def dry_run(leader: LeaderState, spec: Update) -> Sliced[Decision]:
    """The workload as it would end if its controller obeyed, and why that is `blocked`, if so."""
    liveness.require_startup(leader)
    updated: list[WorkloadState] = []

    def set_up() -> rehearsal.Scene:
        workload = leader.find_running(WorkloadRef(spec.name, spec.uid))
        updated[:] = [_after(workload, _change(leader, workload, spec))]
        return _scene(leader, workload, updated[0])

    scene, outcomes = yield from rehearsal.rehearse(leader, set_up)
    (after,) = updated
    leader.find(WorkloadRef(after.name, after.uid))
    replicas = after.heads()
    for number, ((_, _, move), outcome) in enumerate(zip(scene.moves, outcomes, strict=True)):
        if outcome.allocations:
            new_id, wanted = replica_id(after.uid, after.status.issued + number), move.pending
            replicas[wanted.index] = Replica(
                *(new_id, wanted.index, "placed", outcome.allocations, outcome.rejections),
                *(wanted.replaces, wanted.cause, move.template.revision),
            )
    live = leader.state.workloads[after.name].replicas
    after.replicas = {
        r.id: r for r in replicas.values() if r.id in live or r.id not in after.replicas
    }
    blocked = next((outcome.refusal for outcome in outcomes if outcome.refusal), ())
    view = views.decision(leader, after)
    return replace(view, trace_id=leader.trace_id, dry_run=True, blocked=rejections(blocked))


def _change(leader: LeaderState, workload: WorkloadState, spec: Update) -> Changed:
    rules, owner = specs.rules_of(spec), workload.rules.owner
    if spec.owner not in (None, owner):
        raise InvalidRequest(
            f"owner: {spec.name!r} belongs to {owner or 'no owner'}, and an update cannot change "
            "that; leave owner out, or release the workload and place it again",
            "conflict",
        )
    team, user = spec.team or workload.rules.team, spec.user or workload.rules.user
    rules = replace(rules, owner=owner, team=team, user=user)
    teams.check_update(leader, workload, rules)
    replicas = workload.status.wanted if spec.replicas is None else spec.replicas
    template = _revision(workload, specs.template_of(spec))
    sizing.check_size(template, replicas)
    change = sizing.resized(workload, replicas)
    status = sizing.remembering(change.status or workload.status, spec.request_id)
    if status.since is None and rules != workload.rules:  # a release that had no line placed it
        status = replace(status, since=leader.wall, started=leader.wall)
    # The spec that a decision shows, sent back unchanged, leaves unlike adopted replicas alone.
    current = status.current if template.revision == status.current[0] else (template.revision,)
    in_use = {*current, *(replica.revision for replica in workload.replicas.values())}
    templates = {t.revision: t for t in (*workload.templates, template) if t.revision in in_use}
    return replace(
        change,
        status=replace(status, asked=replicas, current=current),
        templates=tuple(templates.values()),
        rules=rules,
    )


def _revision(workload: WorkloadState, asked: Template) -> Template:
    """Going back to a revision that some replicas still have leaves those where they are."""
    for known in (workload.current, *workload.templates):
        if specs.same_template(known, asked):
            return known
    return replace(asked, revision=max(known.revision for known in workload.templates) + 1)


def _differs(workload: WorkloadState, change: Changed) -> bool:
    status = replace(change.status or workload.status, change_ids=workload.status.change_ids)
    return bool(change.put or change.pending or change.settled) or (status, change.rules) != (
        workload.status,
        workload.rules,
    )


def _after(workload: WorkloadState, change: Changed) -> WorkloadState:
    """A copy of the workload, with the change made."""
    spec = workload.templates, workload.rules, workload.status
    copy = WorkloadState(
        Placed(workload.name, workload.uid, None, *spec, (*workload.replicas.values(),))
    )
    copy.apply(Changed(workload.name, pending=tuple(workload.pending.values())))
    copy.apply(change)
    return copy


def _scene(leader: LeaderState, workload: WorkloadState, after: WorkloadState) -> rehearsal.Scene:
    heads = after.heads()
    outdated = (Move.of(leader, after, h, "update") for h in heads.values() if after.is_outdated(h))
    pending = (Move(one, after.template_to_replace(one)) for one in after.pending.values())
    leaving = (r for r in after.replicas.values() if heads.get(r.index) is not r)
    freed = [allocation for replica in leaving for allocation in replica.allocations]
    return rehearsal.Scene([(workload, after.rules, move) for move in (*outdated, *pending)], freed)
