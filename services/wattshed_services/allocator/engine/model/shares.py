"""Splits a fractional request over cards, exactly.

The guard and the split are one computation. Were they two, the guard could pass a request that
the split then rounds to another total, or spreads over a card with no room.
"""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct


class CardCandidate(Struct, frozen=True, gc=False):
    """A card that a shard could use, and would `need` so much of were it to use no other.

    `wake` is the power units that touching the card's `board` would add. A `shunned` card is busy
    or integrated, and is taken only for want of another.
    """

    slot: int
    free: int
    need: int
    numa: int | None
    island: int
    board: str
    wake: int
    shunned: bool


Parts = tuple[tuple[int, int], ...]
"""Pairs of a card's slot and the milli-shares taken of it, by slot."""


class Fraction(NamedTuple):
    """`quanta` of `quantum` milli-shares each. With `fill`, cards are filled rather than evened."""

    quanta: int
    quantum: int
    fill: bool

    def fewest_cards(
        self, candidates: Sequence[CardCandidate], largest_capacity: int
    ) -> int | None:
        """The guard: how many cards the request goes on, or None if they are too fragmented."""
        most = 1 if self.quanta * self.quantum <= largest_capacity else len(candidates)
        return next((n for n in range(1, most + 1) if self.choose(candidates, n)), None)

    def choose(self, candidates: Sequence[CardCandidate], count: int) -> list[CardCandidate] | None:
        """The first `count` candidates that can hold parts differing by at most one quantum."""
        part, larger = divmod(self.quanta, count)
        may_be_exact = count - larger
        chosen = []
        for card in candidates if part else ():
            room = card.free // self.quantum
            if room > part or (room == part and may_be_exact):
                may_be_exact -= room == part
                chosen.append(card)
                if len(chosen) == count:
                    return chosen
        return None

    def gather(self, candidates: Sequence[CardCandidate]) -> list[CardCandidate] | None:
        """With the guard off: the first candidates whose free shares add up to the request."""
        chosen, missing = [], self.quanta
        for card in candidates:
            if room := card.free // self.quantum:
                chosen.append(card)
                missing -= room
                if missing <= 0:
                    return chosen
        return None

    def split(self, chosen: Sequence[CardCandidate]) -> Parts:
        """Share the request among candidates that `choose` or `gather` gave."""
        parts, left = [], self.quanta
        # Evening starts with the fullest card, and passes on what that cannot take.
        order = sorted(chosen, key=lambda card: card.free, reverse=self.fill)
        for position, card in enumerate(order):
            fair = left if self.fill else left // (len(order) - position)
            if taken := min(fair, card.free // self.quantum):
                parts.append((card.slot, taken * self.quantum))
                left -= taken
        return tuple(sorted(parts))
