"""Which pools could take a shard only on integrated graphics, and so are tried last."""

import numpy as np

from wattshed_services.allocator.engine.constraints.needs import Needs
from wattshed_services.allocator.engine.index.pools import Rows
from wattshed_services.allocator.engine.model.arrays import Mask


def last_resorts(needs: Needs, rows: Rows) -> Mask:
    """By row, of pools that fit the shard: whether their real cards are too few."""
    shape, hardware, (free, need) = needs.shape, needs.hardware, needs.usable(rows)
    is_integrated = (kind in hardware.integrated for kind in hardware.kinds)
    integrated = hardware.by_slot(is_integrated, False).take(rows.build, 0)
    real = free * ~integrated
    enough = (real >= need).sum(axis=1) >= (shape.whole or 1)
    if shape.shares:
        may_split = shape.allow_fragments | needs.splits.take(rows.build)
        enough |= may_split & (real.sum(axis=1) >= shape.shares)
    return np.asarray(~enough & integrated.any(axis=1))
