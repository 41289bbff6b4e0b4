"""Between the spec that users write and the one that is stored."""

from collections.abc import Iterable
from functools import lru_cache
from itertools import groupby
from typing import Any

from wattshed.messages import ShardGroup, Workload
from wattshed.messages.teams import DEFAULT_TEAM
from wattshed.units import MILLI, milliwatts, parse_bytes, parse_milli, parse_seconds
from wattshed_services.allocator.engine.model.records import (
    Group,
    Labels,
    Resources,
    Rules,
    Template,
)
from wattshed_services.allocator.engine.model.shapes import shape_of

_LEAST_BARE_BYTES = 1 << 20
"""A spec refuses a smaller size that has no unit."""


def template_of(spec: Workload, revision: int = 0) -> Template:
    if spec.groups:
        groups = tuple(_group(g, spec, g.name, tuple(g.selector.items())) for g in spec.groups)
    else:
        groups = (_group(spec, spec, None, ()),)
    selector = tuple(spec.selector.items())
    return shared(
        Template(groups, revision, selector, spec.spread, spec.keep_within, spec.shards_per_node)
    )


def rules_of(spec: Workload) -> Rules:
    lease = None if spec.lease is None else parse_seconds(spec.lease)
    limit = None if spec.time_limit is None else parse_seconds(spec.time_limit)
    moves = spec.max_moving, spec.break_first, spec.move, spec.keep_replicas
    return Rules(
        *(spec.owner, lease, spec.on_expiry, *moves),
        queue=spec.queue,
        priority=spec.priority,
        team=spec.team or DEFAULT_TEAM,
        user=spec.user,
        limit_seconds=limit,
        preemptible=spec.preemptible,
    )


@lru_cache(maxsize=4096)
def shared(template: Template) -> Template:
    """One object for the many workloads that have the same template."""
    return template


def runs_of(shards: Iterable[Resources]) -> tuple[Group, ...]:
    """The groups of a replica whose shards, in the order of their ranks, have these resources."""
    runs = [(resources, len(list(run))) for resources, run in groupby(shards)]
    return tuple(
        Group(resources, count, f"group{number}" if len(runs) > 1 else None)
        for number, (resources, count) in enumerate(runs, 1)
    )


@lru_cache(maxsize=4096)
def groups_by_rank(template: Template) -> tuple[Group, ...]:
    return tuple(group for group in template.groups for _ in range(group.shards))


def same_template(one: Template, other: Template) -> bool:
    """Whether two mean the same, however their quantities and models are spelled."""
    return one is other or _meaning(one) == _meaning(other)


@lru_cache(maxsize=4096)
def as_written(template: Template, rules: Rules) -> dict[str, Any]:
    """The keys that `place` would take for these, less the defaults. Do not change the result."""
    first = template.groups[0]
    if first.name is None:
        shards = _written_group(first)
    else:
        shards = {"groups": [_written_group(group) for group in template.groups]}
    floor = first.resources.min_gpu_milliwatts
    written = {
        "selector": dict(template.selector),
        "spread": template.spread,
        "keep_within": template.keep_within,
        "shards_per_node": template.shards_per_node,
        "max_moving": rules.max_moving,
        "break_first": rules.break_first,
        "move": rules.move,
        "keep_replicas": rules.keep_replicas,
        "owner": rules.owner,
        "lease": rules.lease_seconds,
        "on_expiry": rules.on_expiry,
        "queue": rules.queue,
        "priority": rules.priority,
        "team": None if rules.team == DEFAULT_TEAM else rules.team,
        "user": rules.user,
        "time_limit": rules.limit_seconds,
        "preemptible": rules.preemptible,
        "min_gpu_watts": None if floor is None else _plain(floor / MILLI),
    }
    return shards | _without_defaults(written)


def _group(
    asked: Workload | ShardGroup, spec: Workload, name: str | None, selector: Labels
) -> Group:
    lists = (tuple(sorted(set(nodes))) for nodes in (asked.nodes, asked.exclude_nodes))
    return Group(_resources(asked, spec), asked.shards, name, selector, *lists)


def _resources(asked: Workload | ShardGroup, spec: Workload) -> Resources:
    return Resources(
        asked.gpus,
        parse_milli(asked.cpus),
        parse_bytes(asked.memory),
        tuple(asked.gpu_models),
        None if asked.watts is None else milliwatts(asked.watts),
        asked.gpu_shares,
        parse_bytes(asked.gpu_memory or 0),
        asked.mig,
        asked.mix_models,
        asked.allow_fragments,
        asked.strategy,
        asked.affinity,
        None if spec.min_gpu_watts is None else milliwatts(spec.min_gpu_watts),
    )


def _meaning(template: Template) -> object:
    groups = [
        (shape_of(g.resources), g.resources.strategy, g.resources.affinity, g.shards, g.name)
        for g in template.groups
    ]
    selectors = [(dict(g.selector), g.nodes, g.exclude_nodes) for g in template.groups]
    where = dict(template.selector), template.spread, template.keep_within
    return groups, selectors, where, template.shards_per_node


def _written_group(group: Group) -> dict[str, Any]:
    asked, declared = group.resources, group.resources.declared_milliwatts
    written = {
        "shards": group.shards,
        "gpus": _plain(asked.gpus),
        "gpu_shares": _plain(asked.gpu_shares),
        "gpu_memory": _size(asked.gpu_memory_bytes) or None,
        "mig": asked.mig,
        "cpus": _plain(asked.millicores / MILLI),
        "memory": _size(asked.memory_bytes),
        "watts": None if declared is None else _plain(declared / MILLI),
        "gpu_models": list(asked.gpu_models) or (),
        "mix_models": asked.mix_models,
        "strategy": asked.strategy,
        "allow_fragments": asked.allow_fragments,
        "affinity": asked.affinity,
        "selector": dict(group.selector),
        "nodes": list(group.nodes) or (),
        "exclude_nodes": list(group.exclude_nodes) or (),
    }
    return ({"name": group.name} if group.name else {}) | _without_defaults(written)


def _plain(number: float | None) -> float | None:
    return int(number) if number is not None and number == int(number) else number


def _size(amount: int) -> int | str:
    return f"{amount}B" if 0 < amount < _LEAST_BARE_BYTES else amount


_DEFAULTS = Workload("defaults", cpus=1)


def _without_defaults(written: dict[str, Any]) -> dict[str, Any]:
    return {
        key: value
        for key, value in written.items()
        if value != (0 if key == "cpus" else getattr(_DEFAULTS, key))
    }
