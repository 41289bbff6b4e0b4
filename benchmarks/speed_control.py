"""What power control costs: placements while every host reports, and one round of steering."""

import asyncio
import time
from statistics import median

from msgspec.structs import replace

from benchmarks import alibaba, report
from benchmarks.speed_cell import encode, running, subject
from benchmarks.speed_halls import GPU_WATTS, capped, located
from benchmarks.speed_ratios import Ratio, judge
from tests.support.waiting import eventually
from wattshed import Adoption, Client, subjects
from wattshed_services.allocator.engine.handlers import power_limits
from wattshed_services.allocator.engine.io import Continue
from wattshed_services.allocator.plan import engine_for
from wattshed_services.files.cluster import Cluster

ROUNDS = 3
PODS = 4_000
"""They ask for half the GPUs, and fit under the caps with or without control."""


def run() -> list[str]:
    rates = [
        [asyncio.run(_rate(control=control)) for control in (True, False)]
        for _ in report.progress(range(1, ROUNDS + 1), "round")
    ]
    rows = [_steering_round(copies) for copies in report.progress((1, 10), "copies of the nodes:")]
    report.table(["Hosts", "Busy cards", "A steering round", "Its longest slice", "Every"], rows)
    with_it, without = (f"{median(column):,.0f}/s" for column in zip(*rates, strict=True))
    ratio = median(one / other for one, other in rates)
    what = "placements with 1,213 hosts reporting and steered, to none"
    return judge([Ratio(what, with_it, without, ratio, at_least=0.7)])


def _hall(copies: int, *, control: bool) -> Cluster:
    """Every row, rack and PDU has a cap that could not carry all its cards in full."""
    cluster = capped(located(alibaba.cluster(copies=copies)))
    limits = {"limit_watts": GPU_WATTS, "limit_range_watts": (100, GPU_WATTS) if control else None}
    nodes = tuple(replace(node, gpus=replace(node.gpus, **limits)) for node in cluster.nodes)
    budgets = {name: replace(b, control=control) for name, b in cluster.facility.budgets.items()}
    return Cluster(nodes, replace(cluster.facility, budgets=budgets, lost_after="1d"))


async def _rate(*, control: bool) -> float:
    cluster = _hall(1, control=control)
    async with running(cluster) as (cell, _), Client(cell.server.url, timeout=120) as client:
        await client.apply(cluster.facility)
        cell.start_hosts()

        async def all_confirmed() -> bool:
            await asyncio.sleep(2)
            cards = (card for node in await client.nodes() for card in node.gpus)
            return not control or all(card.watts for card in cards)

        await eventually(all_confirmed, 120)
        return await cell.flood(
            (subject(subjects.PLACE), encode(p)) for p in alibaba.workloads()[:PODS]
        )


def _steering_round(copies: int) -> tuple[str, ...]:
    """Processor time, in a hall whose cards are all busy."""
    cluster = _hall(copies, control=True)
    engine, now = engine_for(cluster, 0), 0.0
    for node in cluster.nodes:
        if cards := [card.id for card in node.inventory().cards]:
            engine.ask(subjects.ADOPT, Adoption(node.name, node=node.name, gpus=tuple(cards)), now)
    rounds = []
    for _ in range(5):
        now, slices = now + power_limits.round_seconds(engine.leader), []
        while not slices or engine.is_busy:
            began = time.process_time()
            engine.step(Continue(), now)
            slices.append(time.process_time() - began)
        rounds.append(slices)
    costs = (median(map(measure, rounds)) for measure in (sum, max))
    cards = sum(node.gpus.count for node in cluster.nodes)
    every = f"{power_limits.round_seconds(engine.leader):.0f} s"
    return f"{len(cluster.nodes):,}", f"{cards:,}", *(f"{s * 1e3:.0f} ms" for s in costs), every
