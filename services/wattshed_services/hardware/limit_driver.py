"""Reading and setting a board's power limit, in the same terms for every vendor."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from wattshed.errors import WattshedError
from wattshed_services.hardware.gpu import Gpu


@dataclass(frozen=True)
class Board:
    """What has one power limit: a card with its MIG slices, or several partitions or dies."""

    id: str
    vendor: str
    addresses: tuple[str, ...] = ()


def boards_of(gpus: Sequence[Gpu]) -> list[Board]:
    parts: dict[str, list[Gpu]] = {}
    for gpu in gpus:
        parts.setdefault(gpu.board or gpu.id, []).append(gpu)
    return [
        Board(board_id, own[0].vendor, tuple(sorted({gpu.pci for gpu in own if gpu.pci})))
        for board_id, own in parts.items()
    ]


@dataclass(frozen=True)
class BoardPower:
    """`range_watts` is what the board accepts as a limit, or None where it does not say."""

    limit_watts: float
    range_watts: tuple[float, float] | None = None
    draw_watts: float | None = None


class LimitFailed(WattshedError):
    """A limit could not be read or set. Trying again may work."""

    default_code = "limit_failed"


class LimitDenied(LimitFailed):
    """This process may not set the limit, or the board has none to set."""


class LimitDriver(Protocol):
    """One vendor's way to limits. Both calls block, and may raise `LimitFailed`."""

    def read(self, boards: Sequence[Board], /) -> dict[str, BoardPower]:
        """By id. A board whose limit cannot be read is left out."""

    def set(self, board: Board, watts: float, /) -> None:
        """Only reading it back shows whether it took."""
