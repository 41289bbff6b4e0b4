"""Long lists: the terms that search them, and their pages."""

import math
import re
from collections.abc import Sequence
from typing import Generic, TypeVar

from wattshed.messages import Page

T = TypeVar("T")


class Pager(Generic[T]):
    """A page of a search. The `parameter` of the address numbers it from 1."""

    def __init__(self, page: Page[T], size: int, parameter: str) -> None:
        self.items, self.warnings, self.counts = page.items, page.warnings, page.counts or {}
        self.total, self.known, offset = page.total or 0, page.known or 0, page.offset or 0
        self.first, self.last = offset + 1, min(offset + size, self.total)
        self.number, self.pages = offset // size + 1, max(1, math.ceil(self.total / size))
        self.parameter = parameter

    @classmethod
    def of(cls, every: Sequence[T], offset: int, size: int) -> "Pager[T]":
        """For a list that came whole."""
        offset = min(offset, max(len(every) - 1, 0) // size * size)
        items = tuple(every[offset : offset + size])
        return cls(Page(items, offset=offset, total=len(every), known=len(every)), size, "page")


def offset_of(number: str, size: int) -> int:
    return (max(int(number), 1) - 1) * size if re.fullmatch(r"[0-9]{1,9}", number) else 0


def terms_in(text: str) -> list[str]:
    """Words, or what stands in double quotes."""
    return [term for word in re.findall(r'(?:[^\s"]|"[^"]*"?)+', text) if (term := _bare(word))]


def _bare(word: str) -> str:
    return word.replace('"', "").strip()
