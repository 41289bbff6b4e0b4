import asyncio
import re
import signal
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.cells import LiveCell
from tests.support.command import run_command
from tests.support.engine import node
from tests.support.examples import ROOT
from tests.support.processes import NatsServer
from tests.support.real_cell import logged
from tests.support.slurm import RACKS
from tests.support.waiting import eventually
from wattshed import BusOptions
from wattshed._transport.bus import Bus
from wattshed_services.discovery.service import Discovery
from wattshed_services.runtime.tasks import race
from wattshed_services.slurm import commands
from wattshed_services.slurm.service import FrontEnd
from wattshed_services.slurm.settings import Settings
from wattshed_services.telemetry.service import Telemetry

pytestmark = pytest.mark.slurm

ALL = ["gpu0", "gpu1", "gpu2", "gpu3"]


async def closed(slurm, expected, kind="caps"):
    """Waits until our reservations of a kind have just these nodes, and gives their fields."""

    async def found():
        ours = [r for name, r in (await slurm.reservations()).items() if f"wattshed_{kind}" in name]
        return sorted(one["Nodes"] for one in ours) == expected and (ours or True)

    return await eventually(found, 60)


def in_an(hours):
    return datetime.now(UTC).replace(microsecond=0) + timedelta(hours=hours)


async def test_a_burst_fills_the_caps_while_the_front_end_is_dead_and_is_booked_after(site, slurm):
    await site.caps(teams={"physics": {}})
    await site.stop(await site.front_end())
    wide = await slurm.submit("-N2", "-Cr2", "--gres=gpu:small:2", "-Aphysics", "-J$(id) \udcff")
    await slurm.running(1)
    array = await slurm.submit("--array=1-8", "--gres=gpu:2", "-Ano-team")
    running = await slurm.running(5)
    front = await site.front_end()
    assert "keep rack:r1 within 4.8 kW" in await slurm.comment(f"{array}_8", "Wattshed: ")
    booked = {one.workload: one for one in await site.client.workloads()}
    assert set(booked) == {f"slurm/{job}" for job in running}
    shards = booked[f"slurm/{wide}"].replicas[0].shards
    assert [(s.node, [c.id for c in s.gpus]) for s in shards] == [("n3", ALL[2:]), ("n4", ALL[2:])]
    assert [booked[f"slurm/{wide}"].spec[key] for key in ("team", "user")] == ["physics", "root"]
    assert "team" not in booked[f"slurm/{array}_1"].spec

    await site.cancel(f"{array}_[1-4]")
    await slurm.comment(f"{array}_8", "")
    await site.cancel(array, wide)
    await site.books({})
    assert await site.most_cards() == {"r1": 4, "r2": 8}
    calls = front.slurm.calls, front.polls
    await site.polls(front, 5)
    assert front.slurm.calls - calls[0] <= 3 * (front.polls - calls[1] + 1)


async def test_a_job_that_names_a_closed_node_gets_its_turn_before_later_work(site, slurm):
    front = await site.front_end()
    await closed(slurm, ["n2"])
    first = await slurm.submit("-Cr1", "--gres=gpu:2")
    await slurm.running(1)
    named = await slurm.submit("-wn2", "--gres=gpu:4")
    await closed(slurm, ["n[1-2]"])
    later = await slurm.submit("-Cr1", "--gres=gpu:1")
    await slurm.comment(named, "rack:r1")
    await site.polls(front)
    assert await slurm.jobs("running") == {first: "n1"}
    await site.cancel(first)
    await site.books({f"slurm/{named}": {"n2": ALL}})
    await site.cancel(named)
    await slurm.comment(later, "")
    assert later in await slurm.running(1)
    assert (await site.most_cards())["r1"] == 4


