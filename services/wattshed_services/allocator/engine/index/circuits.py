"""The caps above each node, as arrays. Nodes under the same caps are on one circuit."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from wattshed_services.allocator.engine.index.domains import ROW_LEVELS
from wattshed_services.allocator.engine.model.arrays import Ints, regather

_Wiring = tuple[tuple[int, int, int], ...]
"""For each cap above a node: its row of `Domains.table`, its index, and the node's divisor."""


class Circuits:
    """`caps` is [k, circuit], innermost first, with 0 for none. `of` is each node's circuit."""

    def __init__(self) -> None:
        self.of: Ints = np.zeros(0, np.int64)
        self.caps: Ints = np.zeros((1, 0), np.int64)
        self._divisors: Ints = np.ones((1, 0), np.int64)
        self._divides = False
        self._numbers: dict[_Wiring, int] = {}
        self._all: Ints = np.zeros((2, len(ROW_LEVELS), 0), np.int64)
        """Caps and divisors by circuit, with the rows that no node has a cap in."""
        self._new: list[_Wiring] = []
        self._nests: list[Ints] | None = None

    def wire(self, node: int, wiring: _Wiring) -> None:
        """Call `finish` before the next use."""
        if wiring not in self._numbers:
            self._numbers[wiring] = len(self._numbers)
            self._new.append(wiring)
        self.of[node] = self._numbers[wiring]

    def reorder(self, source: Ints) -> None:
        self.of = regather(self.of, source)

    def finish(self) -> None:
        if not self._new:
            return
        added = np.zeros((2, len(ROW_LEVELS), len(self._new)), np.int64)
        added[1] = 1
        for column, wiring in enumerate(self._new):
            for row, cap, divisor in wiring:
                added[:, row, column] = cap, divisor
        self._all, self._new, self._nests = np.concatenate([self._all, added], axis=2), [], None
        used = np.unique(self.of)
        if 2 * len(used) < len(self._numbers):  # edits have left many with no node
            wirings = list(self._numbers)
            self._numbers = {wirings[old]: new for new, old in enumerate(used.tolist())}
            self._all, self.of = self._all[:, :, used], used.searchsorted(self.of)
        rows = self._all[0].any(axis=1)
        rows[0] |= not rows.any()
        self.caps, self._divisors = np.ascontiguousarray(self._all[:, rows])
        self._divides = bool((self._divisors > 1).any())

    def room(self, headroom: Ints) -> Ints:
        """[k, circuit]: how many more power units one of its nodes may draw under its k-th cap."""
        room: Ints = headroom.take(self.caps)
        return room * self._divisors if self._divides else room

    def by_node(self) -> Iterator[tuple[Ints, Ints]]:
        """For each k, and by node: its k-th cap and its divisor there."""
        return zip(self.caps.take(self.of, 1), self._divisors.take(self.of, 1), strict=True)

    @property
    def nests(self) -> list[Ints]:
        """[k][circuit]: groups that are under the same caps from the k-th outwards, and so nest."""
        if self._nests is None:
            outwards = (self.caps[k:] for k in range(len(self.caps)))
            self._nests = [np.unique(c, axis=1, return_inverse=True)[1].ravel() for c in outwards]
        return self._nests

    def contents(self, names: Mapping[int, str]) -> Sequence[list[tuple[str, int]]]:
        """By node: the name of each cap above it, with its divisor."""
        pairs = zip(self.caps.T[self.of].tolist(), self._divisors.T[self.of].tolist(), strict=True)
        return [[(names[c], d) for c, d in zip(*pair, strict=True) if c] for pair in pairs]
