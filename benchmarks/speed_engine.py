"""The cost of a decision as the cluster grows, as caps are added, and for a 64-shard replica.

Engines that are compared take turns in small slices, so that a busy machine slows both alike.
"""

import time
from collections.abc import Sequence
from statistics import median

from msgspec.structs import replace

from benchmarks import alibaba, report
from benchmarks.speed_halls import capped, located
from benchmarks.speed_ratios import Ratio, judge
from wattshed import Workload, subjects
from wattshed_services.allocator.engine.engine import Engine
from wattshed_services.allocator.plan import engine_for
from wattshed_services.files.cluster import Cluster

SLICES = 100
NEW_SHAPES = 1_000
GANG = Workload("gang", shards=64, gpus=1, cpus=4, keep_within="row")


def run() -> list[str]:
    small, large = alibaba.cluster(), alibaba.cluster(copies=10)
    pods, many_pods = alibaba.workloads(), alibaba.workloads(copies=10)
    report.console.print("  1,213 and 12,130 nodes", style="dim")
    single, at_scale = _compare((_engine(small), pods), (_engine(large), many_pods))
    report.console.print("  the same, for shapes not seen before", style="dim")
    half, half_at_scale = _compare(
        _new_shapes(small, pods, 0.5), _new_shapes(large, many_pods, 0.5)
    )
    empty, empty_at_scale = _compare(_new_shapes(small, pods, 0), _new_shapes(large, many_pods, 0))
    report.console.print("  without and with caps", style="dim")
    racks = located(small)
    free, under_caps = _compare((_engine(racks), pods), (_engine(capped(racks)), pods))
    figures = [
        ("a decision at 12,130 nodes, to one at 1,213", at_scale, single, 2.5),
        ("the same, for a new shape halfway through the trace", half_at_scale, half, 3),
        ("the same, for a new shape at its start", empty_at_scale, empty, 3),
        ("a decision under caps and meters, to one without", under_caps, free, 1.5),
    ]
    by_model = located(alibaba.cluster_of(sorted(large.nodes, key=lambda node: node.gpus.model)))
    for what, cluster, spec, accepted in (
        ("accepted", capped(by_model), GANG, True),
        ("refused for power", capped(by_model, row_load=0.02), GANG, False),
        ("refused for room", capped(by_model), replace(GANG, keep_within="rack"), False),
    ):
        report.console.print(f"  64 shards, {what}", style="dim")
        seconds = _gang_seconds(cluster, spec, accepted)
        figures.append((f"64 shards, {what}, to one decision", seconds, at_scale, 200))
    return judge(
        Ratio(what, f"{a * 1e6:,.0f} µs", f"{b * 1e6:,.0f} µs", a / b, at_most=most)
        for what, a, b, most in figures
    )


def _new_shapes(
    cluster: Cluster, pods: Sequence[Workload], part: float
) -> tuple[Engine, list[Workload]]:
    """An engine that `part` of the way through the pods, and the next, each of a new shape."""
    engine, placed = _engine(cluster), int(part * len(pods))
    for pod in pods[:placed]:
        engine.ask(subjects.PLACE, pod, 0)
    following = enumerate(pods[placed : placed + NEW_SHAPES], 1)
    return engine, [replace(pod, memory=pod.memory + extra) for extra, pod in following]


def _compare(*runs: tuple[Engine, Sequence[Workload]]) -> list[float]:
    """Seconds of processor time for a decision of each run, over all of its pods."""
    seconds = [0.0] * len(runs)
    for turn in range(SLICES):
        for i, (engine, pods) in enumerate(runs):
            started = time.process_time()
            for pod in pods[turn * len(pods) // SLICES : (turn + 1) * len(pods) // SLICES]:
                engine.ask(subjects.PLACE, pod, 0)
            seconds[i] += (time.process_time() - started) / len(pods)
    return seconds


def _gang_seconds(cluster: Cluster, spec: Workload, accepted: bool, times: int = 10) -> float:
    """The median, as the first also makes the tables for its shape."""
    engine, seconds = _engine(cluster), []
    for i in range(times):
        started = time.process_time()
        decision = engine.ask(subjects.PLACE, replace(spec, name=f"gang{i}"), 0)
        seconds.append(time.process_time() - started)
        if decision.accepted != accepted:
            raise RuntimeError(f"the benchmark's replica was not decided as meant: {decision}")
    report.console.print(f"    the first took {seconds[0] * 1e3:.0f} ms", style="dim")
    return median(seconds)


def _engine(cluster: Cluster) -> Engine:
    engine = engine_for(cluster, now=0)
    engine.ask(subjects.DRY_RUN, Workload("builds-the-hall", cpus=1), 0)
    return engine
