"""The commands that use the bus, against real services on the example hall."""

import asyncio
import getpass
import json
from datetime import datetime, timedelta

from tests.support.command import transcript
from tests.support.examples import EXAMPLES
from tests.support.waiting import eventually
from wattshed import Workload, subjects
from wattshed.messages import Decision, Receipt
from wattshed_services.facility.service import FacilityService

NODES = """\
NAME  STATE  LOCATION   PDU      FREE GPU  FREE CPU  FREE MEMORY  SHARDS    DRAW  GPUS
n1    held   hall/a/r1  r1a,r1b       8/8     96/96        1 TiB       0   950 W  8 x H100
n2    held   hall/a/r1  r1a,r1b       8/8     96/96        1 TiB       0   900 W  8 x H100
n3    held   hall/a/r1  r1a,r1b       6/8     96/96        1 TiB       1  2.3 kW  8 x H100
"""
TREE = """\
DOMAIN            NODES  PLANNED  MEASURED  EXCESS    LIMIT  HEADROOM  STATE
room:hall             9  12.2 kW         -       -  37.8 kW   25.6 kW  open
├─ row:a              3   4.7 kW         -       -        -         -  open
│  └─ rack:r1         3   4.7 kW         -       -  13.5 kW    8.8 kW  held
│     ├─ pdu:r1a      3   4.2 kW         -       -        -         -  held
│     └─ pdu:r1b      3   4.2 kW         -       -        -         -  held
├─ rack:r2            3   4.1 kW         -       -  13.5 kW    9.4 kW  open
│  ├─ pdu:r2a         3   4.1 kW         -       -        -         -  open
│  ├─ pdu:r2b         3   4.1 kW         -       -        -         -  open
│  └─ node:n6         1   2.3 kW         -       -        -         -  held
└─ rack:r3            3   3.4 kW         -       -  13.5 kW   10.1 kW  open
   ├─ pdu:r3a         3   3.4 kW         -       -        -         -  open
   └─ pdu:r3b         3   3.4 kW         -       -  10.8 kW    7.4 kW  open
"""


def states(done):
    return [replica["state"] for replica in done.json()["replicas"]]


async def test_a_workloads_life(hall, wattshed):
    await wattshed("place web --gpus 0.5 --dry-run")
    assert (await wattshed("workloads")).out == "No workload is placed.\n"
    placed = await wattshed("place web --gpus 0.5 --owner me --lease 1h -o json")
    assert (await wattshed("workloads --owner me -o json")).json()[0]["uid"] == placed.json()[0][
        "uid"
    ]
    assert (await wattshed("workloads --owner you -o json")).json() == []
    assert states(await wattshed("ready web -o json")) == ["ready"]
    assert states(await wattshed("scale web 2 -o json")) == ["ready", "placed"]
    assert "web: refused" in (await wattshed("scale web 500", status=1)).out
    assert states(await wattshed("scale web 1 -o json")) == ["ready", "stopping"]
    assert states(await wattshed("stopped web -o json")) == ["ready"]
    assert "placed, replaces" in (await wattshed("replace web")).out
    assert states(await wattshed("renew web -o json")) == ["ready", "placed"]
    assert states(await wattshed("stopped web --force -o json")) == []
    assert (await wattshed("workloads")).out.splitlines()[1].split()[:3] == ["web", "me", "-"]
    assert (await wattshed("release web")).out == "web: released\n"
    assert "nothing to release" in (await wattshed("release web")).out
    assert "no workload is named 'web'" in (await wattshed("ready web", status=2)).err


