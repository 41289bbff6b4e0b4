"""Real commands under `wattshed run --queue`, with real allocators of which the leader dies."""

import asyncio
import json

import psutil

from tests.support.real_cell import epochs, logged
from tests.support.waiting import eventually

# Each node has one card, and the rack has the watts for one of them.
HALL = {
    "nodes": [
        {"name": name, "labels": {"rack": "r1"}, "gpus": {"count": 1, "limit_watts": 700}}
        for name in ("n1", "n2")
    ]
}
FACILITY = {"margin": 0, "node_watts": 0, "budgets": {"rack:r1": {"cap_watts": 1000}}}
JOB = """
cd "$1"
until_there() { until [ -e "$1" ]; do sleep 0.05; done; }
trap 'echo "$0 saves" >> log; until_there saved; echo "$0 stops" >> log; exit 0' TERM
echo "$0 starts" >> log
until_there "$0.done"
echo "$0 ends" >> log
"""


async def test_a_preemption_for_watts_outlasts_the_leader_that_began_it(spawn, client, tmp_path):
    (tmp_path / "hall.json").write_text(json.dumps(HALL))
    (log := tmp_path / "log").touch()
    spawn("serve", "discovery", "--cluster", tmp_path / "hall.json")
    spawn("serve", "facility")
    allocators = [spawn("serve", "allocator") for _ in range(2)]
    await eventually(lambda: all(logged(allocator, "started") for allocator in allocators), 90)
    await eventually(lambda: client.apply(FACILITY), 90)

    def run(name, node, *flags):
        words = ("--queue", "--name", name, "--node", node, "--gpus", "1", "--grace", "5m")
        return spawn("run", *words, *flags, "--", "sh", "-c", JOB, name, tmp_path)

    async def happens(*lines):
        await eventually(lambda: log.read_text().splitlines()[-len(lines) :] == [*lines], 90)

    sweep = run("sweep", "n1", "--preemptible")
    await happens("sweep starts")
    (first_process,) = psutil.Process(sweep.child.pid).children()
    urgent = run("urgent", "n2", "--priority", "9")
    await happens("sweep saves")
    (before,) = await client.queue()
    assert (before.workload, before.waiting.victims) == ("urgent", ("sweep",))

    standby, leader = sorted(allocators, key=lambda allocator: max(epochs(allocator), default=0))
    led = epochs(standby)
    leader.kill()
    await eventually(lambda: epochs(standby) != led, 90)
    (after,) = await client.queue()
    assert (after.uid, after.waiting.since) == (before.uid, before.waiting.since)
    assert (after.accepted, after.waiting.victims) == (False, ("sweep",))

    (tmp_path / "saved").touch()
    await happens("sweep stops", "urgent starts")
    assert not first_process.is_running()
    (victim,) = await client.queue()
    assert (victim.workload, victim.preempted_by) == ("sweep", "urgent")
    assert "power_cap" in [why.reason for why in victim.rejections]

    for name in ("urgent", "sweep"):
        (tmp_path / f"{name}.done").touch()
    assert [await asyncio.to_thread(job.child.wait, 90) for job in (urgent, sweep)] == [0, 0]
    assert log.read_text().splitlines() == [
        *("sweep starts", "sweep saves", "sweep stops"),
        *("urgent starts", "urgent ends"),
        *("sweep starts", "sweep ends"),
    ]
    assert "sweep was preempted by urgent" in sweep.output()
    assert await client.workloads() == []
