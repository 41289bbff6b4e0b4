"""Brings a host's boards to the limits of the last command, and keeps them there.

The work goes in rounds: read, store the new command, set what differs, and read back. Everything
here blocks, so it runs in a thread, and the event loop sees only each round's `Outcome`.
"""

import threading
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from wattshed.messages import CardPower, Limits
from wattshed_services.discovery.limits.stored import StoredLimit, StoredLimits, load_limits
from wattshed_services.discovery.state_files import save_state
from wattshed_services.hardware.limit_driver import (
    Board,
    BoardPower,
    LimitDenied,
    LimitDriver,
    LimitFailed,
)
from wattshed_services.runtime.logs import get_logger

log = get_logger(__name__)

_DRIFT_WATTS = 1.0  # a driver may keep only whole watts


@dataclass(frozen=True)
class Offer:
    """What the inventory says of a board. With no range, it takes no commands."""

    full_watts: float
    range_watts: tuple[float, float] | None = None


@dataclass(frozen=True)
class Outcome:
    """`cards` were read after the command of `revision` was carried out."""

    revision: int = 0
    cards: tuple[CardPower, ...] = ()
    offers: Mapping[str, Offer] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    commands: Mapping[str, int] = field(default_factory=dict)
    settings: Mapping[str, int] = field(default_factory=dict)


