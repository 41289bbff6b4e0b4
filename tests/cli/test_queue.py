"""`queue`, `teams` and waiting workloads, against real services on the example hall."""

import asyncio
import re
import signal

import pytest

from tests.support.command import not_ignoring, transcript
from tests.support.waiting import eventually

ON_N1 = "--gpus 8 --selector node=n1"


def cells(text):
    return [re.split(r" {2,}", line.strip()) for line in text.splitlines()]


@pytest.fixture
async def apply(hall, wattshed, tmp_path):
    async def apply(teams):
        (tmp_path / "teams.yaml").write_text(f"facility: {{teams: {teams}}}")
        return await wattshed("facility apply -f", tmp_path / "teams.yaml")

    return apply


async def test_the_line_is_shown_in_order_and_release_takes_a_workload_out(apply, wattshed):
    await apply("{ml: {}}")
    assert (await wattshed("queue")).out == "No workload is waiting.\n"
    running = await wattshed(f"place running {ON_N1} --time-limit 2h")
    assert "  may run until TIME" in transcript(running.out)
    assert "would wait" in (await wattshed(f"place later {ON_N1} --queue --dry-run")).out
    await wattshed(f"place later {ON_N1} --queue --time-limit 90m")
    first = await wattshed(f"place first {ON_N1} --queue --priority 5 --team ml --user u1")
    assert transcript(first.out)[:2] == [
        "first: waiting, number 1 in line",
        "  in line since TIME; expected to start TIME; room is reserved for it",
    ]
    _, one, two = cells((await wattshed("queue")).out)
    assert one[:7] == ["first", "1", "ml", "u1", "5", "8 GPUs", "-"]
    assert re.fullmatch(r"in (2h|1h59m), reserved", one[8])
    assert one[9].startswith("gpu: needs 8 empty cards")
    assert two[:7] == ["later", "2", "default", "-", "0", "8 GPUs", "1h30m"]
    assert [d["workload"] for d in (await wattshed("queue --team ml -o json")).json()] == ["first"]
    assert "waiting, number 2 in line" in (await wattshed("workloads")).out
    assert "needs 8 empty cards" in (await wattshed("explain later")).out

    await wattshed("release first")
    assert [row[:2] for row in cells((await wattshed("queue")).out)[1:]] == [["later", "1"]]


async def test_a_preemption_is_shown_from_both_sides(hall, wattshed):
    await wattshed(f"place low {ON_N1} --queue --preemptible")
    urgent = await wattshed(f"place urgent {ON_N1} --queue --priority 9")
    assert "  asked to stop for it: low" in urgent.out
    assert "waits for low to stop" in (await wattshed("queue")).out
    assert "stopping, preempted by urgent" in (await wattshed("workloads")).out
    await wattshed("stopped low")
    assert transcript((await wattshed("explain low")).out)[:2] == [
        "low: waiting, number 1 in line",
        "  preempted by urgent",
    ]


async def test_teams_show_use_against_each_quota(apply, wattshed, tmp_path):
    applied = await apply(
        "{ml: {guarantee: {gpus: {h100: 2}}, limit: {gpus: 16, watts: 9kW}, weight: 3},"
        " web: {guarantee: {gpus: 100}}}"
    )
    assert "guarantee 2 h100, limit 16 GPUs and 9,000 W, weight 3" in applied.out
    assert "2 teams added" in applied.out
    await wattshed("place a --gpus 2 --team ml --preemptible")
    (tmp_path / "b.yaml").write_text("{name: b, node: n9, gpus: [cuda7]}")
    await wattshed("adopt --team ml -f", tmp_path / "b.yaml")
    done = await wattshed("teams")
    rows = cells(done.out)
    gpus, model, watts = rows[[row[0] for row in rows].index("ml") :][:3]
    assert (gpus[:6], gpus[-1]) == (["ml", "GPUs", "3", "-", "16", "3"], "borrowing")
    assert (model, watts) == (["h100", "3", "2", "-"], ["watts", "2.1 kW", "-", "9.0 kW"])
    assert "guarantee" in done.err
    assert {t["name"] for t in (await wattshed("teams -o json")).json()} == {"default", "ml", "web"}
    assert "did you mean web" in (await wattshed("place c --gpus 1 --team wep", status=2)).err


async def test_wait_stays_until_each_of_a_file_has_left_the_line(hall, wattshed, client, tmp_path):
    await wattshed(f"place running {ON_N1}")
    (file := tmp_path / "w.yaml").write_text(
        "- {name: a, gpus: 8, selector: {node: n1}}\n- {name: b, gpus: 8, selector: {node: n1}}"
    )
    waiting = asyncio.create_task(wattshed("place --queue --wait -f", file, status=1))

    async def both_wait():
        return len(await client.queue()) == 2

    await eventually(both_wait)
    await client.release("b")
    await client.release("running")
    done = await waiting
    assert "a waits, number 1 in line" in done.err
    assert done.out.startswith("a: accepted, 1 replica")
    assert "b: released before it started" in done.out


async def test_ctrl_c_leaves_a_placement_in_line_and_takes_a_run_out(hall, wattshed, spawn, client):
    await wattshed(f"place running {ON_N1}")
    with not_ignoring(signal.SIGINT):
        place = spawn("place", "my job", *ON_N1.split(), "--queue", "--wait")
        run = spawn("run", "--queue", "--name", "r", "--node", "n1", "--gpus", "1", "echo", "ran")
    await eventually(lambda: "waits" in place.output() and "waits" in run.output())
    # In a thread, since the allocator that they still talk to runs on this loop.
    assert [await asyncio.to_thread(one.stop, signal.SIGINT) for one in (place, run)] == [130, 130]
    assert "`wattshed release 'my job'` takes it out" in place.output()
    assert run.output().endswith("r leaves the line\n")
    assert [decision.workload for decision in await client.queue()] == ["my job"]


async def test_run_stops_its_command_at_the_time_limit(hall, spawn, client):
    flags = ("--node", "n1", "--gpus", "1", "--time-limit", "1s", "--lease", "8s")
    run = spawn("run", *flags, "sleep", "600")
    assert await asyncio.to_thread(run.child.wait, 60) == 124
    assert "has reached its time limit" in run.output()
    assert await client.workloads() == []
