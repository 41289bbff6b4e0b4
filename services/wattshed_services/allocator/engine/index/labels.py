"""Which nodes have each label."""

from collections.abc import Iterator, Mapping

import numpy as np

from wattshed.names import pdus
from wattshed_services.allocator.engine.model.arrays import Ints
from wattshed_services.allocator.engine.model.nodes import Node

_Label = tuple[str, str | None]
"""A key with one of its values, or with None for any."""


class LabelIndex:
    """A node's name counts as its label `node`."""

    def __init__(self) -> None:
        self._nodes: dict[_Label, set[Node]] = {}
        self._indexes: dict[_Label, Ints] = {}

    def having(self, key: str, value: str | None) -> Ints:
        label = key, value
        if label not in self._nodes:
            return np.zeros(0, np.int64)
        if label not in self._indexes:
            self._indexes[label] = np.array([node.index for node in self._nodes[label]])
        return self._indexes[label]

    def add(self, node: Node, labels: Mapping[str, str]) -> None:
        for label in _each(node, labels):
            self._nodes.setdefault(label, set()).add(node)
            self._indexes.pop(label, None)

    def remove(self, node: Node, labels: Mapping[str, str]) -> None:
        for label in _each(node, labels):
            self._nodes[label].remove(node)
            self._indexes.pop(label, None)
            if not self._nodes[label]:
                del self._nodes[label]

    def reorder(self) -> None:
        self._indexes.clear()

    def contents(self) -> dict[_Label, list[int]]:
        return {label: sorted(self.having(*label).tolist()) for label in self._nodes}


def _each(node: Node, labels: Mapping[str, str]) -> Iterator[_Label]:
    for key, value in {"node": node.name, **labels}.items():
        if value:
            yield key, None
            yield from ((key, one) for one in (pdus(value) if key == "pdu" else [value]))
