"""What history costs placements, and what its size costs a question about one workload."""

import asyncio
import contextlib
import tempfile
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from statistics import median

from benchmarks import alibaba, report
from benchmarks.speed_cell import encode, running, subject
from benchmarks.speed_ratios import Ratio, judge
from tests.support.waiting import eventually
from wattshed import Client, subjects
from wattshed.messages import HistoryQuery
from wattshed.units import format_bytes
from wattshed_services.history import events
from wattshed_services.history.database import open_database
from wattshed_services.history.index import Index
from wattshed_services.store import entries
from wattshed_services.store.history import Happened, Lane, pack, within
from wattshed_services.store.history_streams import MAX_BYTES

ROUNDS = 5
PODS = 7_000
SIZES = 500_000, 5_000_000
KINDS = "workload.queued", "workload.placed", "workload.changed", "workload.released"
AT_ONCE = 5_000
"""So many workloads live together, so that one's events lie far apart."""
ASKED = 2_000


def run() -> list[str]:
    rates = [asyncio.run(_round()) for _ in report.progress(range(1, ROUNDS + 1), "round")]
    small, large = _query_seconds()

    def of_rate(what: str, name: str, **target: float) -> Ratio:
        shown = (f"{median(one[key] for one in rates):,.0f}/s" for key in (name, "off"))
        return Ratio(what, *shown, median(one[name] / one["off"] for one in rates), **target)

    times = f"{large * 1e6:.0f} µs", f"{small * 1e6:.0f} µs"
    return judge(
        [
            of_rate("placements with history recorded, to none", "recorded", at_least=0.9),
            of_rate("the same, while it is also indexed", "indexed", at_least=0.9),
            Ratio(
                "one workload's events, among ten times as many", *times, large / small, at_most=2
            ),
        ]
    )


async def _round() -> dict[str, float]:
    pods = [(subject(subjects.PLACE), encode(pod)) for pod in alibaba.workloads()[:PODS]]
    rates = {}
    for name in ("off", "recorded", "indexed"):
        settings = {MAX_BYTES: "0"} if name == "off" else {}
        async with running(alibaba.cluster(), settings) as (cell, _):
            if name == "indexed":
                cell.serve("history")
                async with Client(cell.server.url, timeout=60) as client:
                    await eventually(lambda: client.history_page({"limit": 1}))
            rates[name] = await cell.flood(pods)
    return rates


def _query_seconds() -> list[float]:
    """The median in each of two indexes, which are asked in turns about workloads of all ages."""
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        indexes = []
        for size in report.progress(SIZES, "events:"):
            file, began = Path(folder) / f"{size}.sqlite", time.monotonic()
            indexes.append(Index(stack.enter_context(contextlib.closing(open_database(file)))))
            _fill(indexes[-1], size)
            seconds, stored = time.monotonic() - began, format_bytes(file.stat().st_size)
            report.console.print(f"  made and indexed in {seconds:.0f} s; the index has {stored}")
        times = [
            [
                _timed(index, size // len(KINDS) * turn // ASKED)
                for index, size in zip(indexes, SIZES, strict=True)
            ]
            for turn in range(ASKED)
        ]
    return [median(column) for column in zip(*times, strict=True)]


def _fill(index: Index, size: int) -> None:
    items = _events()
    for sequence in range(1, size // 1_000 + 1):
        index.take(Lane.MAIN, [(sequence, pack(list(islice(items, 1_000))))])
        if sequence % 100 == 0:
            index.commit()
    index.commit()


def _events() -> Iterator[bytes]:
    number = 0
    while True:
        turn, place = divmod(number, AT_ONCE)
        kind, workload = KINDS[turn % len(KINDS)], turn // len(KINDS) * AT_ONCE + place
        name, number = _name(workload), number + 1
        event = Happened(1, number, 1.8e9 + number, kind, f"{name}: {kind}", f"{number:032x}")
        event.workload, event.uid, event.team = name, f"{workload:020x}", f"team{workload % 20}"
        event.asked, event.domains = within({"name": name, "gpus": 1}, 99), [f"node:n{place}"]
        yield entries.encode(event)


def _name(workload: int) -> str:
    """Scattered, as real names are, so that a workload's age says nothing of where its name is."""
    return f"job-{workload * 2_654_435_761 % 2**32:08x}"


def _timed(index: Index, workload: int) -> float:
    query, began = HistoryQuery(workload=_name(workload)), time.perf_counter()
    found = events.page(index, query, 1 << 20).items
    seconds = time.perf_counter() - began
    if tuple(event.kind for event in found) != KINDS:
        raise RuntimeError(f"{query.workload} has the events {found}")
    return seconds
