"""The first step of a search, by itself, which settles nearly every request for one shard."""

from wattshed_services.allocator.engine.constraints.base import FITS, Context
from wattshed_services.allocator.engine.constraints.registry import CONSTRAINTS
from wattshed_services.allocator.engine.scheduler.explain import cause_first, explain
from wattshed_services.allocator.engine.scheduler.filtering import GroupFilter
from wattshed_services.allocator.engine.scheduler.ranking import Ranking
from wattshed_services.allocator.engine.scheduler.search import Found, Layout
from wattshed_services.allocator.engine.scheduler.shape_cache import ShapeCaches


def settle(context: Context, caches: ShapeCaches) -> Found | None:
    """What `Search` would find, or None if the best pool fails the exact check."""
    filtering = GroupFilter(context, caches, context.template.groups[0])
    result = filtering.run()
    records, nodes_that_fit = explain(filtering, result)
    if not nodes_that_fit:
        return Found([], cause_first(filtering, result, records), 1) if records else None
    pool = context.index.arrays.pools[next(Ranking(filtering, (), thrifty=False).pools(result))]
    way = next(filtering.fitting(result.cache, pool).ways(0), None)
    if way and CONSTRAINTS.verdict_on(context.transaction, way) == FITS:
        return Found([Layout([way], records)], (), 1)
    return None
