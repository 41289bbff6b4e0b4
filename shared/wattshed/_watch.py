"""Keeps a true picture of some workloads from events, which may be lost, and listings."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager

from msgspec.structs import replace

from wattshed.errors import LedgerRewound, Unavailable
from wattshed.messages import Decision, Event, Replica

_Position = tuple[int, int]
"""An epoch, and the number of an event in it."""
_State = dict[str, Decision]

_BEATS_OF_A_LEADER = 3
"""A deposed leader may still send what it had stored, but never this many beats."""


class Watcher:
    """`list_all` is told whether to list a paused cell too."""

    def __init__(
        self,
        listening: Callable[[], AbstractAsyncContextManager[asyncio.Queue[Event]]],
        list_all: Callable[[bool], Awaitable[list[Decision]]],
        owner: str | None,
    ) -> None:
        self._listening, self._list_all = listening, list_all
        self._picture = _Picture(owner)

    async def states(self) -> AsyncGenerator[_State, None]:
        shown = None
        async with contextlib.aclosing(self.changes()) as changes:
            async for _ in changes:
                if (state := self._picture.whole()) != shown:
                    shown = state
                    yield dict(state)

    async def changes(self) -> AsyncGenerator[list[Decision], None]:
        """Unbroken events keep a listing true, so it lists again only after a gap."""
        picture, history = self._picture, _History()
        position: _Position | None = None
        has_begun = False
        async with self._listening() as events:
            while True:
                # The last of the events that wait is a position no later than a listing after it.
                first = await events.get()
                for event in (first, *(events.get_nowait() for _ in range(events.qsize()))):
                    if history.takes(event) and position is not None:
                        position = None if history.rewound else _follow(event, position, picture)
                if position is None and (history.rewound or history.position):
                    try:
                        listed = {d.workload: d for d in await self._list_all(history.rewound)}
                    except Unavailable:
                        continue
                    if history.rewound and has_begun:
                        _check_nothing_is_lost(picture.whole(), listed)
                    position, history.rewound = history.position, False
                    if has_begun and not await _is_same_ledger(events, history):
                        position = None
                        continue
                    picture.replace_all(listed)
                if position is not None and (picture.news or not has_begun):
                    news, picture.news, has_begun = picture.news, [], True
                    yield news


class _Picture:
    """`news` are the changes that have not yet been passed on."""

    def __init__(self, owner: str | None) -> None:
        self._owner = owner
        self._state: _State = {}
        self._patched: dict[str, dict[str, Replica]] = {}
        """The replicas of workloads whose last decision was partial."""
        self.news: list[Decision] = []

    def whole(self) -> _State:
        whole = dict(self._state)
        for name, replicas in self._patched.items():
            whole[name] = replace(whole[name], replicas=tuple(replicas.values()))
        return whole

    def replace_all(self, listed: _State) -> None:
        known = self.whole()
        for name in known.keys() - listed.keys():
            self.put(Decision(name, known[name].uid, True, owner=known[name].owner, released=True))
        for name, decision in listed.items():
            if known.get(name) != decision:
                self.put(decision)

    def put(self, decision: Decision, is_news: bool = True) -> None:
        name = decision.workload
        if self._owner not in (None, decision.owner):
            return
        self._patched.pop(name, None)
        if decision.released:
            is_news = self._state.pop(name, None) is not None
        else:
            self._state[name] = decision
        if is_news:
            self.news.append(decision)

    def patch(self, change: Decision) -> None:
        name, known = change.workload, self._state.get(change.workload)
        if known is None or known.uid != change.uid:
            return
        if name not in self._patched:
            self._patched[name] = {replica.id: replica for replica in known.replicas}
        replicas = self._patched[name]
        for replica in change.replicas:
            # A partial decision leaves out the explanation, which never changes.
            rejections = replicas.get(replica.id, replica).rejections
            replicas[replica.id] = replace(replica, rejections=rejections)
        for gone in change.gone:
            replicas.pop(gone, None)
        kept = {"rejections": known.rejections, "warnings": known.warnings}
        self._state[name] = replace(change, partial=False, gone=(), **kept)
        self.news.append(change)


class _History:
    """Tells from events whether the ledger has gone back: by its id, or by its epoch."""

    def __init__(self) -> None:
        self.rewound = False
        self.position: _Position | None = None
        """That of the last event, or None while the cell is paused."""
        self._ledger: str | None = None
        self._epoch = self._older_beats = 0

    def is_of_this_ledger(self, event: Event) -> bool:
        return not event.ledger or self._ledger in (None, event.ledger)

    def takes(self, event: Event) -> bool:
        """False for a late event of a deposed leader."""
        if not self.is_of_this_ledger(event):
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


async def _is_same_ledger(events: asyncio.Queue[Event], history: _History) -> bool:
    """Whether the event after a listing shows that no restore came before it. It stays queued."""
    waiting = [await events.get(), *(events.get_nowait() for _ in range(events.qsize()))]
    for event in waiting:
        events.put_nowait(event)
    return all(history.is_of_this_ledger(event) for event in waiting)


def _follow(event: Event, position: _Position, picture: _Picture) -> _Position | None:
    """Apply an event and give the new position, or None after a gap."""
    if event.epoch is None or event.number is None:
        return position
    epoch, number = position
    if (event.epoch, event.number) != (epoch, number + (event.kind != "beat")):
        return None
    if event.kind == "replica.changed" and event.change:
        picture.patch(event.change)
    elif event.kind.startswith(("workload.", "replica.")) and event.kind != "workload.refused":
        if event.decision is None:  # too large for an event
            return None
        released = event.kind == "workload.released"
        picture.put(replace(event.decision, released=released), is_news=not event.repeats)
    return event.epoch, event.number
