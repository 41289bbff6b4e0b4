"""What a capacity report costs a large hall, and how long it keeps other requests waiting."""

import gc
import time

from msgspec.structs import replace

from benchmarks import alibaba, report
from benchmarks.speed_halls import capped, located
from wattshed import Workload, subjects
from wattshed.messages.capacity import AddedNodes, CapacityQuery, CapacityReport
from wattshed_services.allocator.engine.engine import Engine
from wattshed_services.allocator.engine.io import Continue, Input, Request
from wattshed_services.allocator.gpu_metrics import of_gpus
from wattshed_services.allocator.plan import engine_for
from wattshed_services.files.cluster import Cluster

LONGEST_STEP_SECONDS = 2
"""With a beat each second, a step this long could make a standby take over."""
EIGHT = Workload("w", gpus=8)
QUERIES = {
    "`--gpus 8`, the first": CapacityQuery(EIGHT),
    "`--gpus 8`": CapacityQuery(EIGHT),
    "`--gpus 8 --shards 4`": CapacityQuery(Workload("w", gpus=8, shards=4)),
    "the same, `--keep-within row`": CapacityQuery(
        Workload("w", gpus=8, shards=4, keep_within="row")
    ),
    "`--gpus 1`": CapacityQuery(Workload("w", gpus=1)),
    "`--gpus 0.1`": CapacityQuery(Workload("w", gpus=0.1)),
    "`--gpus 8`, with 100 nodes added": CapacityQuery(EIGHT, nodes=(AddedNodes("n00000", 100),)),
    "`--gpus 8`, with a cap on the whole site": CapacityQuery(EIGHT, caps={"site:s": "10MW"}),
}


def run() -> list[str]:
    rows, missed = [], []
    for copies in report.progress((1, 10), "copies of the trace's nodes:"):
        cluster = _hall(copies)
        engine, nodes = engine_for(cluster, 0), f"{len(cluster.nodes):,}"
        for workload in alibaba.workloads(copies=copies)[: 3_000 * copies]:
            engine.ask(subjects.PLACE, workload, 0)
        gc.collect()
        gc.set_threshold(20_000)  # as a service does
        for name, query in QUERIES.items():
            made, seconds, longest = _timed(engine, query)
            fits = f"{made.fits:,}" + ("" if made.exact else f" to {made.at_most:,}")
            gains = f"{len(made.gains)} ({sum(gain.exact for gain in made.gains)})"
            rows.append((nodes, name, fits, gains, f"{seconds:.2f} s", f"{longest * 1e3:.0f} ms"))
            if longest > LONGEST_STEP_SECONDS:
                missed.append(f"{name} held a hall of {nodes} nodes for {longest:.1f} s")
        of_gpus(engine.leader)
        began = time.process_time()
        of_gpus(engine.leader)
        scrape_ms = (time.process_time() - began) * 1e3
        report.console.print(f"  the GPU metrics of {nodes} nodes take {scrape_ms:.1f} ms")
    report.table(("Nodes", "Report", "Fits", "Gains (exact)", "CPU time", "Longest step"), rows)
    return missed


def _hall(copies: int) -> Cluster:
    """Racks and rows have tight caps. The PDUs have meters, and no caps."""
    cluster = capped(located(alibaba.cluster(copies=copies)), rack_load=0.75, row_load=0.7)
    budgets = {k: v for k, v in cluster.facility.budgets.items() if not k.startswith("pdu")}
    nodes = tuple(replace(node, labels=node.labels | {"site": "s"}) for node in cluster.nodes)
    return Cluster(nodes, replace(cluster.facility, budgets=budgets), cluster.readings)


def _timed(engine: Engine, query: CapacityQuery) -> tuple[CapacityReport, float, float]:
    given: Input = Request(subjects.CAPACITY, query)
    steps = []
    while True:
        began = time.process_time()
        output = engine.step(given, 0)
        steps.append(time.process_time() - began)
        if output.answered:
            return output.reply, sum(steps), max(steps)
        given = Continue()
