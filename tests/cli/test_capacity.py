import pytest

from tests.support.command import command, run_command
from tests.support.examples import EXAMPLES, HALL, ROOT, until_hall_is_heard
from wattshed_services.allocator.service import Allocator
from wattshed_services.discovery.service import prepare
from wattshed_services.facility.service import FacilityService


def offline(words):
    return run_command("capacity", "--cluster", HALL, *words.split())


def test_the_manual_shows_what_the_command_prints():
    manual = (ROOT / "docs/capacity.md").read_text()
    examples = manual.split("$ wattshed capacity --cluster examples/hall.yaml ")[1:]
    assert len(examples) == 2
    for example in examples:
        words, *shown = example.partition("```")[0].splitlines()
        printed = " ".join(offline(words).out.split())
        for part in " ".join(shown).split("..."):
            assert " ".join(part.split()) in printed


def test_a_file_is_counted_in_replicas_and_in_whole_workloads(tmp_path):
    (file := tmp_path / "job.yaml").write_text("{name: job, gpus: 4, replicas: 4}")
    assert offline(f"-f {file}").out.startswith(
        "room for 9 more replicas: 2 of this workload, which has 4\n"
    )


def test_flags_suppose_holds_feeds_and_nodes():
    words = "--gpus 8 --hold rack:r1 --feed-out pdu:r2a --add like=n1,count=2,rack=r9,pdu=r3a,r3b"
    report = offline(f"{words} --cap rack:r9=20kW -o json").json()
    assert report["fits"] == 4
    assert report["supposed"] == [
        "2 more nodes like n1 in room:hall, rack:r9, pdu:r3a, pdu:r3b",
        "rack:r9 is capped at 20,000 W, and had no cap",
        "rack:r1 is held",
        "pdu:r2a is out",
    ]


def test_one_flag_takes_several_caps_and_an_added_nodes_other_labels_are_shown():
    words = "--gpus 8 --cap rack:r1=22kW,rack:r2=22kW --add like=n7,base_watts=950 -o json"
    report = offline(words).json()
    assert report["fits"] == 7
    assert report["supposed"][0].endswith("pdu:r3b, with base_watts=950")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "as in: capacity --gpus 8"),
        ("--gpus two", "gpus: got 'two'"),
        ("--gpus 1 -f x.yaml", "not both"),
        (f"-f {EXAMPLES / 'workloads.yaml'}", "give a file with one"),
        ("--gpus 1 --cap rack:r1", "as in rack:r1=20kW"),
        ("--gpus 1 --cap r1=2kW", "write level:name"),
        ("--gpus 1 --cap rack:r11=2kW", "did you mean rack:r1?"),
        ("--gpus 1 --feed-out rack:r1", "name a PDU"),
        ("--gpus 1 --cap rack:r1=+5kW", "give the whole new cap"),
        ("--gpus 1 --cap rack:r1=1,500W", "has a comma"),
        ("--gpus 1 --add like=n1,cuont=4", "did you mean count for 'cuont'?"),
        ("--gpus 1 --add 4", "as in like=n1,count=4"),
        ("--gpus 1 --add like=n1,count=x", "count: got 'x'"),
    ],
)
def test_bad_input_is_status_2(words, message):
    status, out, err = offline(words)
    assert (status, out) == (2, "")
    assert message in err


async def test_a_live_cell_reports_and_books_nothing(nats_server, start, client):
    for service in (FacilityService, prepare(cluster=HALL), Allocator):
        await start(service)
    await until_hall_is_heard(client)
    assert (await client.place({"name": "a", "gpus": 8})).accepted
    words = "capacity --gpus 8 --cap rack:r3=15kW --timeout 30s -o json"
    report = (await command(nats_server, *words.split())).json()
    assert report["fits"] == 6
    assert [(g["domain"], g["watts"], g["more"]) for g in report["gains"]] == [("rack:r3", 445, 1)]
    assert [one.workload for one in await client.workloads()] == ["a"]
