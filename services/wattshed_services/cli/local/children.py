"""Child processes that are started again when they die, and never outlive their parent."""

import asyncio
import ctypes
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from wattshed.errors import Unavailable
from wattshed_services.cli.local.log_file import LogFile
from wattshed_services.cli.output import warn

_PR_SET_PDEATHSIG = 1
_LOOK_SECONDS = 0.1
_FIRST_PAUSE_SECONDS = 0.25
_LONGEST_PAUSE_SECONDS = 15.0
_STEADY_SECONDS = 30.0
_STOP_SECONDS = 5.0
_TAIL_BYTES = 1_500


class Child:
    """Started at once. All that it prints goes to `NAME.log` in the folder `logs`."""

    def __init__(
        self,
        name: str,
        argv: Sequence[str],
        env: Mapping[str, str],
        logs: Path,
        inherits: Sequence[int] = (),
    ) -> None:
        self.name = name
        self._argv = argv
        self._env = env
        self._inherits = inherits
        self._log = LogFile(logs / f"{name}.log")
        self._start()

    async def fail_on_exit(self) -> None:
        """While a cell starts, an exit is a mistake to report and not one to repeat."""
        ending = await self._exit()
        tail = self._log.tail(_TAIL_BYTES)
        raise Unavailable(f"{self.name} {ending} while starting; its log ends:\n{tail}")

    async def keep_running(self) -> None:
        pause = _FIRST_PAUSE_SECONDS
        while True:
            ending = await self._exit()
            if time.monotonic() - self._started > _STEADY_SECONDS:
                pause = _FIRST_PAUSE_SECONDS
            warn(f"{self.name} {ending}; starting it again (see {self._log.path})")
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
            self._start()

    def _start(self) -> None:
        with self._log.open_for_child() as log:
            self.process = subprocess.Popen(
                self._argv,
                env=self._env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=self._inherits,
                # Ctrl-C then reaches only us, and we stop the services before their bus.
                start_new_session=True,
                preexec_fn=_die_with_parent(),
            )
        self._started = time.monotonic()

    async def _exit(self) -> str:
        while True:
            if (status := self.process.poll()) is not None:
                return f"got signal {-status}" if status < 0 else f"exited with status {status}"
            self._log.rotate_if_full()
            await asyncio.sleep(_LOOK_SECONDS)


def stop_all(children: Iterable[Child]) -> None:
    processes = [child.process for child in children]
    for process in processes:
        process.terminate()
    deadline = time.monotonic() + _STOP_SECONDS
    for process in processes:
        try:
            process.wait(max(0, deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def _die_with_parent() -> Callable[[], None] | None:
    """What a child runs before its program, so that even `kill -9` of the parent ends it."""
    if sys.platform != "linux":
        return None
    prctl, parent = ctypes.CDLL(None).prctl, os.getpid()

    def arrange() -> None:
        prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))
        if os.getppid() != parent:  # it died before we asked
            os._exit(1)

    return arrange