async def test_every_field_of_a_workload_but_its_groups_and_lists_of_nodes_has_a_flag(
    wattshed, connect
):
    fields = {
        "replicas": 2, "shards": 3, "gpu_memory": "20GiB", "cpus": 1.5, "memory": "8GiB",
        "watts": "300W", "strategy": "fill", "affinity": "interleaved", "spread": "strict",
        "keep_within": "row", "max_moving": 2, "owner": "me", "lease": "1m",
        "on_expiry": "release", "request_id": "r", "shards_per_node": 2, "move": "shard",
        "priority": -5, "team": "ml", "user": "u1", "time_limit": "2h", "min_gpu_watts": "250W",
    }  # fmt: skip
    switches = dict.fromkeys(
        ("mix_models", "allow_fragments", "break_first", "keep_replicas", "queue", "preemptible"),
        True,
    )
    lists = {"gpu_models": ("H100", "A100 80GB", "L4"), "selector": {"pdu": "a,b", "pool": "x"}}
    either = [{"gpus": 2, "mig": "1g.10gb"}, {"gpu_shares": 0.5}]
    in_files = ("groups", "nodes", "exclude_nodes")
    assert {"name", *in_files, *fields, *switches, *lists, *either[0], *either[1]} == {
        *Workload.__struct_fields__
    }
    asked = []

    async def record(delivery):
        asked.append(delivery.message)
        return Decision("w", "uid", accepted=True)

    bus = await connect()
    async with bus.serve(subjects.PLACE, record):
        await bus.check_subscribed(subjects.PLACE)
        for cards in either:
            await wattshed(
                "place w --gpu-models 'H100, A100 80GB' --gpu-model L4 --selector pdu=a,b,pool=x",
                *(f"--{key.replace('_', '-')}={value}" for key, value in (fields | cards).items()),
                *(f"--{key.replace('_', '-')}" for key in switches),
            )
    assert asked == [Workload("w", **fields, **switches, **lists, **cards) for cards in either]


async def test_a_file_is_checked_whole_and_an_error_still_prints_what_was_booked(
    hall, wattshed, client, tmp_path
):
    file = tmp_path / "workloads.json"
    file.write_text(json.dumps([{"name": "a", "gpus": 1}, {"name": "b", "gpsu": 1}]))
    assert "did you mean gpus?" in (await wattshed("place -f", file, status=2)).err
    assert await client.workloads() == []

    await client.place({"name": "b", "gpus": 2})
    file.write_text(json.dumps([{"name": name, "gpus": 1} for name in "abc"]))
    done = await wattshed("place -o json -f", file, status=2)
    assert [decision["workload"] for decision in done.json()] == ["a"]
    assert "stopped at 'b', workload 2 of 3" in done.err
    assert [decision.workload for decision in await client.workloads()] == ["a", "b"]


async def test_explain_gives_each_replicas_reasons_or_a_refusal(hall, wattshed):
    await wattshed("facility hold rack:r2 --reason '[red]leak'")
    (placed,) = (await wattshed("place a --gpus 8 --replicas 2 -o json")).json()
    first, second = (f"for replica {replica['id']}:" for replica in placed["replicas"])
    both = (await wattshed("explain a")).out
    assert (first in both, second in both, both.count("[red]leak")) == (True, True, 2)
    one = (await wattshed("explain a --replica", placed["replicas"][1]["id"])).out
    assert (first in one, second in one) == (False, True)
    await wattshed("place b --gpus 9", status=1)
    assert (await wattshed("explain b -o json")).json()["accepted"] is False


async def test_the_example_files_make_this_hall(hall, wattshed):
    await wattshed("facility apply -f", EXAMPLES / "facility.yaml")
    await wattshed("adopt -f", EXAMPLES / "running.yaml")
    labelled = await wattshed("label -f", EXAMPLES / "labels.csv")
    assert labelled.out == "labelled 3 nodes: row, rack, pdu, base_watts\n"
    await wattshed("facility hold rack:r1 --who ops --id feed --reason 'new feed'")
    assert (await wattshed("nodes --domain row:a")).out == NODES
    tree, holds = (await wattshed("facility")).out.split("\n\n")
    assert f"{tree}\n" == TREE
    assert " ".join(transcript(holds)[1].split()) == "rack:r1 hold feed ops since TIME new feed"
    listed = {d["domain"]: d for d in (await wattshed("facility list -o json")).json()}
    assert (listed["rack:r1"]["held"], listed["rack:r1"]["limit_watts"]) == (True, 13_500)


