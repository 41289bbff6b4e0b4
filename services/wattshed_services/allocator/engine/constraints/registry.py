"""Every constraint in this package, and their verdicts taken together."""

import importlib
import pkgutil
from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from wattshed.messages import Rejection
from wattshed_services.allocator.engine import constraints
from wattshed_services.allocator.engine.constraints.base import FITS, Constraint
from wattshed_services.allocator.engine.index.transaction import Assignment, Transaction
from wattshed_services.allocator.engine.model.arrays import Ints, Mask
from wattshed_services.allocator.engine.model.records import RejectionRecord


class Registry:
    """The constraints in order, and for each hook those that have it."""

    def __init__(self, every: Iterable[Constraint]) -> None:
        self.every = sorted(every, key=lambda constraint: constraint.order)
        self.by_order = {constraint.order: constraint for constraint in self.every}
        self.by_reason = {constraint.reason: constraint for constraint in self.every}
        if len(self.by_order) < len(self.every) or not all(0 < o < FITS for o in self.by_order):
            raise ValueError(f"each constraint needs an order of its own, from 1 to {FITS - 1}")
        self.of_builds = self._having("filter_builds")
        self.of_all = self._having("filter_all")
        self.of_amounts = self._having("least_amounts")
        self.of_pools = self._having("filter_pools")
        self.of_nodes = self._having("filter_nodes")
        self.of_next = self._having("filter_next")
        self.exact = self._having("allows")
        self.bounding_pools = self._having("bound_pools")
        self.bounding_together = self._having("bound_together")

    def verdict_on(self, transaction: Transaction, assignment: Assignment) -> int:
        """The exact check: `FITS`, or the order of the first constraint that forbids it."""
        for constraint in self.exact:
            if not constraint.allows(transaction, assignment):
                return constraint.order
        return FITS

    def _having(self, hook: str) -> list[Constraint]:
        default = getattr(Constraint, hook)
        return [c for c in self.every if getattr(type(c), hook) is not default]


def turn_down(verdict: Ints, constraint: Constraint, mask: Mask | None) -> None:
    """Note a filter's mask in a verdict, where no earlier reason applies."""
    if mask is not None:
        np.minimum(verdict, constraint.order, out=verdict, where=mask)


def rejections(records: tuple[RejectionRecord, ...]) -> tuple[Rejection, ...]:
    return tuple([_rejection(record) for record in records])


@lru_cache(maxsize=4096)
def _rejection(record: RejectionRecord) -> Rejection:
    reason = record.kind.partition(".")[0]
    constraint = CONSTRAINTS.by_reason.get(reason)
    if constraint is None:  # a later release wrote it
        return Rejection(reason, record.domain, record.nodes, record.text or record.kind)
    sentence = constraint.sentence(record)
    return Rejection(reason, record.domain, record.nodes, sentence, *constraint.room(record))


def _discover() -> Iterable[Constraint]:
    for module in pkgutil.iter_modules(constraints.__path__, f"{constraints.__name__}."):
        if module.name != __name__:
            importlib.import_module(module.name)
    return [kind() for kind in Constraint.__subclasses__()]


CONSTRAINTS = Registry(_discover())
