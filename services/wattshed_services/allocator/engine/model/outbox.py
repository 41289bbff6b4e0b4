"""History that is in the ledger, and not yet known to be in its stream."""

from collections import deque


class Outbox:
    """`added` and `removed` count from when this state was built."""

    def __init__(self) -> None:
        self.items: deque[bytes] = deque()
        self.size_bytes = self.added = 0

    @property
    def removed(self) -> int:
        return self.added - len(self.items)

    def add(self, item: bytes) -> None:
        self.items.append(item)
        self.size_bytes += len(item)
        self.added += 1

    def remove(self, count: int) -> None:
        """A ledger that was recovered across a gap may lack some of them."""
        for _ in range(min(count, len(self.items))):
            self.size_bytes -= len(self.items.popleft())
