"""Says on standard error how far a simulation has come."""

import sys
import time
from collections.abc import Callable

from wattshed_services.cli.times import word_span

_TERMINAL_SECONDS = 0.25
_LOG_SECONDS = 15.0


class Progress:
    """A terminal gets one line that is rewritten, and a log a new one now and then."""

    def __init__(self, total: int, clock: Callable[[], float] = time.monotonic) -> None:
        self._total, self._clock = total, clock
        self._on_terminal = sys.stderr.isatty()
        self._every_seconds = _TERMINAL_SECONDS if self._on_terminal else _LOG_SECONDS
        self._began = self._shown = clock()
        self._width = 0

    def show(self, ended: int) -> None:
        if (now := self._clock()) < self._shown + self._every_seconds:
            return
        self._shown = now
        text = (
            f"simulated {ended:,} of {self._total:,} jobs ({ended / self._total:.0%}) "
            f"in {word_span(now - self._began)}"
        )
        if self._on_terminal:
            self._width = max(self._width, len(text))
            print(f"\r{text:{self._width}}", end="", file=sys.stderr, flush=True)
        else:
            print(text, file=sys.stderr, flush=True)

    def clear(self) -> None:
        if self._width:
            print(f"\r{'':{self._width}}\r", end="", file=sys.stderr, flush=True)
            self._width = 0
