"""What a leader knows of one host's power limits, though commands are late, lost or reordered.

A board counts at the highest of its confirmed limit and every limit sent since. Until the host has
confirmed a command of this leader, one of an earlier leader may still arrive, so it counts in full.
"""

import math
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field

from wattshed.messages import CardPower, CardReport
from wattshed_services.allocator.engine.model.policy import LimitRange

TOLERANCE_WATTS = 1
"""A driver may keep only whole watts."""

_UNCONFIRMED_KEPT = 8
_TIMES_FULL_AT_MOST = 3
_USE_FADES_SECONDS = 10
_DRAW_LAGS_SECONDS = 1.5
"""A card's reading is a mean over about a second, so just after a cut it shows the old limit."""


@dataclass(slots=True, eq=False)
class Board:
    """In watts. `floor` is None while it is idle, and `target` is what steering wants for it.

    `ceiling` is the highest limit that may be in force. `use` is its recent peak draw, and
    `overshoot` by how much it lastingly draws more than its limit.
    """

    range: LimitRange
    confirmed: float
    ceiling: float
    told: float | None = None
    reported: float | None = None
    reported_since: float = 0
    draw: float | None = None
    use: float | None = None
    overshoot: float = 0
    floor: float | None = None
    tenants: list[tuple[str, str]] = field(default_factory=list)
    """Workloads and their replicas."""
    target: float | None = None
    limited_by: str | None = None

    @property
    def exposure(self) -> float:
        """The most that it may be drawing."""
        return max(self.ceiling, self.draw or 0)

    def note_draw(self, card: CardPower, now: float, seconds: float) -> None:
        if card.limit_watts != self.reported:
            self.reported, self.reported_since = card.limit_watts, now
        self.draw = draw = card.watts
        if draw is None or self.use is None or draw >= self.use:
            self.use = draw
        else:
            self.use = draw + (self.use - draw) * math.exp(-seconds / _USE_FADES_SECONDS)
        over = math.ceil(max((draw or 0) - card.limit_watts, 0))
        has_settled = now - self.reported_since >= _DRAW_LAGS_SECONDS
        self.overshoot = over if has_settled else min(over, self.overshoot)


class HostLimits:
    """`pinned` has the power units of boards that steering cannot bring down to their floors."""

    def __init__(self) -> None:
        self.boards: dict[str, Board] = {}
        self.revision = 0
        """Of the last command."""
        self.host_revision = 0
        """In the last report."""
        self.is_confirmed = True
        """Whether the last report showed the last command carried out."""
        self.waiting_since = self.repeat_at = 0.0
        self.is_ignoring = False
        self.pinned: dict[str, int] = {}
        self._unconfirmed: deque[tuple[int, Mapping[str, float]]] = deque()
        self._accepted: tuple[int, Mapping[str, float]] | None = None
        self._reported_at = 0.0

    @property
    def told(self) -> dict[str, float]:
        return {name: board.told for name, board in self.boards.items() if board.told is not None}

    def stock(self, ranges: Mapping[str, LimitRange]) -> None:
        """After a new inventory."""
        before, self.boards = self.boards, {}
        for name, limits in ranges.items():
            old = before.get(name)
            highest = max(limits.full, old.ceiling if old else 0)
            self.boards[name] = (
                old if old and old.range == limits else Board(limits, highest, highest)
            )

    def tell(self, revision: int, limits: Mapping[str, float], now: float) -> None:
        if len(self._unconfirmed) >= _UNCONFIRMED_KEPT:
            (_, older), (later, newer) = self._unconfirmed.popleft(), self._unconfirmed.popleft()
            highest = {b: max(older.get(b, 0), newer.get(b, 0)) for b in {*older, *newer}}
            self._unconfirmed.appendleft((later, highest))
        self._unconfirmed.append((revision, limits))
        for name, watts in limits.items():
            board = self.boards[name]
            board.told, board.ceiling = watts, max(board.ceiling, watts)
        self.revision = revision
        self._note_confirmed(False, now)

    def fault_in(self, report: CardReport) -> str | None:
        if len({card.id for card in report.cards}) < len(report.cards):
            return "it lists a card twice"
        for card in report.cards:
            if (board := self.boards.get(card.id)) is None:
                return f"the inventory gives no range for the card {card.id[:80]!r}"
            most = _TIMES_FULL_AT_MOST * board.range.full
            if not board.range.least - TOLERANCE_WATTS < card.limit_watts <= most:
                return f"{card.id} cannot have a limit of {card.limit_watts:g} W"
            if card.watts is not None and not 0 <= card.watts <= most:
                return f"{card.id} cannot draw {card.watts:g} W"
        return None

    def hear(self, report: CardReport, now: float) -> None:
        """Only a report of the newest revision that the host has confirmed lowers anything."""
        has_advanced = False
        while self._unconfirmed and self._unconfirmed[0][0] <= report.revision <= self.revision:
            self._accepted, has_advanced = self._unconfirmed.popleft(), True
        for board in self.boards.values() if has_advanced else ():
            board.confirmed = board.ceiling  # for those that the report leaves out
        revision, accepted = self._accepted or (-1, {})
        is_current, obeys = revision == report.revision, len(report.cards) == len(self.boards)
        for card in report.cards:
            board = self.boards[card.id]
            # The host sets a limit again that has drifted below the one that it was told.
            told = accepted.get(card.id, board.range.full)
            limit = card.limit_watts if card.limit_watts >= told + TOLERANCE_WATTS else told
            if is_current:
                board.confirmed, obeys = limit, obeys and limit == told
            else:
                board.confirmed = max(board.confirmed, card.limit_watts)
            board.ceiling = board.confirmed
            for _, limits in self._unconfirmed:
                board.ceiling = max(board.ceiling, limits.get(card.id, 0))
            board.note_draw(card, now, now - self._reported_at)
        self.host_revision, self._reported_at = report.revision, now
        if has_advanced and obeys:
            self.waiting_since = now
        self._note_confirmed(not self.revision or (obeys and report.revision == self.revision), now)

    def _note_confirmed(self, is_confirmed: bool, now: float) -> None:
        if self.is_confirmed and not is_confirmed:
            self.waiting_since = now
        self.is_confirmed = is_confirmed
