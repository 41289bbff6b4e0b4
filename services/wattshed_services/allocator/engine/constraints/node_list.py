"""A node must be among a group's `nodes`, if it has any, and not among its `exclude_nodes`."""

import numpy as np

from wattshed_services.allocator.engine.constraints.base import Constraint, Context, them
from wattshed_services.allocator.engine.model.arrays import Mask
from wattshed_services.allocator.engine.model.records import Group, RejectionRecord


class NodeList(Constraint):
    reason, order = "node_list", 11

    def filter_nodes(self, context: Context, group: Group) -> Mask | None:
        if not (group.nodes or group.exclude_nodes):
            return None
        labels = context.index.labels
        closed = np.full(len(context.index.nodes), bool(group.nodes))
        for names, is_closed in ((group.nodes, False), (group.exclude_nodes, True)):
            if names:
                closed[np.concatenate([labels.having("node", name) for name in names])] = is_closed
        return closed

    def sentence(self, record: RejectionRecord) -> str:
        return f"the request's list of nodes leaves out {them(record)}"
