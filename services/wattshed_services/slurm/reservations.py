"""Our reservations: those that are wanted, and the way there that never opens a node too soon."""

import hashlib
import math
import re
import secrets
from collections.abc import Iterable, Sequence
from dataclasses import replace

from wattshed.messages import HoldStatus
from wattshed_services.slurm.commands import Slurm
from wattshed_services.slurm.hall import window
from wattshed_services.slurm.records import Reservation

CAPS = "wattshed_caps"

_OURS = re.compile(r"(wattshed_(?:caps|(?:hold|cap)-[0-9a-f]{8}))_[0-9a-f]{4}")
_CLOCK_SLACK_SECONDS = 60  # a start of "now" is by the clock of slurmctld
_YEAR = 365 * 86_400
"""Slurm has no reservation without an end, so one is made anew when half of this is left."""


def kind_of(reservation: Reservation) -> str | None:
    """Its name less the random end, if it is ours."""
    found = _OURS.fullmatch(reservation.name)
    return found[1] if found else None


def for_hold(hold: HoldStatus, nodes: Iterable[str], word: str = "hold") -> Reservation:
    digest = hashlib.sha256(f"{hold.id} {hold.domain}".encode()).hexdigest()[:8]
    start, end = window(hold)
    whole_end = math.ceil(end) if end < math.inf else end
    return Reservation(f"wattshed_{word}-{digest}", frozenset(nodes), math.floor(start), whole_end)


def closed_by_caps(existing: Iterable[Reservation], now: float) -> set[str]:
    ours = (one for one in existing if kind_of(one) == CAPS)
    return {n for one in ours if one.start - _CLOCK_SLACK_SECONDS <= now for n in one.nodes}


class Reserver:
    """Each that is `wanted` has its kind for a name. `now` is from before Slurm was read."""

    def __init__(
        self, existing: Sequence[Reservation], wanted: Iterable[Reservation], now: float
    ) -> None:
        self._now, self._ours = now, [one for one in existing if kind_of(one)]
        self._pairs = [
            (one, next((old for old in self._ours if self._serves(old, one)), None))
            for one in wanted
            if one.nodes and one.end > now + 1
        ]

    @property
    def has_to_close(self) -> bool:
        return any(old is None or new.nodes - old.nodes for new, old in self._pairs)

    async def close(self, slurm: Slurm) -> None:
        """Only ever adds. A job may start on a node until this is done, so none opens yet."""
        for new, old in self._pairs:
            if old is None:
                name, latest = (
                    f"{new.name}_{secrets.token_hex(2)}",
                    max(new.start, self._now) + _YEAR,
                )
                await slurm.reserve(replace(new, name=name, end=min(new.end, latest)), self._now)
            elif new.nodes - old.nodes:
                await slurm.set_nodes(old.name, old.nodes | new.nodes)

    async def open(self, slurm: Slurm) -> None:
        serving = {old.name: new for new, old in self._pairs if old}
        for old in self._ours:
            if old.name not in serving:
                await slurm.unreserve(old.name)
            elif old.nodes != serving[old.name].nodes:
                await slurm.set_nodes(old.name, serving[old.name].nodes)

    def _serves(self, old: Reservation, new: Reservation) -> bool:
        """Its times may have been changed by hand."""
        now, start = self._now, max(new.start, self._now)
        starts_right = (
            old.start == new.start or max(old.start - _CLOCK_SLACK_SECONDS, new.start) <= now
        )
        ends_right = old.end == new.end or start + _YEAR / 2 < old.end < new.end
        return kind_of(old) == new.name and starts_right and ends_right