async def test_holds_become_reservations_that_backfill_plans_around(site, slurm):
    await site.caps(r1=8)
    await slurm.run(
        *("scontrol", "create", "reservation", "ReservationName=wattshed_of_the_site"),
        *("Nodes=n1", "StartTime=now+2days", "Duration=60", "Users=root"),
    )
    await site.front_end()
    reason = f"leak'; touch {slurm.folder}/run $(touch {slurm.folder}/run)"
    await site.client.hold({"domain": "rack:r1", "reason": reason})
    start, end = in_an(1), in_an(2)
    await site.client.hold({"domain": "rack:r2", "from": start, "until": end, "reason": "PDU"})
    holds = await closed(slurm, ["n[1-2]", "n[3-4]"], "hold")
    (window,) = (one for one in holds if one["Nodes"] == "n[3-4]")
    assert [int(window[key]) for key in ("StartTime", "EndTime")] == [
        time.timestamp() for time in (start, end)
    ]

    long, short = await slurm.submit("-t90", "--gres=gpu:1"), await slurm.submit("--gres=gpu:1")
    theirs = await slurm.submit("-Cr1", "--gres=gpu:1", "--hold")
    await slurm.run("scontrol", "update", f"JobId={theirs}", "AdminComment=ours")
    await slurm.run("scontrol", "release", theirs)
    assert list(await slurm.running(1)) == [short]
    comment = await slurm.comment(long, f"rack:r2 is held from {start:%Y-%m-%d %H:%M} UTC: PDU")
    assert f"rack:r1 is held: {reason}" in comment
    assert not (slurm.folder / "run").exists()
    await site.client.lift("rack:r1")
    await slurm.running(3)
    await slurm.comment(long, "")
    assert await slurm.comment(theirs, "ours") == "ours"

    await site.stop(*site.tasks)
    env = slurm.environment
    listed = await asyncio.to_thread(run_command, "unreserve", "--dry-run", "-ojson", env=env)
    assert listed.json()["reservations"] == [window["ReservationName"]]
    done = await asyncio.to_thread(run_command, "unreserve", env=env)
    assert done.out.endswith("1 reservation removed\n")
    assert list(await slurm.reservations()) == ["wattshed_of_the_site"]


async def test_a_timed_cap_closes_nodes_ahead_and_requeues_only_what_is_marked(site, slurm):
    await site.caps(r1=8)
    await site.front_end(preemptible=frozenset({"spare"}))
    await site.client.cap({"domain": "rack:r1", "watts": 4800, "from": in_an(1), "until": in_an(2)})
    (ahead,) = await closed(slurm, ["n2"], "cap-")
    assert ahead["State"] == "INACTIVE"

    kept = await slurm.submit("-wn3", "--gres=gpu:4")
    spare = await slurm.submit("-wn4", "--gres=gpu:4", "-pspare")
    await site.books({f"slurm/{kept}": {"n3": ALL}, f"slurm/{spare}": {"n4": ALL}})
    await site.client.cap({"domain": "rack:r2", "watts": 3000})
    await site.books({f"slurm/{kept}": {"n3": ALL}})
    assert list(await slurm.jobs("pending")) == [spare]
    await closed(slurm, ["n[3-4]"])
    await site.client.lift("rack:r2")
    await slurm.run("scontrol", "update", f"JobId={spare}", "StartTime=now")
    await closed(slurm, [])


async def test_a_job_that_is_requeued_is_booked_anew(site, slurm):
    await site.front_end()
    job = await slurm.submit("-wn3", "--gres=gpu:big:1")
    await site.books({f"slurm/{job}": {"n3": ["gpu0"]}})
    await slurm.run("scontrol", "requeue", job)
    await site.books({})
    await slurm.run("scontrol", "update", f"JobId={job}", "StartTime=now", "ReqNodeList=n4")
    await site.books({f"slurm/{job}.1": {"n4": ["gpu0"]}})


async def test_measured_excess_closes_a_node_and_edits_by_hand_are_undone(site, slurm, start):
    await eventually((await start(Telemetry)).ready.is_set)
    await site.front_end()
    await site.client.push({"domain": "rack:r2", "watts": 2500})
    (ours,) = await closed(slurm, ["n[2,4]"])
    await slurm.run("scontrol", "delete", f"ReservationName={ours['ReservationName']}")
    (ours,) = await closed(slurm, ["n[2,4]"])
    name = f"ReservationName={ours['ReservationName']}"
    await slurm.run("scontrol", "update", name, "Duration=5")

    async def is_made_anew():
        return [one["Duration"][:4] for one in (await slurm.reservations()).values()] in (
            ["365-"],
            ["364-"],
        )

    await eventually(is_made_anew)
    await closed(slurm, ["n[2,4]"])


async def test_under_power_control_all_nodes_are_open_and_idle_cards_keep_their_floors(
    site, slurm, start
):
    cards = {"count": 4, "limit_watts": 700, "limit_range_watts": [200, 700]}
    hosts = [node(name, cards) for name in RACKS]
    await start(lambda bus: Discovery(bus, hosts))
    await site.caps(r1=5, control=True)

    async def limits():
        listed = await site.client.nodes("rack:r1")
        return [card.limit_watts for one in listed for card in one.gpus]

    async def are_limited():
        return all(found := await limits()) and len(found) == 8

    await eventually(are_limited)
    front = await site.front_end()
    job = await slurm.submit("-wn1", "--gres=gpu:3")
    ids = [card.id for card in hosts[0].cards]
    idle = {f"slurm/idle/{host.node}": {host.node: [c.id for c in host.cards]} for host in hosts}
    await site.books(idle | {f"slurm/{job}": {"n1": ids[:3]}, "slurm/idle/n1": {"n1": ids[3:]}})
    await closed(slurm, [])
    await site.polls(front, 15)  # past a round of steering
    assert sum(await limits()) <= 3500
    await site.cancel(job)
    await site.books(idle)

    await site.caps(r1=3, control=True)
    await closed(slurm, ["n2"])
    await site.caps(r1=5, control=True)
    await closed(slurm, [])
    assert sum(await limits()) <= 3500


