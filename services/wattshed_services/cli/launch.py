"""Runs one command on a leased placement: the small controller behind `wattshed run`."""

import asyncio
import contextlib
import ctypes
import os
import signal
import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple

import psutil

from wattshed import Client
from wattshed.errors import InvalidRequest, Unavailable, WattshedError
from wattshed.messages import Decision, Replica, Shard, Workload
from wattshed.units import parse_seconds
from wattshed_services.cli.decisions import is_refused
from wattshed_services.cli.output import note, warn
from wattshed_services.cli.statuses import REFUSED
from wattshed_services.cli.waiting import reasons_on_one_node, word_wait
from wattshed_services.runtime.tasks import stop

_TIMED_OUT = 124  # as timeout(1)
_CANNOT_RUN = 126  # as in a shell
_SIGNALLED = 128
_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)
_ENDING = (*_KEYBOARD, signal.SIGTERM, signal.SIGHUP)
_VISIBLE = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES")
_PR_SET_PDEATHSIG = 1
_DYING_SECONDS = 5
"""A killed process still holds its cards for a moment, however short the grace was."""
_RENEW_SECONDS = 2.0  # a renewal is also how we hear that we are asked to stop
_RETRY_SECONDS = 0.2


class _Stop(NamedTuple):
    """Why the command must stop, and how long it may take. `told` is the decision that asked."""

    why: str
    grace_seconds: float
    told: Decision | None = None


