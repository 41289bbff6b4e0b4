"""The console's pages at 12,130 nodes and 100,000 workloads, on a real cell."""

import asyncio
import re
import statistics
import tempfile
import time
from pathlib import Path

import httpx2

from benchmarks import report
from benchmarks.speed_cell import Cell, encode, running, subject
from benchmarks.speed_halls import capped, located
from tests.support.browser import CHROMIUM, Tab, open_tab
from tests.support.waiting import eventually
from wattshed import Client, Hold, Team, Workload, subjects
from wattshed.messages import Draw, Draws, Listing
from wattshed_services.files.cluster import CardSet, Cluster, NodeEntry

NODES = 12_130
WORKLOADS = 100_000
CARDS = 8
TEAMS = 10
ROUNDS = 5
TARGET_SECONDS = 2.0
"""Past this, the console serves what it knew before, and says that it is out of date."""

PAGES = {
    "Hall": "/",
    "A row": "/domain?name=row:w3",
    "A node": "/domain?name=node:n00042",
    "Nodes": "/nodes",
    "Nodes, searched": "/nodes?q=H100+job-77777",
    "Calendar": "/calendar",
    "Workloads": "/workloads",
    "Workloads, searched": "/workloads?q=team%3Dt3+job-9*",
    "A workload": "/workload?name=job-77777",
    "Line": "/line",
    "Line, last page": "/line?page=9999",
    "Teams": "/teams",
    "Decisions": "/decisions",
}
_CACHE_SECONDS = 1.1


def run() -> list[str]:
    return asyncio.run(_measure())


async def _measure() -> list[str]:
    cards = CardSet(count=CARDS, model="H100")
    nodes = (NodeEntry(f"n{i:05}", cpus=64, memory="1TiB", gpus=cards) for i in range(NODES))
    cluster = capped(located(Cluster(tuple(nodes))), rack_load=1.1, row_load=1.1)
    async with running(cluster) as (cell, _):
        await _fill(cell)
        console = cell.serve("console", "--listen", "0")
        url = (await eventually(lambda: re.search(r"http://[\d.:]+", console.output())))[0]
        async with httpx2.AsyncClient(base_url=url, trust_env=False, timeout=60) as web:
            served = {
                name: await _serve(cell, web, PAGES[name])
                for name in report.progress(PAGES, "page")
            }
        shown = await _in_a_browser(url) if CHROMIUM else {}
    report.table(
        ("Page", "HTML", "Compressed", "Served in", "Others wait", "Browser: load"),
        (
            (
                *(name, f"{size / 1000:.0f} kB", f"{sent / 1000:.0f} kB"),
                *(f"{1000 * seconds:.0f} ms", f"{1000 * wait:.0f} ms"),
                f"{shown[name]:.1f} s" if shown else "no Chromium",
            )
            for name, (size, sent, seconds, wait) in served.items()
        ),
    )
    slow = [name for name, figures in served.items() if figures[2] > TARGET_SECONDS]
    return [f"{name} within {TARGET_SECONDS:g} s" for name in slow]


async def _fill(cell: Cell) -> None:
    """Every card is taken, the rest of the workloads wait, and every domain has a meter."""
    facility, readings = cell.cluster.facility, cell.cluster.readings
    facility.lost_after = facility.measured_fresh = "1d"
    facility.teams = {f"t{number}": Team() for number in range(TEAMS)}

    def job(number: int) -> tuple[str, bytes]:
        size = {"gpus": 1} if number < NODES * CARDS else {"gpus": 8, "shards": 2, "queue": True}
        rules = {"team": f"t{number % TEAMS}", "time_limit": f"{2 + number % 7}h"}
        return subject(subjects.PLACE), encode(Workload(f"job-{number}", **size, **rules))

    async with Client(cell.server.url, timeout=120) as client:
        await client.apply(facility)
        report.console.print(f"  placing {WORKLOADS:,} workloads", style="dim")
        await cell.flood(map(job, range(NODES * CARDS)))
        for number in range(NODES * CARDS, WORKLOADS):
            await cell.nats.request(*job(number), timeout=60)
        for rack in range(0, 1_500, 25):
            await client.hold(Hold(f"rack:r{rack}", "maintenance"))
    for first in range(0, len(readings), 500):
        draws = (Draw(one.domain, "push", one.watts, 0) for one in readings[first : first + 500])
        await cell.nats.request(subject(subjects.DRAW), encode(Draws(tuple(draws))), timeout=60)


async def _serve(cell: Cell, web: httpx2.AsyncClient, path: str) -> tuple[int, int, float, float]:
    """Its two sizes, and medians of its time and of the longest wait of a request beside it."""
    times, waits = [], []
    for _ in range(ROUNDS):
        await asyncio.sleep(_CACHE_SECONDS)
        asking, longest = asyncio.create_task(web.get(path)), 0.0
        while not asking.done():
            began = time.perf_counter()
            await cell.nats.request(subject(subjects.RECENT), encode(Listing(limit=1)), timeout=60)
            longest = max(longest, time.perf_counter() - began)
            await asyncio.wait([asking], timeout=0.01)
        page = asking.result()
        times.append(page.elapsed.total_seconds())
        waits.append(longest)
    page.raise_for_status()
    return len(page.content), page.num_bytes_downloaded, *map(statistics.median, (times, waits))


async def _in_a_browser(url: str) -> dict[str, float]:
    async def load(tab: Tab, path: str) -> float:
        await asyncio.sleep(_CACHE_SECONDS)
        await tab.visit(url + path)
        return await tab.until("performance.getEntriesByType('navigation')[0].loadEventEnd") / 1000

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        async with open_tab(Path(folder)) as tab:
            return {
                name: statistics.median([await load(tab, path) for _ in range(3)])
                for name, path in PAGES.items()
            }


if __name__ == "__main__":
    raise SystemExit("\n".join(f"Missed {target}" for target in run()) or None)