class Limiter:
    """Making one reads its file and nothing else. `drivers` is by vendor."""

    def __init__(self, path: Path, drivers: Mapping[str, LimitDriver]) -> None:
        self._path, self._drivers = path, drivers
        self._lock = threading.Lock()  # a round outlives a service that starts afresh
        self._stored, self._unreadable = StoredLimits(0, {}), ""
        self._writable = False
        self._offered: dict[str, Offer] = {}
        self._denied: dict[str, str] = {}
        self._warnings: list[str] = []
        self._commands: Counter[str] = Counter()
        self._settings: Counter[str] = Counter()
        try:
            self._stored = load_limits(path)
        except (OSError, UnicodeError, msgspec.DecodeError) as error:
            self._unreadable = (
                f"{path} cannot be read ({error}), so the cards' full limits are not known and "
                "none is set; give each card its full limit, remove the file and restart"
            )
        self.first = self._outcome({})
        """What is known before any card is read."""

    def survey(self, boards: Sequence[Board]) -> Outcome:
        """What a round would offer, were it permitted. It sets and stores nothing."""
        with self._lock:
            self._warnings = []
            powers = self._read(boards)
            offers = {b.id: offer for b in boards if (offer := self._offer(b, powers.get(b.id)))}
            return Outcome(offers={**self.first.offers, **offers}, warnings=self._all_warnings())

    def round(
        self, boards: Sequence[Board], wanted: Collection[str], command: Limits | None = None
    ) -> Outcome:
        """Of `boards`, control those that are `wanted`, and give the others their full limit."""
        with self._lock:
            self._warnings = []
            self._offered = {b: offer for b, offer in self._offered.items() if b in wanted}
            if self._unreadable:
                return self._outcome({})
            for board in boards:
                if board.id not in wanted and board.id in self._stored.boards:
                    self._restore(board)
            boards = [board for board in boards if board.id in wanted]
            powers = self._read(boards)
            self._update_offers(boards, powers)
            commanded = self._accept(command) if command else set()
            if changed := self._set_what_differs(boards, powers, commanded):
                # What was read before a limit was set must never be reported.
                powers = self._read(boards)
                self._check_read_back(changed, powers)
            return self._outcome(powers)

    def _read(self, boards: Sequence[Board]) -> dict[str, BoardPower]:
        powers: dict[str, BoardPower] = {}
        for vendor, driver in self._drivers.items():
            if not (own := [b for b in boards if b.vendor == vendor and b.id not in self._denied]):
                continue
            try:
                powers |= driver.read(own)
            except LimitFailed as error:
                self._warnings.append(f"power limits cannot be read: {error}")
            else:
                self._warnings += [
                    f"the power limit of {board.id} cannot be read, as is so for a virtual GPU "
                    "or a lost card, so none is set"
                    for board in own
                    if board.id not in powers
                ]
        return powers

    def _offer(self, board: Board, power: BoardPower | None) -> Offer | None:
        if power is None or self._unreadable:
            return None
        stored = self._stored.boards.get(board.id)
        full = stored.full_watts if stored else power.limit_watts
        if power.range_watts is None or power.range_watts[0] > min(full, power.range_watts[1]):
            self._warnings.append(f"{board.id} gives no range of power limits, so none is set")
            return None
        return Offer(full, (power.range_watts[0], min(full, power.range_watts[1])))

    def _update_offers(self, boards: Sequence[Board], powers: Mapping[str, BoardPower]) -> None:
        """An offer outlasts a failed reading, so that a driver's reload does not withdraw it."""
        self._writable = self._writable or (bool(powers) and self._store(self._stored))
        for board in boards if self._writable else ():
            if (offer := self._offer(board, powers.get(board.id))) is None:
                continue
            # Setting the limit that it has already shows whether we may, and changes nothing.
            if board.id in self._offered or self._set(board, powers[board.id].limit_watts):
                self._offered[board.id] = offer

    def _accept(self, command: Limits) -> set[str]:
        """Store a command if it is new. Gives the boards that it names rightly."""
        if command.revision <= self._stored.revision:
            self._commands["stale"] += 1
            return set()
        valid = {}
        for board_id, watts in command.limits.items():
            offer = self._offered.get(board_id)
            # NaN fails the comparison too.
            if offer and (accepted := offer.range_watts) and accepted[0] <= watts <= accepted[1]:
                valid[board_id] = StoredLimit(watts, offer.full_watts)
        if refused := [board_id for board_id in command.limits if board_id not in valid]:
            self._settings["refused"] += len(refused)
            self._warnings.append(
                "a command's limit is outside the card's range, or the card takes none here, "
                f"so it is not set: {', '.join(board_id[:80] for board_id in refused[:16])}"
            )
        if not self._store(StoredLimits(command.revision, self._stored.boards | valid)):
            self._commands["not_stored"] += 1
            return set()
        self._commands["accepted"] += 1
        return set(valid)

    def _set_what_differs(
        self, boards: Sequence[Board], powers: Mapping[str, BoardPower], commanded: Collection[str]
    ) -> dict[str, float]:
        """Cuts come before raises. Gives the limit that each board was told."""
        told = {}
        for board in boards:
            stored, offer = self._stored.boards.get(board.id), self._offered.get(board.id)
            if stored and offer and offer.range_watts and board.id in powers:
                # New firmware may have narrowed the range since the limit was stored.
                watts = min(max(stored.limit_watts, offer.range_watts[0]), offer.range_watts[1])
                gap = abs(watts - powers[board.id].limit_watts)
                if gap >= _DRIFT_WATTS or (gap and board.id in commanded):
                    told[board] = watts
        for board in sorted(told, key=lambda board: told[board] - powers[board.id].limit_watts):
            if not self._set(board, told[board]):
                self._settings["failed"] += 1
            elif board.id in commanded:
                self._settings["set"] += 1
            else:
                self._settings["mended"] += 1
                self._warnings.append(f"{board.id} did not have its stored limit, so it is set")
        return {board.id: watts for board, watts in told.items()}

    def _check_read_back(self, told: Mapping[str, float], powers: Mapping[str, BoardPower]) -> None:
        for board_id, watts in told.items():
            if (power := powers.get(board_id)) and abs(power.limit_watts - watts) >= _DRIFT_WATTS:
                self._warnings.append(
                    f"{board_id} was told {watts:g} W and reads back {power.limit_watts:g} W"
                )

    def _restore(self, board: Board) -> None:
        """Give a board its full limit, and forget it. One that is at or above that is left so."""
        full = self._stored.boards[board.id].full_watts
        power = self._read([board]).get(board.id)
        if power and power.limit_watts < full and self._set(board, full):
            power = self._read([board]).get(board.id)
        if power is None or power.limit_watts <= full - _DRIFT_WATTS:
            self._warnings.append(
                f"{board.id} is no longer controlled, but may still be limited; "
                f"set its power limit to {full:g} W, and restart"
            )
            return
        others = {b: stored for b, stored in self._stored.boards.items() if b != board.id}
        if self._store(StoredLimits(self._stored.revision, others)):
            log.info("the card has its full power limit again", card=board.id, watts=full)

    def _set(self, board: Board, watts: float) -> bool:
        try:
            self._drivers[board.vendor].set(board, watts)
        except LimitDenied as error:
            # Until a restart: a driver may pass a setting that changes nothing, and deny the rest.
            self._denied[board.id] = f"the power limit of {board.id} may not be set: {error}"
            self._offered.pop(board.id, None)
        except LimitFailed as error:
            self._warnings.append(f"the power limit of {board.id} was not set: {error}")
        else:
            return True
        return False

    def _store(self, stored: StoredLimits) -> bool:
        try:
            save_state(self._path, stored)
        except OSError as error:
            self._warnings.append(
                f"{self._path} cannot be written ({error.strerror}), so no new power limit is "
                "set; make room, or set state-dir under [scan]"
            )
            return False
        self._stored = stored
        return True

    def _all_warnings(self) -> tuple[str, ...]:
        warnings = (self._unreadable, *self._denied.values(), *self._warnings)
        return tuple(dict.fromkeys(filter(None, warnings)))

    def _outcome(self, powers: Mapping[str, BoardPower]) -> Outcome:
        lowered = {b: Offer(stored.full_watts) for b, stored in self._stored.boards.items()}
        return Outcome(
            self._stored.revision,
            tuple(
                CardPower(board_id, power.limit_watts, power.draw_watts)
                for board_id, power in powers.items()
                if board_id in self._offered
            ),
            lowered | self._offered,
            self._all_warnings(),
            dict(self._commands),
            dict(self._settings),
        )
