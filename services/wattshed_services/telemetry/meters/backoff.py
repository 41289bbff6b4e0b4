"""Stops asking a server that refused the login, or that asked for a pause."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Hashable
from time import monotonic

from wattshed.units import format_seconds
from wattshed_services.telemetry.meters.settings import Shared
from wattshed_services.telemetry.meters.values import NoReading

LOGIN_PAUSES_SECONDS = (120, 900, 7_200, 86_400)
"""Four attempts on the first day: BMCs commonly lock an account at the fifth failure."""
MOST_BUSY_SECONDS = 3_600


class LoginRefused(NoReading):
    """The server counts this failure towards locking the account."""


class Busy(NoReading):
    """The server asked not to be polled for `seconds`."""

    def __init__(self, message: str, seconds: float) -> None:
        super().__init__(message)
        self.seconds = seconds


class Backoff:
    """The pauses of one account on one server, which all of its meters share."""

    def __init__(self) -> None:
        self._refusals = 0
        self._resume_at = 0.0
        self._cause = ""
        self._in_doubt = True
        self._turn = asyncio.Lock()

    @staticmethod
    def of(shared: Shared, account: Hashable) -> "Backoff":
        return shared.get((Backoff, account), lambda: contextlib.nullcontext(Backoff()))

    @contextlib.asynccontextmanager
    async def attempt(self) -> AsyncIterator[None]:
        """Wraps one exchange. During a pause it raises the pause's cause instead."""
        async with self._first_alone():
            if self._is_paused():
                raise NoReading(self._cause)
            try:
                yield
            except (LoginRefused, Busy) as failure:
                # Exchanges that were under way together start one pause.
                if not self._is_paused():
                    self._pause(failure)
                raise NoReading(self._cause) from None
            self._refusals = 0

    @contextlib.asynccontextmanager
    async def _first_alone(self) -> AsyncIterator[None]:
        """At the start and after a pause, one meter tries the login before the others do."""
        async with self._turn:
            if self._in_doubt:
                try:
                    yield
                finally:
                    self._in_doubt = self._is_paused()
                return
        yield

    def _is_paused(self) -> bool:
        return monotonic() < self._resume_at

    def _pause(self, failure: LoginRefused | Busy) -> None:
        if isinstance(failure, Busy):
            seconds = min(failure.seconds, MOST_BUSY_SECONDS)
            self._cause = f"{failure}; polls pause for {format_seconds(seconds)}, as it asks"
        else:
            seconds = LOGIN_PAUSES_SECONDS[min(self._refusals, len(LOGIN_PAUSES_SECONDS) - 1)]
            self._refusals += 1
            self._cause = (
                f"{failure}, then restart telemetry; "
                f"polls pause for {format_seconds(seconds)}, so as not to lock the account"
            )
        self._resume_at = monotonic() + seconds
        self._in_doubt = True
