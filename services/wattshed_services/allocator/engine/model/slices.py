"""Long work is a generator that yields wherever other requests may take a turn."""

from collections.abc import Generator
from typing import TypeVar

T = TypeVar("T")

Sliced = Generator[None, None, T]


def finish(work: Sliced[T]) -> T:
    """Run it to its end, with no turn for anyone else."""
    try:
        while True:
            next(work)
    except StopIteration as end:
        result: T = end.value
        return result
