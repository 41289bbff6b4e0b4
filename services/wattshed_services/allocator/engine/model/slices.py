"""Long work is a generator that yields wherever other requests may take a turn."""

from collections.abc import Callable, Generator, Hashable
from typing import TypeVar

T = TypeVar("T")

Sliced = Generator[None, None, T]

_PATIENT_ATTEMPTS = 3


def finish(work: Sliced[T]) -> T:
    """Run it to its end, with no turn for anyone else."""
    try:
        while True:
            next(work)
    except StopIteration as end:
        result: T = end.value
        return result


def patiently(begin: Callable[[], Sliced[T]], basis: Callable[[], Hashable]) -> Sliced[T]:
    """Begin the work again whenever its `basis` changes in a pause, and at last do not pause."""
    for _ in range(_PATIENT_ATTEMPTS):
        began_on, work = basis(), begin()
        try:
            while basis() == began_on:
                next(work)
                yield
        except StopIteration as end:
            result: T = end.value
            return result
    return finish(begin())


def least_that(
    test: Callable[[int], Sliced[bool]], least: int, at_most: Callable[[int], int]
) -> Sliced[int | None]:
    """The least count that passes a test which more never fails, by doubling and then halving.

    `at_most` cuts a count down to what there is.
    """
    failed, count = least - 1, least
    while not (yield from test(count)):
        failed, count = count, at_most(2 * count - least + 1)
        if count <= failed:
            return None
    while count - failed > 1:
        middle = (failed + count) // 2
        failed, count = (failed, middle) if (yield from test(middle)) else (middle, count)
    return count
