"""The protocol by which the allocator sets cards' power limits, and hosts confirm them."""

from wattshed import limits
from wattshed.messages._base import Report, check_given, check_range
from wattshed.names import check_name

MOST_REVISION = 2**53 - 1
"""Every JSON reader holds it exactly."""


class Limits(Report, gc=False):
    """Watts for every controlled card of a node. A slice or partition goes by its `parent`.

    It is repeated until confirmed. A host ignores a `revision` that is not above its last.
    """

    node: str
    revision: int
    limits: dict[str, float]

    def __post_init__(self) -> None:
        check_given(self, check_name, "node")
        check_range("revision", self.revision, 1, MOST_REVISION)


class CardPower(Report, gc=False):
    """The limit as it was read back from the card, and its draw where that is known."""

    id: str
    limit_watts: float
    watts: float | None = None


class CardReport(Report, gc=False):
    """A host sends it after each change and about once a second.

    `revision` is that of the last command that it has carried out as far as it could, or 0.
    """

    node: str
    revision: int
    cards: tuple[CardPower, ...]

    def __post_init__(self) -> None:
        check_given(self, check_name, "node")
        check_range("revision", self.revision, 0, MOST_REVISION)
        check_range("the number of cards", len(self.cards), 0, limits.CARDS)
