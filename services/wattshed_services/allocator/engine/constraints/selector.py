"""A node must have the labels of the workload's selector, and of its group's."""

from collections.abc import Iterable

import numpy as np

from wattshed.names import pdus
from wattshed_services.allocator.engine.constraints.base import Constraint, Context, Evidence, them
from wattshed_services.allocator.engine.model.arrays import Mask
from wattshed_services.allocator.engine.model.records import Group, RejectionRecord


class Selector(Constraint):
    """The key `node` is the node's name, and an empty value asks for no such label."""

    reason, order = "selector", 10

    def filter_nodes(self, context: Context, group: Group) -> Mask | None:
        if not (selector := context.template.selector + group.selector):
            return None
        index = context.index
        unmatched = np.zeros(len(index.nodes), bool)
        for key, value in selector:
            for wanted in pdus(value) if key == "pdu" and value else [value]:
                has = np.zeros(len(index.nodes), bool)
                has[index.labels.having(key, wanted or None)] = True
                unmatched |= ~has if wanted else has
        return unmatched

    def explain(self, evidence: Evidence) -> Iterable[RejectionRecord]:
        selector = evidence.context.template.selector + evidence.group.selector
        text = ", ".join(f"{key}={value}" for key, value in selector)
        yield evidence.record("selector", evidence.first(), text=text)

    def sentence(self, record: RejectionRecord) -> str:
        return f"the labels of {them(record)} do not match {record.text}"
