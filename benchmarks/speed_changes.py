"""What a change to a large hall, a large request and a large workload cost the live allocator."""

import asyncio
import time
from collections.abc import Awaitable
from statistics import median

from msgspec.structs import replace

from benchmarks import alibaba, report
from benchmarks.speed_cell import Cell, encode, running, subject
from benchmarks.speed_halls import capped, located
from benchmarks.speed_ratios import Ratio, judge
from wattshed import Client, Workload, subjects

CHANGES = 41
LARGE = Workload("large", replicas=4_000, gpus=0.25, cpus=2)
SIZES = (10, 1_000)


def run() -> list[str]:
    return asyncio.run(_run())


async def _run() -> list[str]:
    changes = []
    for copies in report.progress((1, 10), "copies of the trace's nodes:"):
        cluster = capped(located(alibaba.cluster(copies=copies)))
        async with running(cluster) as (cell, _), Client(cell.server.url, timeout=120) as client:
            await client.apply(replace(cluster.facility, lost_after="1d"))
            changes.append(
                median([await _seconds(_change(cell, client, i)) for i in range(CHANGES)])
            )
            if copies == 1:
                few, many = [await _report_seconds(client, replicas) for replicas in SIZES]
                dry_run, wait = await _beside_a_dry_run(client)
    figures = [
        ("a card fails, a label changes and a job is placed, at 10x", changes[1], changes[0], 2.5),
        ("a small request's longest wait, to a dry run of 4,000 replicas", wait, dry_run, 0.2),
        ("a brief `ready` among 1,000 replicas, to one among 10", many, few, 1.5),
    ]
    return judge(
        Ratio(what, f"{a * 1e3:,.1f} ms", f"{b * 1e3:,.1f} ms", a / b, at_most=most)
        for what, a, b, most in figures
    )


async def _change(cell: Cell, client: Client, number: int) -> None:
    with_cards = (node for node in cell.cluster.nodes if node.gpus.count)
    inventory, relabelled = next(with_cards).inventory(), cell.cluster.nodes[-1 - number]
    (agent,) = inventory.agents
    cards = (replace(agent.gpus[0], healthy=bool(number % 2)), *agent.gpus[1:])
    inventory = replace(inventory, agents=(replace(agent, gpus=cards),))
    await cell.nats.publish(subject(subjects.INVENTORY, inventory.node), encode(inventory))
    await cell.nats.flush()
    await client.label({relabelled.name: {"rack": f"r{number}"}})
    if not (decision := await client.place(Workload(f"w{number}", gpus=1))).accepted:
        raise RuntimeError(f"the benchmark's job was refused: {decision}")


async def _report_seconds(client: Client, replicas: int) -> float:
    """The median of 100 reports, each of another replica."""
    seconds = []
    while len(seconds) < 100:
        placed = await client.place(Workload("rollout", replicas=replicas, gpus=0.25))
        for replica in placed.replicas[:100]:
            seconds.append(await _seconds(client.ready(placed, replica.id, brief=True)))
        await client.release(placed)
    return median(seconds)


async def _beside_a_dry_run(client: Client) -> tuple[float, float]:
    """How long it takes, and the longest that a small request waits meanwhile."""
    large, waits = asyncio.create_task(_seconds(client.place(LARGE, dry_run=True))), []
    while not large.done():
        waits.append(await _seconds(client.place(Workload(f"small{len(waits)}", gpus=1))))
        await asyncio.sleep(0.05)
    return large.result(), max(waits)


async def _seconds(work: Awaitable[object]) -> float:
    started = time.perf_counter()
    await work
    return time.perf_counter() - started
