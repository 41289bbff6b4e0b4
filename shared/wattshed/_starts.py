"""Follows waiting workloads until they leave the line, without listing anyone else's."""

import asyncio
import contextlib
import math
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from typing import Any

from wattshed import subjects
from wattshed.errors import InvalidRequest, Unavailable
from wattshed.messages import Decision, Event, ReplicaRef, WorkloadRef
from wattshed.subjects import Route
from wattshed.units import parse_seconds

Call = Callable[[Route[Any, Decision], WorkloadRef], Awaitable[Decision]]

_RENEWALS_IN_A_LEASE = 4
_PAUSE_SECONDS = 0.2


class Starts:
    """It asks about a workload at first, after a gap in the events, and to renew its lease."""

    def __init__(self, uids: Mapping[str, str], events: asyncio.Queue[Event], call: Call) -> None:
        self._uids, self._events, self._call = dict(uids), events, call
        self._clock = asyncio.get_running_loop().time
        self._due = dict.fromkeys(uids, 0.0)
        """When to ask next, for those that are to be asked about."""
        self._leased: set[str] = set()
        self._position: tuple[int, int] | None = None

    async def follow(self) -> AsyncGenerator[Decision, None]:
        while self._uids:
            for name in [name for name, time in self._due.items() if time <= self._clock()]:
                if (decision := await self._ask(name)) and self._has_left(decision):
                    yield decision
            for event in await self._next_events() if self._uids else ():
                if (decision := self._read(event)) and self._has_left(decision):
                    yield decision

    async def _ask(self, name: str) -> Decision | None:
        uid, asked = self._uids[name], self._clock()
        released = Decision(name, uid, accepted=False, released=True)
        try:
            if name in self._leased:
                decision = await self._call(subjects.RENEW, WorkloadRef(name, uid))
            else:
                decision = await self._call(subjects.EXPLAIN, ReplicaRef(name, uid))
        except Unavailable:
            self._due[name] = self._clock() + _PAUSE_SECONDS
            return None
        except InvalidRequest as error:
            if error.code == "not_found":
                return released
            if name not in self._leased:
                raise
            self._leased.remove(name)  # it was orphaned, which `explain` will tell
            return None
        if not (lease := (decision.spec or {}).get("lease")):
            del self._due[name]
        elif name in self._leased:
            self._due[name] = asked + parse_seconds(lease) / _RENEWALS_IN_A_LEASE
        else:
            self._leased.add(name)
        return decision if decision.uid == uid else released

    async def _next_events(self) -> list[Event]:
        """No events, if it is time to ask first."""
        due = min(self._due.values(), default=math.inf)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout_at(due if due < math.inf else None):
                first = await self._events.get()
                return [first, *(self._events.get_nowait() for _ in range(self._events.qsize()))]
        return []

    def _read(self, event: Event) -> Decision | None:
        """What the event says of a workload that is followed."""
        if event.epoch is not None and event.number is not None:
            if self._position != (event.epoch, event.number - (event.kind != "beat")):
                self._due = dict.fromkeys(self._uids, 0.0)
            self._position = event.epoch, event.number
        told = event.decision or event.change
        if told is None and event.kind.startswith("workload."):  # too large for an event
            self._due = dict.fromkeys(self._uids, 0.0)
        if told is None or told.uid is None or told.uid != self._uids.get(told.workload):
            return None
        if event.decision and event.kind != "workload.released":
            return event.decision
        self._due[told.workload] = 0.0
        return None

    def _has_left(self, decision: Decision) -> bool:
        if decision.waiting:
            return False
        del self._uids[decision.workload]
        self._due.pop(decision.workload, None)
        return True
