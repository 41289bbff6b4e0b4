"""Durable placements over NATS, beside a bare echo, with explanations, logs and the ledger on."""

import asyncio
import sys
import time
from collections.abc import Awaitable, Callable
from functools import partial
from statistics import median

from benchmarks import alibaba, report, speed_cell
from benchmarks.speed_cell import ECHO, Cell, encode, running, subject
from benchmarks.speed_ratios import Ratio, judge
from tests.support.waiting import eventually
from wattshed import subjects

ROUNDS = 3
PODS = 7_000
"""They ask for 85% of the GPUs."""
TIMED_SINGLY = 1_000


def run() -> list[str]:
    rounds = [asyncio.run(_round()) for _ in report.progress(range(1, ROUNDS + 1), "round")]
    figures = {name: median(one[name] for one in rounds) for name in rounds[0]}

    def ratio(what: str, name: str, base: str, form: str, **target: float) -> Ratio:
        shown = (form.format(figures[name]), form.format(figures[base]))
        return Ratio(what, *shown, median(one[name] / one[base] for one in rounds), **target)

    return judge(
        [
            ratio("placements, to a bare echo", "quiet", "echo", "{:,.0f}/s", at_least=0.16),
            ratio(
                "one placement, to an echo and an append", "one", "floor", "{:,.0f} µs", at_most=3
            ),
            ratio(
                "placements amid heartbeats and readings",
                "busy",
                "quiet",
                "{:,.0f}/s",
                at_least=0.8,
            ),
        ]
    )


async def _round() -> dict[str, float]:
    pods = [(subject(subjects.PLACE), encode(pod)) for pod in alibaba.workloads()[:PODS]]
    figures = {}
    async with running(alibaba.cluster()) as (cell, _):
        await _start_echo(cell)
        figures["echo"] = await cell.flood((ECHO, data) for _, data in pods * 4)
        figures["quiet"] = await cell.flood(pods)
    async with running(alibaba.cluster()) as (cell, _):
        await cell.start_chatter()
        figures["busy"] = await cell.flood(pods)
    async with running(alibaba.cluster()) as (cell, _):
        await _start_echo(cell)
        await cell.flood(pods[: PODS // 2])
        return figures | await _singly(cell, pods[PODS // 2 :][:TIMED_SINGLY])


async def _start_echo(cell: Cell) -> None:
    echo = cell.spawn(sys.executable, "-m", speed_cell.__name__, "echo", cell.server.url)
    await eventually(lambda: "listening" in echo.output())


async def _singly(cell: Cell, pods: list[tuple[str, bytes]]) -> dict[str, float]:
    """Median microseconds, of the three kinds of request taking turns."""
    stream = cell.nats.jetstream()
    await stream.add_stream(name="FLOOR", subjects=["floor"])
    times = [
        (
            await _timed(partial(cell.nats.request, ECHO, data)),
            await _timed(partial(stream.publish, "floor", data)),
            await _timed(partial(cell.nats.request, to, data, timeout=10)),
        )
        for to, data in pods
    ]
    echo, append, placement = map(median, zip(*times, strict=True))
    return {"one": placement, "floor": echo + append}


async def _timed(call: Callable[[], Awaitable[object]]) -> float:
    started = time.perf_counter()
    await call()
    return (time.perf_counter() - started) * 1e6
