"""What Slurm prints. The shapes of 23.02 and 24.05 follow public captures, with made-up values."""

import configparser
import json
import math
import shutil
import subprocess

import pytest

from tests.support.command import run_command
from tests.support.examples import ROOT
from tests.support.processes import WATTSHED
from tests.support.slurm_plans import job
from wattshed_services.slurm import hostlists, records
from wattshed_services.slurm.records import SlurmError


def number(value=None, infinite=False):
    return {"set": value is not None, "infinite": infinite, "number": value or 0}


V22 = {
    "job_id": 9,
    "job_state": "RUNNING",
    "nodes": "gpu[09-10]",
    "gres_detail": ["gpu:a100:2(IDX:0,3),gpu:h100:1(IDX:5)", "nic:1(IDX:0),gpu:2(IDX:6-7)"],
    "cpus": 16,
    "node_count": 2,
    "partition": "main",
    "priority": 5,
    "array_job_id": 7,
    "array_task_id": 0,
    "time_limit": None,
    "end_time": 1000,
    "tres_per_node": "gres:gpu:2",
}
WRAPPED = ("cpus", "node_count", "priority", "array_job_id", "array_task_id")
V23 = V22 | {key: number(V22[key]) for key in WRAPPED} | {"time_limit": number(infinite=True)}
V24 = V23 | {"job_state": ["RUNNING"], "end_time": number(1000), "tres_per_node": "gres/gpu:2"}


def printed(**lists):
    return json.dumps({"errors": [], "warnings": []} | lists).encode()


@pytest.mark.parametrize("shape", [V22, V23, V24], ids=["22.05", "23.02", "24.05"])
def test_a_running_job_reads_the_same_in_every_release(shape):
    (one,) = records.read_jobs(printed(jobs=[shape]))
    assert (one.id, one.is_running, one.total_cpus) == ("7_0", True, 16)
    assert (one.seconds, one.ends, one.gpus_asked) == (math.inf, 1000, ("", 2, 4))
    assert one.cards == {"gpu09": [0, 3, 5], "gpu10": [6, 7]}


def test_a_state_may_have_flags_and_an_unset_task_is_no_array():
    plain = {"array_job_id": number(0), "array_task_id": number()}
    (one,) = records.read_jobs(
        printed(jobs=[V24 | plain | {"job_state": ["PENDING", "COMPLETING"]}])
    )
    assert (one.id, one.is_completing, one.is_pending, one.is_running) == ("9", True, False, False)


@pytest.mark.parametrize(
    "shape",
    [
        {"state": "down", "state_flags": ["NOT_RESPONDING"], "features": "ib,r1"},
        {"state": ["DOWN", "NOT_RESPONDING"], "features": ["ib", "r1"]},
    ],
)
def test_a_node_reads_the_same_in_every_release(shape):
    gres = "gpu:1g.10gb:2(S:0,1),shard:8,gpu:2080:1,gpufoo:3,gpu:1(S:0)"
    plain = {"name": "n", "gres": gres, "cpus": 8, "real_memory": 1}
    (one,) = records.read_nodes(printed(nodes=[plain | shape]))
    assert one.gpu_types == ["1g.10gb", "1g.10gb", "2080", ""]
    assert (one.is_up, one.takes_jobs, one.feature_set) == (False, False, {"ib", "r1"})


@pytest.mark.parametrize(
    "text",
    [
        printed(sinfo=[]),
        printed(jobs=[V24 | {"gres_detail": {"gpu": 2}}]),
        printed(jobs=[V24 | {"job_state": ["HIBERNATING"]}]),
        printed(jobs=[{key: V24[key] for key in V24 if key != "nodes"}]),
        b"squeue: unrecognized option",
    ],
)
def test_an_unknown_shape_is_refused_and_never_read_as_no_jobs(text):
    with pytest.raises(SlurmError, match="a shape that Wattshed does not know"):
        records.read_jobs(text)


@pytest.mark.parametrize(
    "detail", [["gpu(CNT:2)"], ["shard:1(0/4,1/4)"], [], ["gpu:1(IDX:0)", "gpu:1(IDX:0)"]]
)
def test_cards_that_cannot_be_told_are_not_guessed(detail):
    assert job(nodes="n1", gres_detail=detail, tres_per_job="gres/gpu=1").cards is None


@pytest.mark.parametrize(
    ("fields", "asked"),
    [
        ({"tres_per_node": "gres:gpu"}, ("", 1, 1)),
        ({"tres_per_node": "gres/gpu:h100", "node_count": 3}, ("h100", 1, 3)),
        ({"tres_per_job": "gres/gpu:h100=16"}, ("h100", 0, 16)),
        ({"tres_per_task": "cpu=4,gres/gpu=2", "tasks": 4}, ("", 0, 8)),
        ({"tres_per_node": "gres/nic:1"}, ("", 0, 0)),
    ],
)
def test_the_ways_to_ask_for_gpus(fields, asked):
    assert job(**fields).gpus_asked == asked


def test_an_arrays_pending_tasks_are_counted():
    tasks = ("", "3", "1-9:2,20", "1-100%4")
    arrays = [job(array_job_id=1, array_task_string=text) for text in tasks]
    assert [one.copies for one in arrays] == [1, 1, 6, 4]
    assert arrays[3].id == "1_[1-100]"


def test_node_ranges():
    names = ["r2n08", "r2n09", "r2n10", "r1n08", "r1n09", "r1n10", "login", "a9", "a10", "b1-ib"]
    assert hostlists.expand("r[2,1]n[08-10],login,a[9-10],b1-ib") == names
    assert hostlists.compress(names) == "a10,a9,b1-ib,login,r1n[08-10],r2n[08-10]"


def test_a_reservations_comment_is_not_taken_for_its_fields():
    line = b"ReservationName=a b StartTime=1 EndTime=2 Duration=1 Nodes=(null) Comment=x Nodes=n1"
    assert records.read_reservations(line) == [records.Reservation("a b", frozenset(), 1, 2)]
    with pytest.raises(SlurmError, match="cannot read the reservation"):
        records.read_reservations(line.replace(b"=1 E", b"=2030-01-01 E"))


def test_a_host_without_slurm_is_told_so(tmp_path):
    done = run_command("serve", "slurm", env={"PATH": str(tmp_path)})
    assert (done.status, "install Slurm's client commands" in done.err) == (2, True)


def test_systemd_accepts_the_unit_and_its_command_exists(tmp_path):
    text = (ROOT / "deploy/systemd/wattshed-slurm.service").read_text()
    unit = configparser.ConfigParser(interpolation=None)
    unit.read_string(text)
    assert run_command(*unit["Service"]["ExecStart"].split()[1:-1], "--help").status == 0
    if not shutil.which("systemd-analyze"):
        pytest.skip("systemd-analyze is not on the PATH")
    path = tmp_path / "wattshed-slurm.service"
    path.write_text(text.replace("/opt/wattshed/bin/wattshed", WATTSHED))
    done = subprocess.run(["systemd-analyze", "verify", path], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
