import json
import sys

import numpy as np
import pytest

from tests.support.command import run_command
from tests.support.examples import EXAMPLES
from wattshed_services.cli.jobs.plot import means
from wattshed_services.cli.jobs.progress import Progress

ODD = "_$x^$ <b>"
HALL = {
    "nodes": [{"name": "n1", "labels": {"rack": "r1"}, "gpus": {"count": 8, "limit_watts": 500}}],
    "facility": {
        "margin": 0,
        "node_watts": 1000,
        "budgets": {"rack:r1": {"cap_watts": 5000}},
        "teams": {"ml": {"max_priority": 9}, ODD: {}},
    },
}
JOBS = f"""\
name,submit,runs,gpus,team,priority,preemptible,time_limit
low,0,1h,8,ml,,yes,
urgent,30m,1h,4,ml,9,,30m
next,1h,30m,8,{ODD},-1,,
huge,0,1h,9,,,,
"""


@pytest.fixture
def simulate(tmp_path):
    def simulate(*args, jobs=JOBS, **facility):
        hall = HALL | {"facility": HALL["facility"] | facility}
        (tmp_path / "hall.json").write_text(json.dumps(hall))
        (tmp_path / "jobs.csv").write_text(jobs)
        files = ("--cluster", tmp_path / "hall.json", "-f", tmp_path / "jobs.csv")
        return run_command("simulate", *files, *args)

    return simulate


def test_json_has_each_run_and_the_figures_that_follow_from_them(simulate):
    done = simulate("-o", "json")
    assert (done.status, done.err, done.out) == (0, "", simulate("-o", "json").out)
    jobs, summary = done.json()["jobs"], done.json()["summary"]
    assert {job["name"]: [(r["start"], r["end"]) for r in job["runs"]] for job in jobs} == {
        "low": [(0, 1800), (3600, 5400)],
        "urgent": [(1800, 3600)],
        "next": [(5400, 7200)],
        "huge": [],
    }
    cards = [{"id": f"cuda{i}", "share": "1"} for i in range(8)]
    assert jobs[0]["runs"][0]["shards"] == [{"node": "n1", "gpus": cards}]
    assert jobs[0]["runs"][0]["preempted_by"] == "urgent"
    assert [summary[key] for key in ("never_started", "preemptions", "timed_out")] == [1, 1, 1]
    assert summary["wait_seconds"] == {"mean": 600, "median": 0, "p95": 1620, "max": 1800}
    assert summary["bounded_slowdown"]["mean"] == (1.5 + 1 + 2) / 3
    assert summary["gpus"] == {"mean": 7, "peak": 8, "of_hall": 0.875}
    assert summary["watts"] == {"mean": 3500, "peak": 4000, "of_hall": 0.875}
    assert {team: f["gpu_hours"] for team, f in summary["teams"].items()} == {
        ODD: 4,
        "default": 0,
        "ml": 10,
    }


def test_the_table_has_each_team_and_says_why_a_job_never_started(simulate):
    lines = [" ".join(line.split()) for line in simulate().out.splitlines()]
    assert lines[0] == "4 jobs over 2h from 2030-01-01 00:00 UTC, on 8 GPUs and 4.0 kW for shards"
    assert "(all) 4 10m 0s 27m 30m 1.5 1 1" in lines
    assert "ml 10.0 5.0 62% 8 2.5 kW 62% 4.0 kW" in lines
    assert lines[-3] == "1 job never started:"
    assert lines[-1].startswith("huge never_fits")


def test_the_start_sets_the_jobs_against_the_holds(simulate):
    holds = [{"domain": "rack:r1", "until": "2031-05-01T01:00:00Z"}]
    jobs = "name,submit,runs,gpus\na,0,10,1"
    done = simulate("--start", "2031-05-01", "-o", "json", jobs=jobs, holds=holds)
    assert (done.json()["jobs"][0]["runs"][0]["start"], done.err) == (3600, "")
    assert "see --start" in simulate(jobs=jobs, holds=holds).err


@pytest.mark.parametrize(
    ("args", "job", "error"),
    [
        ([], "x,0,1,1,mll", "jobs.csv: line 6: team: "),
        ([], "x,0,1,1,ml,10", "jobs.csv: line 6: priority: "),
        (["--start", "2h"], "", "--start: cannot read '2h'"),
        (["--plot", "day"], "", "use .png, .svg or .pdf"),
        (["--plot", "missing/day.png"], "", "there is no folder missing"),
    ],
)
def test_bad_input_is_status_2(simulate, args, job, error):
    status, out, err = simulate(*args, jobs=JOBS + job)
    assert (status, out) == (2, "")
    assert error in err


def test_a_plot_names_each_team_as_it_is_written(simulate, tmp_path):
    assert simulate("--plot", tmp_path / "day.svg").status == 0
    picture = (tmp_path / "day.svg").read_text(encoding="utf-8")
    for text in ("GPUs in use", "Jobs waiting", "ml", "_$x^$ &lt;b&gt;"):
        assert f">{text}</text>" in picture


def test_a_plot_without_its_library_names_the_extra(simulate, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    status, _, err = simulate("--plot", tmp_path / "day.png")
    assert (status, "pip install 'wattshed[plot]'" in err) == (2, True)


def test_a_job_that_is_shorter_than_a_step_of_the_plot_still_counts():
    assert means([(5, 20, 2), (12, 13, 10)], np.array([0.0, 10, 20, 30])).tolist() == [1, 3, 0]


def test_progress_reaches_a_log_only_now_and_then(capsys):
    progress = Progress(200, clock=iter([0, 1, 20, 21]).__next__)
    for ended in (1, 50, 51):
        progress.show(ended)
    assert capsys.readouterr() == ("", "simulated 50 of 200 jobs (25%) in 20s\n")


def test_the_example_jobs_show_a_preemption_a_time_limit_and_a_job_that_never_fits():
    files = ("--cluster", EXAMPLES / "teams.yaml", "-f", EXAMPLES / "jobs.yaml")
    done = run_command("simulate", *files, "-o", "json")
    summary = done.json()["summary"]
    assert (done.err, summary["never_started"], summary["timed_out"]) == ("", 1, 1)
    assert summary["preemptions"] > 0
