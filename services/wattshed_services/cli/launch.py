"""Runs one command on a leased placement: the small controller behind `wattshed run`."""

import asyncio
import contextlib
import ctypes
import os
import signal
import sys
from collections.abc import Callable, Sequence

import psutil

from wattshed import Client
from wattshed.errors import Unavailable, WattshedError
from wattshed.messages import Decision, Shard, Workload
from wattshed.units import parse_seconds
from wattshed_services.cli.output import warn
from wattshed_services.runtime.tasks import stop

_CANNOT_RUN = 126  # as in a shell
_SIGNALLED = 128
_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)
_ENDING = (*_KEYBOARD, signal.SIGTERM, signal.SIGHUP)
_VISIBLE = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES")
_PR_SET_PDEATHSIG = 1
_RENEW_SECONDS = 2.0  # a renewal is also how we hear that we are asked to stop


class Launch:
    """`grace_seconds` is the time between SIGTERM and SIGKILL when the command must stop.

    With `by_index` the command is shown its cards by number, or is not started.
    """

    def __init__(
        self,
        client: Client,
        workload: Workload,
        argv: Sequence[str],
        grace_seconds: float,
        by_index: bool = False,
    ) -> None:
        self._client, self._workload, self._argv = client, workload, argv
        self._grace_seconds, self._by_index = grace_seconds, by_index
        self._lease_seconds = parse_seconds(workload.lease or 0)
        self._child: asyncio.subprocess.Process | None = None
        self._family: set[psutil.Process] = set()
        self._interrupted: int | None = None

    async def run(self) -> int | Decision:
        """The command's exit status, or the refusal."""
        loop = asyncio.get_running_loop()
        for number in (*_ENDING, signal.SIGUSR1, signal.SIGUSR2):
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                loop.add_signal_handler(number, self._on_signal, number)
        asked = loop.time()
        decision = await self._client.place(self._workload)
        if not decision.accepted:
            return decision
        try:
            return await self._supervise(decision, asked)
        finally:
            try:
                await self._client.release(decision)
            except WattshedError as error:
                warn(f"{decision.workload} is freed only when its lease runs out: {error.message}")

    async def _supervise(self, decision: Decision, leased: float) -> int:
        if self._interrupted:
            return _SIGNALLED + self._interrupted
        shard = decision.replicas[0].shards[0]
        devices = shard.env_by_index if self._by_index else shard.env
        if devices is None:
            warn(
                f"--by-index: an index might name another card on {shard.node}, as it has a card "
                "that is unhealthy or in MIG mode, or its discovery gives no indexes; see "
                "`wattshed discover`, or leave the flag out"
            )
            return _CANNOT_RUN
        try:
            self._child = child = await asyncio.create_subprocess_exec(
                *self._argv, env=_environment(shard, devices), preexec_fn=_confinement(shard)
            )
        except OSError as error:
            warn(f"{self._argv[0]} cannot be run: {error.strerror}")
            return _CANNOT_RUN
        if self._interrupted:
            self._signal(self._interrupted)
        ended = asyncio.create_task(child.wait())
        holding = asyncio.create_task(self._hold(decision, leased))
        grace_seconds = self._grace_seconds
        try:
            await asyncio.wait((ended, holding), return_when=asyncio.FIRST_COMPLETED)
            if holding.done():
                why, grace_seconds = holding.result()
                warn(f"stopping the command: {why}")
        finally:
            await self._end_all(grace_seconds)
            await stop(holding)
        status = await ended
        return status if status >= 0 else _SIGNALLED - status

    async def _hold(self, decision: Decision, leased: float) -> tuple[str, float]:
        """Renew until the command must stop; then say why, and how long it may take."""
        clock, mine = asyncio.get_running_loop().time, decision.replicas[0].id
        # The command has to be gone by the time that its cards can go to another.
        last_seconds = min(self._grace_seconds, self._lease_seconds / 4)
        reported = False
        while True:
            asked = clock()
            try:
                async with asyncio.timeout_at(leased + self._lease_seconds - last_seconds):
                    if not reported:
                        await self._client.ready(decision, mine)
                        reported = True
                    replicas = (await self._client.renew(decision)).replicas
                    leased = asked
            except TimeoutError:
                return "its lease could not be renewed in time", last_seconds
            except Unavailable:
                pass
            except WattshedError as error:
                return f"its placement is lost ({error.message})", last_seconds
            else:
                if not any(r.id == mine and r.state != "stopping" for r in replicas):
                    return f"{decision.workload} was asked to stop", self._grace_seconds
            await asyncio.sleep(min(_RENEW_SECONDS, self._lease_seconds / 8))

    def _on_signal(self, number: int) -> None:
        if self._child is None:
            self._interrupted = number
            return
        if number in _ENDING:
            self._note_family()
        if not (number in _KEYBOARD and _in_foreground()):  # the terminal has sent it to both
            self._signal(number)

    def _signal(self, number: int) -> None:
        if self._child and self._child.returncode is None:
            # Not `send_signal`, which may reap the child and so lose its status.
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._child.pid, number)

    def _note_family(self) -> None:
        """A shell that dies of a signal leaves its children on the cards, so we note them first."""
        if self._child and self._child.returncode is None:
            with contextlib.suppress(psutil.Error):
                child = psutil.Process(self._child.pid)
                self._family |= {child, *child.children(recursive=True)}

    async def _end_all(self, grace_seconds: float) -> None:
        for number in (signal.SIGTERM, signal.SIGKILL):
            self._note_family()
            for process in self._family:
                with contextlib.suppress(psutil.Error):
                    process.send_signal(number)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(grace_seconds):
                    while any(map(_alive, self._family)):  # noqa: ASYNC110 (not our children)
                        await asyncio.sleep(0.05)


def _alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _in_foreground() -> bool:
    for descriptor in range(3):
        with contextlib.suppress(OSError):
            return os.tcgetpgrp(descriptor) == os.getpgrp()
    return False


def _environment(shard: Shard, devices: dict[str, str]) -> dict[str, str]:
    """An inherited list of devices would narrow or widen the grant, so none is kept."""
    inherited = {name: value for name, value in os.environ.items() if name not in _VISIBLE}
    return inherited | ({} if shard.gpus else dict.fromkeys(_VISIBLE, "")) | devices


def _confinement(shard: Shard) -> Callable[[], None] | None:
    """On Linux the command keeps to its agent's cores, and dies with the holder of its lease."""
    if sys.platform != "linux":
        return None
    prctl = ctypes.CDLL(None).prctl
    cores = os.sched_getaffinity(0).intersection(shard.cores)

    def confine() -> None:
        prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if cores:
            os.sched_setaffinity(0, cores)

    return confine