async def test_holds_are_previewed_timed_and_lifted(hall, wattshed, client):
    await client.place({"name": "web", "gpus": 1, "replicas": 3})
    preview = (await wattshed("facility hold rack:r1 --drain --dry-run")).out
    assert preview.startswith("rack:r1: would close 3 nodes, where 1 replica would have to move")
    assert not any(domain.holds for domain in (await client.facility()).domains)

    (later,) = (await wattshed("facility hold rack:r1 --from 1h --until 2h -o json")).json()[
        "holds"
    ]
    start, end = (datetime.fromisoformat(later[key]) for key in ("from", "until"))
    assert (end - start, later["who"]) == (timedelta(hours=2), getpass.getuser())
    await wattshed("place early --gpus 1 --selector rack=r1 --dry-run")

    await wattshed("facility hold rack:r1")
    await wattshed("facility hold rack:r1")
    one = await wattshed("facility release rack:r1 --id", later["id"])
    assert later["id"] in one.out
    assert one.out.endswith("rack:r1: lifted 1 hold\n")
    assert (await wattshed("facility release rack:r1")).out.endswith("rack:r1: lifted 2 holds\n")
    assert "no hold" in (await wattshed("facility release rack:r1")).out
    assert "hold on rack:r99 matches no node" in (await wattshed("facility hold rack:r99")).err


async def test_a_label_is_set_and_taken_away_and_a_stranger_is_pointed_out(hall, wattshed, client):
    assert "no node" not in (await wattshed("label n1 Rack=r9 pool=a")).err
    assert (await client.nodes("rack:r9"))[0].labels["pool"] == "a"
    await wattshed("label n1 rack=")
    assert (await client.nodes("node:n1"))[0].labels["rack"] == "r1"
    assert "no node is named 'n01'" in (await wattshed("label n01 rack=r2")).err


async def test_a_node_in_use_is_removed_only_by_force(hall, wattshed):
    await wattshed("place a --gpus 1 --selector node=n1")
    assert "--force" in (await wattshed("nodes remove n1", status=2)).err
    assert (await wattshed("nodes remove n1 --force")).out == "n1: removed\n"
    assert "nothing to remove" in (await wattshed("nodes remove n99")).out


async def test_events_are_json_lines_of_the_kinds_asked_for(hall, wattshed, client):
    following = asyncio.create_task(wattshed("events --kind workload.refused --count 2 -o json"))

    async def followed():
        await client.release(await client.place({"name": "fits", "gpus": 1}))
        await client.place({"name": "huge", "gpus": 9})
        return following.done()

    await eventually(followed)
    events = map(json.loads, following.result().out.splitlines())
    assert [event["decision"]["workload"] for event in events] == ["huge", "huge"]


async def test_with_no_allocator_a_hold_is_stored_not_yet_confirmed(start, wattshed, client):
    await (await start(FacilityService)).ready.wait()
    done = await wattshed("facility hold rack:r1 --id a --timeout 1s", status=3)
    assert done.out == "rack:r1: held (id a); stored, not yet confirmed\n"
    assert "no allocator has answered" in done.err
    assert len((await client.lift("rack:r1")).holds) == 1


async def test_a_change_waits_for_an_allocator_that_is_starting(start, wattshed, connect):
    await (await start(FacilityService)).ready.wait()
    answers = iter([False, True] * 2)

    async def confirm(delivery):
        return Receipt(delivery.message.revision, next(answers))

    bus = await connect()
    async with bus.serve(subjects.CONFIRM, confirm):
        await bus.check_subscribed(subjects.CONFIRM)
        await wattshed("facility hold rack:r1")
        assert (await wattshed("facility release rack:r1")).out.endswith("rack:r1: lifted 1 hold\n")
