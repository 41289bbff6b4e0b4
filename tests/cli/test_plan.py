import json

import pytest

from tests.support.command import run_command, transcript
from tests.support.examples import EXAMPLES, HALL


@pytest.fixture
def plan(tmp_path):
    def plan(workloads, *args, cluster=HALL):
        (tmp_path / "workloads.json").write_text(json.dumps(workloads))
        return run_command("plan", "--cluster", cluster, "-f", tmp_path / "workloads.json", *args)

    return plan


def test_the_example_workloads_fit_the_example_hall():
    done = run_command("plan", "--cluster", HALL, "-f", EXAMPLES / "workloads.yaml")
    assert (done.status, done.err) == (0, "")
    assert done.out.endswith("3 accepted, 0 refused\n")


def test_a_refusal_is_explained_and_is_status_1(plan):
    on_n1 = {"selector": {"node": "n1"}}
    done = plan(
        [{"name": "[b]a", "gpus": 0.5, "cpus": 2} | on_n1, {"name": "b", "gpus": 8} | on_n1]
    )
    assert done.status == 1
    assert transcript(done.out) == [
        "[b]a: accepted, 1 replica",
        "  REPLICA         STATE   NODE  CPUS  MEMORY  GPUS",
        "  xxxxxxxxxxxx-0  placed  n1       2       -  cuda0=0.5",
        "  PASSED OVER  NODES  WHY",
        "  selector         8  the labels of n2 and 7 more do not match node=n1",
        "",
        "b: refused",
        "  REASON    NODES  WHY",
        "  gpu           1  needs 8 empty cards; n1 has 7",
        "  selector      8  the labels of n2 and 7 more do not match node=n1",
        "",
        "1 accepted, 1 refused",
    ]


@pytest.mark.parametrize(("workloads", "count"), [({"name": "a", "gpus": 1}, 1), ([], 0)])
def test_json_is_always_a_list(plan, workloads, count):
    done = plan(workloads, "-o", "json")
    assert (done.status, [d["accepted"] for d in done.json()]) == (0, [True] * count)


def test_two_workloads_of_one_name_are_bad_input(plan):
    status, out, err = plan([{"name": "a", "gpus": 1}, {"name": "a", "gpus": 2}])
    assert (status, out) == (2, "")
    assert "two workloads are named 'a'" in err


def test_warnings_stay_out_of_the_json(plan, tmp_path):
    cluster = tmp_path / "hall.yaml"
    cluster.write_text(HALL.read_text().replace('"rack:r1"', '"rack:R1"'))
    done = plan({"name": "a", "gpus": 1}, "-o", "json", cluster=cluster)
    assert done.json()[0]["accepted"]
    assert done.err.startswith("warning: the budget on rack:R1 matches no node")
