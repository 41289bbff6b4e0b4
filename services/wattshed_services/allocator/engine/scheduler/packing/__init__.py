"""Among pools that fit, prefers the one whose expected waste grows least. See docs/packing.md."""

import msgspec

from wattshed_services.allocator.engine.index.hardware import Hardware
from wattshed_services.allocator.engine.index.pools import Rows
from wattshed_services.allocator.engine.model.arrays import Floats, Ints
from wattshed_services.allocator.engine.model.records import Allocation
from wattshed_services.allocator.engine.model.shapes import CardKind, Shape
from wattshed_services.allocator.engine.scheduler.packing.history import History
from wattshed_services.allocator.engine.scheduler.packing.score import Score
from wattshed_services.allocator.engine.scheduler.packing.weights import Weights


class Packing:
    """Learns from what is placed and freed. `fits` counts how often its costs have changed.

    Costs depend only on the ledger and the hall, never on when somebody last asked for one. So a
    dry run changes nothing, and a new leader scores as the old one did.
    """

    _score: Score

    def __init__(self, weights: Weights | None = None) -> None:
        self.weights = weights or Weights()
        self.fits = 0
        self._history = History()
        self._hardware: Hardware | None = None

    def learn(self, shape: Shape, placed: Allocation) -> None:
        if placed.cards:
            self._history.arrive(shape, [shares for _, shares in placed.cards])

    def learn_departure(self, freed: Allocation) -> None:
        if freed.cards:
            self._history.depart()

    def dump(self) -> bytes:
        return msgspec.msgpack.encode(self._history)

    def load(self, memory: bytes) -> None:
        try:
            self._history = msgspec.msgpack.decode(memory, type=History)
        except msgspec.DecodeError:
            # Another version wrote it. A few hundred placements teach it all again.
            self._history = History()

    def refit(self, hardware: Hardware) -> None:
        """Called before each decision."""
        mix = self._history.expected
        if hardware is not self._hardware or self._score.mix is not mix:
            self._hardware, self._score = hardware, Score(mix, hardware, self.weights)
            self.fits += 1

    def card_cost(self, kind: CardKind, free: int, taken: int) -> float:
        """Orders the cards of one pool for a shard that takes `taken` of one."""
        return self._score.of_card(kind, free, taken)

    def cost(self, shape: Shape, rows: Rows, free: Ints, need: Ints) -> Floats:
        """For pools that fit: `free` is what the shape may use of each card, `need` its take."""
        return self._score.of_pools(shape, rows, free, need)
