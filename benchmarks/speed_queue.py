"""The line on a real log: how long its jobs wait, and what the line costs."""

import gzip
import time
from collections.abc import Sequence
from statistics import mean, median

from msgspec.structs import replace

from benchmarks import data, report
from benchmarks.speed_ratios import Ratio, judge
from wattshed import Workload, subjects
from wattshed._input.strict import convert
from wattshed.messages import WorkloadRef
from wattshed_services.allocator.engine.io import Continue, Submit
from wattshed_services.allocator.plan import engine_for
from wattshed_services.allocator.simulation import Job, Result, simulate
from wattshed_services.files.cluster import Cluster

START = 1.9e9
WIDE = 50
RELEASES = 101


def run() -> list[str]:
    few, many = [_release_seconds(n) for n in report.progress((1_000, 100_000), "waiting:")]
    jobs, began = _log(), time.process_time()
    result = simulate(_hall(), jobs, START)
    simulated, placed = time.process_time() - began, _placements_seconds(jobs, result)
    ratios = [
        Ratio(
            f"{len(jobs):,} jobs simulated, to their placements alone",
            *(f"{simulated:.0f} s", f"{placed:.0f} s", simulated / placed),
            at_most=4,
        ),
        Ratio(
            "a release that starts a job, with 100,000 waiting to 1,000",
            *(f"{many * 1e3:.1f} ms", f"{few * 1e3:.1f} ms", many / few),
            at_most=3,
        ),
    ]
    return _judge_waits(jobs, result) + judge(ratios)


def _hall() -> Cluster:
    """125 nodes whose rack caps let 100 run, as many as the log's machine had."""
    cards = {"count": 8, "model": "H100", "limit_watts": 700}
    nodes = [{"name": f"n{i}", "labels": {"rack": f"r{i // 5}"}, "gpus": cards} for i in range(125)]
    budgets = {f"rack:r{i}": {"cap_watts": 5 * 1_000 + 4 * 5_600} for i in range(25)}
    facility = {"margin": 0, "node_watts": 1_000, "budgets": budgets}
    return convert({"nodes": nodes, "facility": facility}, Cluster)


def _log() -> list[Job]:
    """In the Standard Workload Format. Each of its processors is a node here."""
    jobs = []
    with gzip.open(data.folder("queue") / "KTH-SP2.swf.gz", "rt") as lines:
        for cells in (line.split() for line in lines if line.strip() and line[0] != ";"):
            number, submit, runs, nodes, limit, user = (int(cells[i]) for i in (0, 1, 3, 7, 8, 11))
            if min(runs, nodes, limit) > 0:
                spec = Workload(
                    f"j{number}", gpus=8, shards=nodes, time_limit=limit, user=f"u{user}"
                )
                jobs.append(Job(spec, submit, min(runs, limit)))
    return jobs


def _judge_waits(jobs: Sequence[Job], result: Result) -> list[str]:
    waits = [(result.outcomes[j.workload.name].runs[0].start - j.submit, j) for j in jobs]
    slowdown = mean(max(1, (wait + job.runs) / max(job.runs, 10)) for wait, job in waits)
    wide = mean(wait for wait, job in waits if job.workload.shards >= WIDE)
    figures = [
        ("mean bounded slowdown", slowdown, 52),
        ("longest wait, in hours", max(wait for wait, _ in waits) / 3_600, 100),
        (f"mean wait of jobs of {WIDE} nodes or more, in hours", wide / 3_600, 13.8),
    ]
    report.table(["What", "Figure", "At most"], [(w, f"{n:.1f}", most) for w, n, most in figures])
    return [f"{what}: {figure:.1f}" for what, figure, most in figures if figure > most]


def _placements_seconds(jobs: Sequence[Job], result: Result) -> float:
    """The same starts and ends in the same order, as plain requests with no line."""
    steps = []
    for job in jobs:
        (ran,), name = result.outcomes[job.workload.name].runs, job.workload.name
        steps.append((ran.start, 1, subjects.PLACE, replace(job.workload, time_limit=None)))
        steps.append((ran.end, 0, subjects.RELEASE, WorkloadRef(name)))
    steps.sort(key=lambda step: step[:2])
    engine, began = engine_for(_hall(), START), time.process_time()
    for now, is_start, route, message in steps:
        reply = engine.ask(route, message, START + now)
        if is_start and not reply.accepted:
            raise RuntimeError(f"the benchmark's job was refused: {reply}")
    return time.process_time() - began


def _release_seconds(waiting: int) -> float:
    """In a full hall, with a line of many users and time limits."""
    engine = engine_for(_hall(), START)
    for number in range(100 + waiting + RELEASES):
        user, limit = f"u{number % 50}", 3_600 + number * 7_919 % 86_400
        spec = Workload(f"w{number}", gpus=8, queue=True, user=user, time_limit=limit)
        engine.step(Submit(spec), START)
    while engine.is_busy:
        engine.step(Continue(), START)
    seconds, line = [], engine.leader.queue.line
    for number in range(RELEASES):
        (_, name), length = engine.leader.queue.tenants.deadlines[0], len(line)
        began = time.process_time()
        engine.ask(subjects.RELEASE, WorkloadRef(name), START + number)
        seconds.append(time.process_time() - began)
        if len(line) != length - 1:
            raise RuntimeError("the release did not start one job")
    return median(seconds)
