"""A request in integers: what one shard needs, and which cards will do."""

import math
from functools import lru_cache
from typing import NamedTuple

from wattshed.names import words_of
from wattshed.units import MILLI, parse_thousandths
from wattshed_services.allocator.engine.model.records import Resources

Family = tuple[str, str]
"""A vendor and a model, or "" where models may mix. A replica keeps to one family."""


class CardKind(NamedTuple):
    """All that a request can tell two healthy cards apart by. Shares are in thousandths."""

    vendor: str
    model: str
    mig: str | None
    memory_bytes: int
    capacity: int
    quantum: int


class Shape(NamedTuple):
    """One shard's need. Of cards it wants `whole` ones, `shares`, or just `card_bytes`."""

    millicores: int
    memory_bytes: int
    whole: int
    shares: int
    card_bytes: int
    mig: str | None
    models: tuple[str, ...]
    mix_models: bool
    allow_fragments: bool
    one_numa_node: bool
    declared_milliwatts: int | None
    too_fine: float = 0
    """The shares as they were asked for, if that is finer than any quantum."""
    family: Family | None = None
    min_gpu_milliwatts: int | None = None

    @property
    def wants_cards(self) -> bool:
        return bool(self.whole or self.shares or self.card_bytes)

    @property
    def is_particular(self) -> bool:
        """Whether it asks for more than just any GPU."""
        return bool(self.models or self.mig or self.card_bytes)

    def accepts(self, kind: CardKind) -> bool:
        return (
            kind.mig == self.mig
            and kind.memory_bytes >= self.card_bytes
            and (not self.models or any(names_model(model, kind.model) for model in self.models))
        )

    def family_of(self, kind: CardKind) -> Family:
        return kind.vendor, "" if self.mix_models else kind.model

    def need_of(self, kind: CardKind) -> int:
        """What a shard takes of a card that it accepts, were it to take just one."""
        if self.whole or not self.card_bytes or self.shares:
            return kind.capacity if self.whole else self.shares
        # The share that holds the memory, rounded up to the quantum.
        quanta = -(-self.card_bytes * kind.capacity // (kind.memory_bytes * kind.quantum))
        return min(quanta * kind.quantum, kind.capacity)


@lru_cache(maxsize=4096)
def shape_of(asked: Resources) -> Shape:
    cards = parse_thousandths(asked.gpus or (1 if asked.mig else 0))
    shares = cards if cards % MILLI else parse_thousandths(asked.gpu_shares or 0)
    return Shape(
        millicores=asked.millicores,
        memory_bytes=asked.memory_bytes,
        whole=0 if shares else int(cards) // MILLI,
        shares=math.ceil(shares),
        card_bytes=asked.gpu_memory_bytes,
        mig=asked.mig and asked.mig.lower(),
        models=tuple(sorted({model.lower() for model in asked.gpu_models})),
        mix_models=asked.mix_models,
        allow_fragments=asked.allow_fragments,
        one_numa_node=asked.affinity == "single_node",
        declared_milliwatts=asked.declared_milliwatts,
        too_fine=0 if shares.is_integer() else shares,
        min_gpu_milliwatts=asked.min_gpu_milliwatts,
    )


@lru_cache(maxsize=4096)
def names_model(asked: str, model: str) -> bool:
    return bool(words_of(asked)) and words_of(asked) <= words_of(model)
