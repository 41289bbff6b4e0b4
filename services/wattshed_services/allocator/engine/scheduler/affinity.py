"""Which cards of a pool belong together: by NVLink, and by NUMA node."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import zip_longest

from wattshed_services.allocator.engine.model.shares import CardCandidate


def groups(
    cards: Sequence[CardCandidate], key: Callable[[CardCandidate], Hashable]
) -> list[list[CardCandidate]]:
    """The cards by key, each group in the given order."""
    by_key: dict[Hashable, list[CardCandidate]] = {}
    for card in cards:
        by_key.setdefault(key(card), []).append(card)
    return list(by_key.values())


def preferences(
    cards: Sequence[CardCandidate], interleaved: bool
) -> Iterator[Sequence[CardCandidate]]:
    """Lists to take several cards from, best first. The last has every card, so none refuses."""
    linked = Counter(card.island for card in cards)
    cards = sorted(
        cards, key=lambda s: (-linked[s.island], s.island) if linked[s.island] > 1 else (0, 0)
    )
    by_numa = groups(cards, lambda card: card.numa)
    if interleaved:
        yield [card for turn in zip_longest(*by_numa) for card in turn if card]
        return
    # The smallest group that will do goes first, which keeps the larger ones whole.
    yield from sorted(groups(cards, lambda card: (card.island, card.numa)), key=len)
    yield from sorted(groups(cards, lambda card: card.island), key=len)
    yield from sorted(by_numa, key=len)
    yield [card for group in sorted(by_numa, key=len, reverse=True) for card in group]
