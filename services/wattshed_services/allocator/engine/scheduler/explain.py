"""Counts the nodes under each reason, and has each constraint explain its own."""

import numpy as np

from wattshed_services.allocator.engine.constraints.base import FITS, Evidence
from wattshed_services.allocator.engine.constraints.registry import CONSTRAINTS
from wattshed_services.allocator.engine.model.records import RejectionRecord
from wattshed_services.allocator.engine.scheduler.filtering import FilterResult, GroupFilter

Records = tuple[RejectionRecord, ...]


def explain(filtering: GroupFilter, result: FilterResult) -> tuple[Records, int]:
    """Why nodes were passed over, in the order of the reasons; and how many were not."""
    context, verdict = filtering.context, result.verdict
    arrays, by_node = context.index.arrays, verdict
    if not arrays.one_pool_each:
        # A node with several pools came as near as the best of them.
        by_node = np.maximum.reduceat(verdict, arrays.first_pool)
        verdict = np.where(verdict == by_node[arrays.node], verdict, 0)
    counts = np.bincount(by_node, minlength=FITS + 1).tolist()
    records: list[RejectionRecord] = []
    group, needs, power_units = filtering.group, result.cache.needs, result.power_units
    for constraint in CONSTRAINTS.every:
        if nodes := counts[constraint.order]:
            missed = verdict == constraint.order
            records += constraint.explain(
                Evidence(context, group, needs, nodes, missed, power_units)
            )
    return tuple(records), counts[FITS]


def cause_first(
    filtering: GroupFilter, result: FilterResult, records: Records, too_few: Records = ()
) -> Records:
    """A refusal's records, led by what it would take least to mend.

    That is whatever turned down a node with room: a cap, or else a hold. Failing that, it is the
    want of nodes for a gang, or else the reason of the nodes that came nearest.
    """
    with_room = set(np.unique(result.verdict[filtering.would_fit(result) == FITS]).tolist())

    def weight(record: RejectionRecord) -> tuple[int, int]:
        constraint = CONSTRAINTS.by_reason[record.kind.partition(".")[0]]
        if record in too_few:
            return 1, 0
        if constraint.order in with_room or constraint.comes_last:
            return 2, constraint.order
        return 0, 0 if constraint.is_temporary else constraint.order

    every = (*records, *too_few)
    most = max(map(weight, every), default=None)
    return tuple(sorted(every, key=lambda record: weight(record) != most))