class Launch:
    """`grace_seconds` is the time between SIGTERM and SIGKILL when the command must stop.

    With `by_index` the command is shown its cards by number, or is not started. A command that
    is preempted is run again when its workload has room again.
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
        self._was_told_to_end = False
        self._waiting: asyncio.Task[Decision] | None = None
        self._leased = 0.0
        """When the last renewal that got through was sent."""

    async def run(self) -> int | Decision:
        """The command's exit status, or the refusal."""
        loop = asyncio.get_running_loop()
        for number in (*_ENDING, signal.SIGUSR1, signal.SIGUSR2):
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                loop.add_signal_handler(number, self._on_signal, number)
        self._leased = loop.time()
        decision = await self._client.place(self._workload)
        if is_refused(decision):
            return decision
        try:
            return await self._run_until_done(decision)
        finally:
            try:
                await self._client.release(decision)
            except WattshedError as error:
                warn(f"{decision.workload} is freed only when its lease runs out: {error.message}")

    async def _run_until_done(self, decision: Decision) -> int:
        while True:
            if not self._interrupted and not _granted(decision):
                self._waiting = asyncio.create_task(self._wait_for_room(decision))
                await asyncio.wait([self._waiting])
                if not self._waiting.cancelled():
                    try:
                        decision = self._waiting.result()
                    except InvalidRequest as error:
                        warn(f"{decision.workload} is no longer in line: {error.message}")
                        return REFUSED
            if self._interrupted:
                if self._waiting and self._waiting.cancelled():
                    note(f"{decision.workload} leaves the line")
                return _SIGNALLED + self._interrupted
            if decision.timed_out:
                return _TIMED_OUT
            if not (replica := _granted(decision)):
                warn(f"{decision.workload} was asked to stop before the command was started")
                return REFUSED
            status, told = await self._supervise(decision, replica)
            if told and told.timed_out:
                return _TIMED_OUT
            if not (told and _preemptor(told, replica.id)) or self._was_told_to_end:
                return status
            decision, self._child, self._family = told, None, set()

    async def _wait_for_room(self, decision: Decision) -> Decision:
        """Until it has a replica and a fresh lease, or neither runs nor waits. Nothing runs now."""
        clock = asyncio.get_running_loop().time
        while True:
            try:
                for replica in decision.replicas:
                    if replica.state == "stopping":
                        decision = await self._client.stopped(decision, replica.id)
                if decision.waiting:
                    note(word_wait(decision, reasons_on_one_node(decision)))
                    await self._client.wait_for_start(decision)
                asked = clock()
                decision = await self._client.renew(decision)
                self._leased = asked
            except Unavailable:
                await asyncio.sleep(_RETRY_SECONDS)
                continue
            if _granted(decision):
                note(f"{decision.workload} starts")
            if _granted(decision) or not (decision.waiting or decision.replicas):
                return decision

    async def _supervise(self, decision: Decision, replica: Replica) -> tuple[int, Decision | None]:
        """The command's status, and the decision that asked it to stop, if one did."""
        shard = replica.shards[0]
        devices = shard.env_by_index if self._by_index else shard.env
        if devices is None:
            warn(
                f"--by-index: an index might name another card on {shard.node}, as it has a card "
                "that is unhealthy or in MIG mode, or its discovery gives no indexes; see "
                "`wattshed discover`, or leave the flag out"
            )
            return _CANNOT_RUN, None
        try:
            self._child = child = await asyncio.create_subprocess_exec(
                *self._argv, env=_environment(shard, devices), preexec_fn=_confinement(shard)
            )
        except OSError as error:
            warn(f"{self._argv[0]} cannot be run: {error.strerror}")
            return _CANNOT_RUN, None
        if self._interrupted:
            self._was_told_to_end = True
            self._signal(self._interrupted)
        ended = asyncio.create_task(child.wait())
        holding = asyncio.create_task(self._hold(decision, replica.id))
        grace_seconds, told = self._grace_seconds, None
        try:
            await asyncio.wait((ended, holding), return_when=asyncio.FIRST_COMPLETED)
            if holding.done():
                why, grace_seconds, told = holding.result()
                warn(f"stopping the command: {why}")
        finally:
            await (self._end_on_lease(told) if told else self._end_all(grace_seconds))
            await stop(holding)
        status = await ended
        return status if status >= 0 else _SIGNALLED - status, told

    async def _end_on_lease(self, decision: Decision) -> None:
        """The grace for a checkpoint may be longer than the lease, which is renewed meanwhile."""
        ending = asyncio.create_task(self._end_all(self._grace_seconds))
        holding = asyncio.create_task(self._hold(decision, None))
        await asyncio.wait((ending, holding), return_when=asyncio.FIRST_COMPLETED)
        lost = None if ending.done() else holding.result()
        await stop(ending, holding)
        if lost:
            await self._end_all(lost.grace_seconds)

    async def _hold(self, decision: Decision, mine: str | None) -> _Stop:
        """Renew until the lease is lost, or the replica `mine` is asked to stop."""
        clock = asyncio.get_running_loop().time
        # The command has to be gone by the time that its cards can go to another.
        last_seconds = min(self._grace_seconds, self._lease_seconds / 4)
        reported = mine is None
        while True:
            asked = clock()
            try:
                async with asyncio.timeout_at(self._leased + self._lease_seconds - last_seconds):
                    if not reported:
                        await self._client.ready(decision, mine)
                        reported = True
                    decision = await self._client.renew(decision)
                    self._leased = asked
            except TimeoutError:
                return _Stop("its lease could not be renewed in time", last_seconds)
            except Unavailable:
                pass
            except WattshedError as error:
                return _Stop(f"its placement is lost ({error.message})", last_seconds)
            else:
                if mine and all(r.id != mine or r.state == "stopping" for r in decision.replicas):
                    return _Stop(_why_stop(decision, mine), self._grace_seconds, decision)
            await asyncio.sleep(min(_RENEW_SECONDS, self._lease_seconds / 8))

    def _on_signal(self, number: int) -> None:
        if self._child is None:
            self._interrupted = number
            if self._waiting:
                self._waiting.cancel()
            return
        if number in _ENDING:
            self._was_told_to_end = True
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
        for number, seconds in ((signal.SIGTERM, grace_seconds), (signal.SIGKILL, _DYING_SECONDS)):
            self._note_family()
            for process in self._family:
                with contextlib.suppress(psutil.Error):
                    process.send_signal(number)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    while any(map(_alive, self._family)):  # noqa: ASYNC110 (not our children)
                        await asyncio.sleep(0.05)


def _granted(decision: Decision) -> Replica | None:
    return next((replica for replica in decision.replicas if replica.state != "stopping"), None)


def _preemptor(decision: Decision, replica_id: str) -> str | None:
    return next((r.preempted_by for r in decision.replicas if r.id == replica_id), None)


def _why_stop(decision: Decision, replica_id: str) -> str:
    if decision.timed_out:
        return f"{decision.workload} has reached its time limit"
    if preemptor := _preemptor(decision, replica_id):
        return f"{decision.workload} was preempted by {preemptor}"
    return f"{decision.workload} was asked to stop"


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
