"""The terms of a search, and a sieve that applies them in slices."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from wattshed_services.allocator.engine.model.slices import Sliced

Item = TypeVar("Item")

BETWEEN_PAUSES = 64


class Term:
    """`value` or `key=value`. It matches a whole text in any letter case.

    A `*` at either end of the value stands for any text there.
    """

    def __init__(self, written: str) -> None:
        self.whole = written.casefold()
        key, equals, value = self.whole.partition("=")
        self.key = key if equals else None
        self.value = value if equals else key
        core = self.value.strip("*")
        self.matches: Callable[[str], bool] = {
            (False, False): self.value.__eq__,
            (False, True): lambda text: text.startswith(core),
            (True, False): lambda text: text.endswith(core),
            (True, True): lambda text: core in text,
        }[self.value.startswith("*"), self.value.endswith("*")]

    def is_for(self, key: str) -> bool:
        return self.key is None or self.key == key

    def is_among(self, key: str, texts: Iterable[str | None]) -> bool:
        """Whether it matches one of the texts that an item has under this key."""
        if self.is_for(key):
            for text in texts:
                if text and self.matches(text.casefold()):
                    return True
        return False

    def state(self) -> str | None:
        """The state that it may name."""
        return self.value if self.is_for("state") else None


def sift(items: Sequence[Item], tests: Iterable[Callable[[Item], object]]) -> Sliced[list[Item]]:
    """Those that pass every test. `items` must not change in a pause."""
    for test in tests:
        kept: list[Item] = []
        for start in range(0, len(items), BETWEEN_PAUSES):
            kept += filter(test, items[start : start + BETWEEN_PAUSES])
            yield
        items = kept
    return list(items)
