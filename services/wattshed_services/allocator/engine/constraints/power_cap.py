"""No shard may take a capped domain past its limit."""

from collections.abc import Iterable

import numpy as np

from wattshed.units import MILLI, counted, format_seconds, format_watts
from wattshed_services.allocator.engine.constraints import power_bound
from wattshed_services.allocator.engine.constraints.base import (
    DOMAINS_NAMED,
    Candidates,
    Constraint,
    Context,
    Evidence,
    spoken,
)
from wattshed_services.allocator.engine.constraints.needs import Needs
from wattshed_services.allocator.engine.constraints.stale_reading import age_seconds
from wattshed_services.allocator.engine.index.power import Cap
from wattshed_services.allocator.engine.index.transaction import Assignment, Transaction
from wattshed_services.allocator.engine.model.arrays import Floats, Ints, Mask
from wattshed_services.allocator.engine.model.nodes import LONG_AGO, Pool
from wattshed_services.allocator.engine.model.policy import UNITS_PER_MILLIWATT, to_watts
from wattshed_services.allocator.engine.model.records import RejectionRecord

_NEVER_NEAREST = np.iinfo(np.int64).max


class PowerCap(Constraint):
    reason, order, comes_last = "power_cap", 75, True

    def filter_next(self, context: Context, needs: Needs, power_units: Ints) -> Mask | None:
        power = context.index.power
        if not power.caps:
            return None
        least = power.circuits.room(context.transaction.headroom).min(axis=0)
        return power_units > context.index.arrays.by_pool(least.take(power.circuits.of))

    def allows(self, transaction: Transaction, assignment: Assignment) -> bool:
        power = transaction.index.power
        for cap, divisor in power.caps_over[assignment.pool.node]:
            if assignment.power_units // divisor > power.headroom.item(cap) - transaction.drawn(
                cap
            ):
                return False
        return True

    def bound_together(self, context: Context, room: Candidates) -> Floats:
        return power_bound.affordable(context, room) if context.index.power.caps else room.shards

    def explain(self, evidence: Evidence) -> Iterable[RejectionRecord]:
        """A node counts under the cap that it is furthest over. The nearest misses are named."""
        index, pools = evidence.context.index, evidence.missed.nonzero()[0]
        power, arrays, nodes = index.power, index.arrays, pools
        if not arrays.one_pool_each:
            pools = pools[evidence.power_units[pools].argsort(kind="stable")]
            nodes, cheapest = np.unique(arrays.node[pools], return_index=True)
            pools = pools[cheapest]
        units, circuits = evidence.power_units.take(pools), power.circuits.of.take(nodes)
        room = power.circuits.room(evidence.context.transaction.headroom)
        tightest = room.argmin(axis=0), np.arange(room.shape[1])
        caps = power.circuits.caps[tightest].take(circuits)
        over = units - room[tightest].take(circuits)
        counts, left = np.bincount(caps), evidence.nodes
        for _ in range(DOMAINS_NAMED):
            nearest = int(over.argmin())
            cap, pool = power.by_index[caps.item(nearest)], arrays.pools[pools.item(nearest)]
            yield _over(evidence, cap, counts.item(cap.index), pool, units.item(nearest))
            left -= counts.item(cap.index)
            if not left:
                return
            np.putmask(over, caps == cap.index, _NEVER_NEAREST)
        more = int(np.count_nonzero(counts)) - DOMAINS_NAMED
        yield RejectionRecord("power_cap.rest", left, numbers=(more,))

    def sentence(self, record: RejectionRecord) -> str:
        if record.kind == "power_cap.rest":
            return f"{counted(int(record.numbers[0]), 'more domain')} would go over the limit"
        cap, limit, planned, excess, earlier, shard, age, *declared = record.numbers
        total = planned + excess + earlier + shard
        # In kilowatts, a near miss would read as "27.0 kW, over 27.0 kW".
        alike = format_watts(total) == format_watts(limit)
        shown = (lambda watts: f"{watts:,.7g} W") if alike else format_watts
        margin = f" (cap {shown(cap)} less {100 * (1 - limit / cap):.3g}%)" if cap > limit else ""
        terms = [f"{shown(planned)} planned"]
        if excess:
            when = f", {format_seconds(age)} ago" if age >= 0 else ""
            terms.append(f"{shown(excess)} measured above plan (peak{when})")
        if earlier > 0:
            terms.append(f"{shown(earlier)} for the shards before it")
        elif earlier:
            terms.append(f"less {shown(-earlier)} that would be freed")
        floor = f" (it declares {shown(declared[0])}, under declared_floor)" if declared else ""
        return (
            f"{spoken(record.domain)} would draw {shown(total)}, over its {shown(limit)} "
            f"limit{margin}: {', '.join(terms)}, {shown(shard)} for this shard{floor}"
        )


def _over(evidence: Evidence, cap: Cap, nodes: int, pool: Pool, units: int) -> RejectionRecord:
    context = evidence.context
    watts, meter = context.index.power.account(cap)
    peak = meter.peak if meter else None
    share = units // context.index.domains.of[pool.node].divisor(cap.domain)
    numbers: tuple[float, ...] = (
        *watts,
        to_watts(context.transaction.drawn(cap.index)),
        to_watts(share),
        age_seconds(context.now, peak.taken if peak else LONG_AGO),
    )
    declared = evidence.needs.shape.declared_milliwatts
    is_controlled = context.index.power.plans[pool.node].controlled
    if declared is not None and not is_controlled and units > declared * UNITS_PER_MILLIWATT:
        numbers += (declared / MILLI,)
    cause = peak.traceparent if peak else None
    return RejectionRecord("power_cap", nodes, cap.domain.name, pool.node.name, numbers, "", cause)
