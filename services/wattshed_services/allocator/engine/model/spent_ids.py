"""The request ids of released workloads, kept so that a late retry revives nothing.

A busy cell releases a million workloads in ten minutes. Sorted 8-byte digests keep those small,
and let a snapshot of them load without touching each.
"""

import hashlib
from array import array
from bisect import bisect_left
from collections import deque
from collections.abc import Iterator

import numpy as np

from wattshed_services.allocator.engine.model.records import SpentIds

_MINUTES = 10
_DIGESTS_IN_A_RECORD = 4_096
_STORED_AS = "<u8"


class Spent:
    def __init__(self) -> None:
        self._this_minute: set[int] = set()
        self._earlier = deque((array("Q") for _ in range(_MINUTES)), maxlen=_MINUTES)

    def __len__(self) -> int:
        return len(self._this_minute) + sum(map(len, self._earlier))

    def add(self, name: str, request_id: str) -> None:
        self._this_minute.add(_digest(name, request_id))

    def has(self, name: str, request_id: str) -> bool:
        digest = _digest(name, request_id)
        for minute in self._earlier:
            if (at := bisect_left(minute, digest)) < len(minute) and minute[at] == digest:
                return True
        return digest in self._this_minute

    def age(self) -> None:
        self._earlier.appendleft(array("Q", sorted(self._this_minute)))
        self._this_minute = set()

    def snapshot(self) -> Iterator[SpentIds]:
        for ago, minute in enumerate((array("Q", sorted(self._this_minute)), *self._earlier)):
            for start in range(0, len(minute), _DIGESTS_IN_A_RECORD):
                some = np.array(minute[start : start + _DIGESTS_IN_A_RECORD], _STORED_AS)
                yield SpentIds(ago, some.tobytes())

    def restore(self, record: SpentIds) -> None:
        digests = np.frombuffer(record.digests, _STORED_AS)
        if record.minutes_ago:
            self._earlier[record.minutes_ago - 1].frombytes(digests.astype("=u8").tobytes())
        else:
            self._this_minute.update(digests.tolist())


def _digest(name: str, request_id: str) -> int:
    return int.from_bytes(hashlib.blake2b(f"{name}\0{request_id}".encode(), digest_size=8).digest())
