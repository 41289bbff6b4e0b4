"""What passes between a leader and the world: the bus in a service, or a simulator."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from wattshed.messages import CardReport
from wattshed.subjects import Route
from wattshed_services.allocator.engine.io import Output
from wattshed_services.store.history_streams import HistoryStore


@dataclass(slots=True)
class Work:
    """One request, from its arrival to its reply. With no `route`, it is what a timer did.

    `ticket` is the world's own, to answer by. `reply` may be a `WattshedError`.
    """

    route: Route[Any, Any] | None = None
    message: Any = None
    trace_id: str | None = None
    ticket: Any = None
    reply: object = None
    output: Output = field(default_factory=Output)
    is_copy: bool = False
    stored: bool = False
    bad_reports: int = 0
    who: str | None = None


class Room(NamedTuple):
    """The room in the store. In a `shortage` nothing new is placed, so that the rest goes on."""

    warning: str | None = None
    shortage: str | None = None
    wants_snapshot: bool = False


class Intake(Protocol):
    def submit(self, work: Work) -> None:
        """Queue a request, or raise `Unavailable`."""

    def hear_cards(self, report: CardReport) -> None:
        """Take a host's report, in place of any that is unread."""


class World(Protocol):
    def wall_time(self) -> float: ...

    @property
    def room(self) -> Room: ...

    @property
    def history(self) -> HistoryStore | None:
        """With None, no history is recorded."""

    async def watch_room(self) -> None:
        """Keep `room` current, for as long as a term lasts."""

    async def give_way(self, is_long: bool) -> None:
        """Let messages in and a batch out, between turns of deciding or slices of long work."""

    def attending(self, intake: Intake) -> AbstractAsyncContextManager[None]:
        """While this lasts, requests go to `intake`."""

    async def call_roll(self) -> None:
        """Ask for every node's inventory and every meter's last reading."""

    async def deliver(self, done: Sequence[Work], sequence: int, append_seconds: float) -> None:
        """Send the events, commands and replies of work that is stored, up to `sequence`."""
