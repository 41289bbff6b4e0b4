"""Keeps a true picture of some workloads from events, which may be lost, and listings."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager

from wattshed.errors import LedgerRewound, Unavailable
from wattshed.messages import Decision, Event

_Position = tuple[int, int]
"""An epoch, and the number of an event in it."""
_State = dict[str, Decision]

_BEATS_OF_A_LEADER = 3
"""A deposed leader may still send what it had stored, but never this many beats."""


async def watch(
    listening: Callable[[], AbstractAsyncContextManager[asyncio.Queue[Event]]],
    list_all: Callable[[bool], Awaitable[list[Decision]]],
    owner: str | None,
) -> AsyncGenerator[_State, None]:
    """Each event carries its workload's whole state, so unbroken events keep a listing true.

    `list_all` is told whether to list a paused cell too.
    """
    async with listening() as events:
        history = _History()
        state: _State = {}
        position: _Position | None = None
        shown = None
        while True:
            # The last of the events that wait is a position no later than the listing after it.
            for event in (
                await events.get(),
                *(events.get_nowait() for _ in range(events.qsize())),
            ):
                if history.takes(event) and position is not None:
                    position = None if history.rewound else _follow(event, position, state, owner)
            if position is None and (history.rewound or history.position):
                try:
                    state = {d.workload: d for d in await list_all(history.rewound)}
                except Unavailable:
                    continue
                if history.rewound and shown is not None:
                    _check_nothing_is_lost(shown, state)
                position, history.rewound = history.position, False
                if shown is not None:
                    continue  # the next event shows whether the same ledger gave this listing
            if position is not None and state != shown:
                shown = dict(state)
                yield dict(state)


class _History:
    """Tells from events whether the ledger has gone back: by its id, or by its epoch."""

    def __init__(self) -> None:
        self.rewound = False
        self.position: _Position | None = None
        """That of the last event, or None while the cell is paused."""
        self._ledger: str | None = None
        self._epoch = self._older_beats = 0

    def takes(self, event: Event) -> bool:
        """False for a late event of a deposed leader."""
        if event.ledger and self._ledger not in (None, event.ledger):
            self.rewound, self._epoch = True, 0
        self._ledger = event.ledger or self._ledger
        if event.epoch is None or event.number is None:
            self.position = None if event.ledger else self.position
            return True
        if event.epoch < self._epoch:
            self._older_beats += event.kind == "beat"
            if self._older_beats < _BEATS_OF_A_LEADER:
                return False
            self.rewound = True
        self._epoch, self._older_beats = event.epoch, 0
        self.position = event.epoch, event.number
        return True


def _check_nothing_is_lost(known: _State, listed: _State) -> None:
    def replicas(state: _State, *states: str) -> set[tuple[str, str]]:
        return {(n, r.id) for n, d in state.items() for r in d.replicas if r.state in states}

    every = ("placed", "ready", "stopping")
    lost = replicas(known, "placed", "ready") - replicas(listed, *every)
    revived = replicas(listed, "ready") - replicas(known, *every)
    if names := sorted({name for name, _ in lost | revived}):
        raise LedgerRewound(
            f"the cell's ledger has gone back, and differs on {', '.join(names[:5])}"
            f"{' and more' if len(names) > 5 else ''}; stop nothing, but adopt what runs",
            known,
        )


def _follow(
    event: Event, position: _Position, state: dict[str, Decision], owner: str | None
) -> _Position | None:
    """Apply an event and give the new position, or None after a gap."""
    if event.epoch is None or event.number is None:
        return position
    epoch, number = position
    if (event.epoch, event.number) != (epoch, number + (event.kind != "beat")):
        return None
    if event.kind.startswith("workload.") and event.kind != "workload.refused":
        decision = event.decision
        if decision is None:  # too large for an event
            return None
        if event.kind == "workload.released":
            state.pop(decision.workload, None)
        elif owner is None or decision.owner == owner:
            state[decision.workload] = decision
    return event.epoch, event.number
