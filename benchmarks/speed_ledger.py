"""One allocator through a million decisions: its memory, a full listing, and its time to start."""

import asyncio
import time
from collections.abc import Iterator
from itertools import count, cycle, islice

import psutil
from msgspec.structs import replace

from benchmarks import alibaba, report
from benchmarks.speed_cell import Cell, encode, running, subject
from benchmarks.speed_ratios import Ratio, judge
from tests.support.processes import Process
from tests.support.waiting import eventually
from wattshed import Client, subjects
from wattshed.messages import WorkloadRef

LIVE = 100_000
DECISIONS = 1_000_000
STAGES = 9
GIB = 1 << 30


def run() -> list[str]:
    return asyncio.run(_run())


async def _run() -> list[str]:
    placements = _placements()
    releases = ((subject(subjects.RELEASE), encode(WorkloadRef(f"p{i}"))) for i in count())
    churn = (request for pair in zip(releases, placements, strict=False) for request in pair)
    async with running(alibaba.cluster(copies=10)) as (cell, allocator):
        report.console.print(f"  placing {LIVE:,}", style="dim")
        await cell.flood(islice(placements, LIVE))
        young = await _start_seconds(cell, allocator)
        memory = []
        for _ in report.progress(range(1, STAGES + 1), "churn"):
            await cell.flood(islice(churn, (DECISIONS - LIVE) // STAGES))
            memory.append(psutil.Process(allocator.child.pid).memory_info().rss)
        async with Client(cell.server.url, timeout=60) as client:
            started = time.perf_counter()
            listed = len(await client.workloads())
            listing = time.perf_counter() - started
        old = await _start_seconds(cell, allocator)
    most, early, late = max(memory), memory[STAGES // 3], memory[-1]
    return judge(
        [
            Ratio("memory at its highest, to 1 GiB", _mib(most), _mib(GIB), most / GIB, at_most=1),
            Ratio(
                "memory after 1,000,000 decisions, to 500,000",
                _mib(late),
                _mib(early),
                late / early,
                at_most=1.1,
            ),
            Ratio(
                "a start after 1,000,000 decisions, to 100,000",
                f"{old:.1f} s",
                f"{young:.1f} s",
                old / young,
                at_most=2,
            ),
            Ratio(
                f"a listing of {listed:,}, to a start from their ledger",
                f"{listing:.1f} s",
                f"{young:.1f} s",
                listing / young,
                at_most=1,
            ),
        ]
    )


def _placements() -> Iterator[tuple[str, bytes]]:
    """The trace's pods, with request ids, and halved so that 100,000 of them fit."""
    for i, pod in enumerate(cycle(alibaba.workloads())):
        gpus = min(round((pod.gpus or 0) / 2, 2), 1)
        half = replace(pod, gpus=gpus, cpus=round(pod.cpus / 2, 3), memory=pod.memory // 2)
        yield subject(subjects.PLACE), encode(replace(half, name=f"p{i}", request_id=f"{i:032x}"))


async def _start_seconds(cell: Cell, allocator: Process) -> float:
    """From the launch of a new process until it leads, with the whole ledger read."""
    allocator.stop()
    allocator.log.write_text("")
    started = time.perf_counter()
    allocator.start()
    await eventually(lambda: "leading" in allocator.output(), 300)
    seconds = time.perf_counter() - started
    await cell.announce()
    return seconds


def _mib(size: int) -> str:
    return f"{size >> 20:,} MiB"
