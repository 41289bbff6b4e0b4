"""Puts items of history into the ledger, beside the decisions that they tell of."""

import hashlib
from collections.abc import Sequence
from functools import lru_cache
from typing import Protocol, TypeVar

from wattshed_services.allocator.engine.index.cluster import ClusterIndex
from wattshed_services.allocator.engine.io import Output, Request, Surroundings
from wattshed_services.allocator.engine.model.records import Recorded, Rider, encode
from wattshed_services.allocator.engine.state import State
from wattshed_services.store.history import Item, Lane

T = TypeVar("T")

_MOST_ROWS = 500
_MOST_BYTES_OF_A_ROW = 3_600


class Leader(Protocol):
    """What recording needs of `LeaderState`."""

    state: State
    output: Output
    now: float
    trace_id: str | None
    request: Request | None
    surroundings: Surroundings

    @property
    def wall(self) -> float: ...

    @property
    def index(self) -> ClusterIndex: ...


class Writer:
    def __init__(self, leader: Leader, seed: str) -> None:
        self._leader = leader
        self._term = int.from_bytes(hashlib.blake2b(seed.encode(), digest_size=7).digest())
        self._number = 0

    def stamp(self) -> tuple[int, int, float]:
        """The first fields of the next item. Items must be written in the order of their stamps."""
        self._number += 1
        return self._term, self._number, self._leader.wall

    def write(self, item: Item, lane: Lane = Lane.MAIN, *, rides: bool = False) -> None:
        """An item that `rides` is stored with the record before it, or not at all."""
        data = encode(item)
        self._leader.state.outboxes[lane].add(data)
        record = encode(Recorded(lane, data))
        self._leader.output.records.append(Rider(record) if rides else record)

    @property
    def most_rows(self) -> int:
        """So many rows of an item surely fit in one append."""
        return _most_rows(self._leader.surroundings.max_bytes)

    def pieces(self, rows: Sequence[T]) -> list[Sequence[T]]:
        most = self.most_rows
        return [rows[start : start + most] for start in range(0, len(rows), most)]


@lru_cache(maxsize=1)
def _most_rows(max_bytes: float) -> int:
    return int(max(1, min(_MOST_ROWS, max_bytes / _MOST_BYTES_OF_A_ROW)))
