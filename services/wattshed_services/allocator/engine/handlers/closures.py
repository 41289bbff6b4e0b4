"""Which nodes take nothing now, whatever is asked for, and why."""

from functools import cached_property

import numpy as np

from wattshed.messages.status import Closure
from wattshed_services.allocator.engine.index.cluster import ClusterIndex
from wattshed_services.allocator.engine.index.domains import Domain
from wattshed_services.allocator.engine.model.arrays import Ints, Mask
from wattshed_services.allocator.engine.model.nodes import Node

_REASONS = ("held", "power_cap", "stale_reading", "node_lost")
_CAUSES_NAMED = 4


class Closures:
    """As of its making, so it must not be kept over a pause."""

    def __init__(self, index: ClusterIndex) -> None:
        self._domains, power = index.domains, index.power
        over = (power.by_index[cap].domain for cap in (power.headroom < 0).nonzero()[0].tolist())
        by_reason = (index.holds.closed_by, *map(self._domains.largest_of, (over, power.blind)))
        # By node: the index of the domain that closes it and its reason, as one number; or 0.
        self._causes: Ints = np.where(index.heard, 0, _REASONS.index("node_lost"))
        for reason, closing in reversed(list(enumerate(by_reason))):
            self._causes = np.where(closing > 0, closing * len(_REASONS) + reason, self._causes)
        self.is_open: Mask = self._causes == 0

    def of_node(self, node: Node) -> Closure | None:
        cause = self._causes.item(node.index)
        return self._closure(cause) if cause else None

    def count_in(self, domain: Domain) -> int:
        return int(self._counts[domain.index])

    def causes_in(self, domain: Domain) -> tuple[Closure, ...]:
        """Those that close the most nodes come first."""
        if not self.count_in(domain):
            return ()
        causes = self._causes[[node.index for node in domain.nodes]]
        distinct, counts = np.unique(causes[causes > 0], return_counts=True)
        first = distinct[(-counts).argsort(kind="stable")][:_CAUSES_NAMED]
        return tuple(map(self._closure, first.tolist()))

    @cached_property
    def _counts(self) -> Ints:
        closed = self._domains.table[:, ~self.is_open]
        return np.bincount(closed.ravel(), minlength=len(self._domains.all))

    def _closure(self, cause: int) -> Closure:
        domain, reason = divmod(cause, len(_REASONS))
        return Closure(_REASONS[reason], self._domains.all[domain].name or None)