async def test_observing_changes_nothing_in_slurm(site, slurm):
    await site.client.hold({"domain": "rack:r2"})
    jobs = [await slurm.submit(f"-w{name}", "--gres=gpu:4", "-pspare") for name in ("n1", "n2")]
    front = await site.front_end(observe=True, preemptible=frozenset({"spare"}))
    await site.books({f"slurm/{jobs[0]}": {"n1": ALL}, f"slurm/{jobs[1]}": {"n2": ALL}})
    await site.client.cap({"domain": "rack:r1", "watts": 3000})
    await site.polls(front, 5)
    assert not await slurm.reservations()
    assert set(await slurm.jobs("running")) == set(jobs)
    assert [one.domain for one in (await site.client.facility()).domains if one.over] == ["rack:r1"]


@pytest.mark.parametrize("fault", ["down", "slow"])
async def test_while_slurmctld_is_away_nothing_is_released(site, slurm, monkeypatch, fault):
    front = await site.front_end()
    job = await slurm.submit("-wn1", "--gres=gpu:4")
    await site.books(booked := {f"slurm/{job}": {"n1": ALL}})
    if fault == "down":
        await asyncio.to_thread(slurm.controller.stop)
    else:
        monkeypatch.setattr(commands, "TIMEOUT_SECONDS", 1)
        slurm.controller.signal(signal.SIGSTOP)
    try:
        await eventually(lambda: not front.ready.is_set(), 60)
        with pytest.raises(
            commands.SlurmError, match=r"slurmctld running|Unable to contact|no answer"
        ):
            await front.slurm.jobs()
        await site.books(booked)
    finally:
        monkeypatch.setattr(commands, "TIMEOUT_SECONDS", 60)
        slurm.controller.start() if fault == "down" else slurm.controller.signal(signal.SIGCONT)
    await site.polls(front)
    await site.books(booked)
    await closed(slurm, ["n2"])


async def test_the_manuals_role_on_the_bus_is_enough(slurm, tmp_path):
    (user,) = re.findall(
        r"```\n(\{\n  user: slurm.*?)```", (ROOT / "docs/slurm.md").read_text(), re.S
    )
    users = f"authorization {{\nusers: [\n{user}\n{{user: services, password: other}}\n]\n}}"
    server = NatsServer(tmp_path / "roles", users.replace("$SLURM_PASSWORD", "own")).start()
    try:
        async with LiveCell(server.url.replace("//", "//services:other@")) as cell:
            await cell.stop("hosts")
            await cell.start_services()
            bus = Bus(BusOptions(nats=server.url.replace("//", "//slurm:own@")), "test")
            await bus.open(wait=False)
            front = FrontEnd(bus, Settings(poll_seconds=0.2))
            await race(front.run(), eventually(lambda: front.polls > 1, 60))
            await bus.close()
    finally:
        server.kill()
    assert "Violation" not in server.output()


async def test_of_two_copies_one_acts_and_a_frozen_leader_gives_way(site, slurm, spawn):
    copies = [spawn("serve", "slurm", "--poll=0.2s", env=slurm.environment) for _ in range(2)]
    await closed(slurm, ["n2"])

    def led(copy):
        return max((line["timestamp"] for line in logged(copy, "leading")), default="")

    standby, leader = sorted(copies, key=led)
    leader.signal(signal.SIGSTOP)
    job = await slurm.submit("-wn2", "--gres=gpu:4")
    await site.books({f"slurm/{job}": {"n2": ALL}})
    leader.signal(signal.SIGCONT)
    other = await slurm.submit("-wn1", "--gres=gpu:4")
    await slurm.comment(other, "rack:r1")
    await site.cancel(job)
    await site.books({f"slurm/{other}": {"n1": ALL}})
    assert led(standby)
    assert (await site.most_cards())["r1"] == 4
    assert [copy.stop() for copy in copies] == [0, 0]
    assert "Traceback" not in leader.output() + standby.output()
