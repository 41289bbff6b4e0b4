"""Under `spread: strict`, no two replicas share a rack. `prefer` only ranks: see `ranking`."""

import numpy as np

from wattshed_services.allocator.engine.constraints.base import (
    Candidates,
    Constraint,
    Context,
    scaled_down,
    them,
)
from wattshed_services.allocator.engine.constraints.needs import Needs
from wattshed_services.allocator.engine.model.arrays import Floats, Ints, Mask
from wattshed_services.allocator.engine.model.records import RejectionRecord


class Spread(Constraint):
    reason, order, comes_last = "spread", 85, True

    def filter_next(self, context: Context, needs: Needs, power_units: Ints) -> Mask | None:
        if context.template.spread != "strict" or context.siblings is None:
            return None
        index = context.index
        return index.arrays.by_pool(context.siblings[index.domains.racks]) > 0

    def bound_together(self, context: Context, room: Candidates) -> Floats:
        """A rack takes the shards of one replica at most."""
        if context.template.spread != "strict":
            return room.shards
        index, template = context.index, context.template
        nodes = index.arrays.node[room.pools]
        one_replica = np.full(nodes.max() + 1, template.shards_per_node, float)
        racks = index.domains.racks[nodes]
        shards = scaled_down(room.shards, nodes, one_replica)
        return scaled_down(shards, racks, np.full(racks.max() + 1, template.shards, float))

    def sentence(self, record: RejectionRecord) -> str:
        return f"{them(record)} would share a rack with another replica, and spread is strict"
