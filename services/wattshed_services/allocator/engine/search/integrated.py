"""Which pools could take a shard only on integrated graphics, and so are tried last."""

import numpy as np

from wattshed_services.allocator.engine.arrays import Ints, Mask
from wattshed_services.allocator.engine.hall.filters import Table
from wattshed_services.allocator.engine.hall.grid import Grid
from wattshed_services.allocator.engine.search.scratch import Scratch


def last_resorts(grid: Grid, scratch: Scratch, table: Table, pools: Ints) -> Mask:
    """By each of `pools`, which fit the shard: whether its real cards are too few."""
    shape, (free, need) = table.shape, table.usable(pools)
    for pool in {pick.pool for pick in scratch.picks}:
        rows, left = pools == pool.index, scratch.room(pool).free
        free[rows, : len(left)] = np.clip(left, 0, free[rows, : len(left)])
    integrated = np.isin(grid.kind[pools], [grid.kinds.index(k) + 1 for k in grid.integrated])
    real = free * ~integrated
    enough = (real >= need).sum(axis=1) >= (shape.whole or 1)
    if shape.shares:
        may_split = shape.allow_fragments | (table.largest[pools] < shape.shares)
        enough |= may_split & (real.sum(axis=1) >= shape.shares)
    return np.asarray(~enough & integrated.any(axis=1))
