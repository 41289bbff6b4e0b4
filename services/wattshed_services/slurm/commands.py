"""Runs Slurm's commands. Each word is an argument of its own, and no shell sees any."""

import asyncio
import contextlib
import os
import re
import shutil
from collections.abc import Callable, Sequence
from datetime import UTC, datetime

from wattshed.errors import InvalidRequest
from wattshed_services.slurm import hostlists, records
from wattshed_services.slurm.records import Job, Node, Reservation, SlurmError

TIMEOUT_SECONDS = 60

_PROGRAMS = ("scontrol", "sinfo", "squeue")
_SETTINGS = {"SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0", "TZ": "UTC"}
_FIRST_WITH_SCONTROL_JSON = (23, 2)


def check_installed() -> None:
    if missing := [name for name in _PROGRAMS if not shutil.which(name)]:
        raise InvalidRequest(f"{missing[0]} is not on the PATH; install Slurm's client commands")


class Slurm:
    """`calls` counts the commands that asked slurmctld."""

    def __init__(self, may_change: Callable[[], bool] = lambda: True) -> None:
        self.calls, self._may_change = 0, may_change
        # These variables would narrow a listing, and hide jobs that draw power.
        narrowing = tuple(f"{name.upper()}_" for name in _PROGRAMS)
        kept = {key: text for key, text in os.environ.items() if not key.startswith(narrowing)}
        self._environment = kept | _SETTINGS

    async def nodes(self) -> list[Node]:
        """From 23.02 sinfo groups nodes, and scontrol prints what sinfo did."""
        version = (await self._run("sinfo", "--version")).decode(errors="replace")
        if not (release := re.search(r"(\d+)\.(\d+)", version)):
            raise SlurmError(f"cannot tell Slurm's release from {version[:80]!r}")
        if (int(release[1]), int(release[2])) < _FIRST_WITH_SCONTROL_JSON:
            return records.read_nodes(await self._ask("sinfo", "--json"))
        return records.read_nodes(await self._ask("scontrol", "--all", "--json", "show", "nodes"))

    async def jobs(self) -> list[Job]:
        return await asyncio.to_thread(records.read_jobs, await self._ask("squeue", "-a", "--json"))

    async def reservations(self) -> list[Reservation]:
        printed = await self._ask("scontrol", "--oneliner", "show", "reservation")
        return records.read_reservations(printed)

    async def reserve(self, new: Reservation, now: float) -> None:
        await self._change(
            *("create", "reservation", f"ReservationName={new.name}"),
            f"Nodes={hostlists.compress(new.nodes)}",
            f"StartTime={'now' if new.start <= now else _time(new.start)}",
            *(f"EndTime={_time(new.end)}", "Users=root", "Flags=maint,ignore_jobs"),
        )

    async def set_nodes(self, name: str, nodes: frozenset[str]) -> None:
        listed = f"Nodes={hostlists.compress(nodes)}"
        await self._change("update", f"ReservationName={name}", listed)

    async def unreserve(self, name: str) -> None:
        await self._change("delete", f"ReservationName={name}")

    async def comment(self, jobs: Sequence[Job], text: str) -> None:
        ids = ",".join(job.id for job in jobs)
        await self._change("update", f"JobId={ids}", f"AdminComment={text}")

    async def requeue(self, job: Job) -> None:
        await self._change("requeue", job.id)

    async def _change(self, *words: str) -> None:
        if not self._may_change():
            raise SlurmError("this copy no longer leads")
        await self._ask("scontrol", *words)

    async def _ask(self, *argv: str) -> bytes:
        self.calls += 1
        return await self._run(*argv)

    async def _run(self, *argv: str) -> bytes:
        pipe, what = asyncio.subprocess.PIPE, " ".join(argv[:3])[:80]
        try:
            child = await asyncio.create_subprocess_exec(
                *argv,
                stdin=asyncio.subprocess.DEVNULL,
                stdout=pipe,
                stderr=pipe,
                env=self._environment,
            )
        except OSError as error:
            raise SlurmError(f"cannot run {what}: {error}") from None
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                printed, complaint = await child.communicate()
        except TimeoutError:
            raise SlurmError(f"{what} gave no answer in {TIMEOUT_SECONDS} s") from None
        finally:
            if child.returncode is None:
                with contextlib.suppress(ProcessLookupError):
                    child.kill()
                await child.communicate()
        if child.returncode:
            cause = (complaint or printed).decode(errors="replace").strip()[-300:]
            raise SlurmError(f"{what} failed: {cause}")
        return printed


def _time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S")
