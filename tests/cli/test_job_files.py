import json
from datetime import UTC, datetime

import pytest

from tests.support.examples import EXAMPLES
from wattshed import InvalidRequest, ShardGroup, Workload
from wattshed_services.cli.jobs.job_file import DEFAULT_START, JobFile
from wattshed_services.files.cluster import CardSet, Cluster, NodeEntry
from wattshed_services.files.loading import load

HALL = load(EXAMPLES / "teams.yaml", Cluster)
CARDS_ONLY = Cluster((NodeEntry("n1", gpus=CardSet(8, model="NVIDIA A100-SXM4")),))
TWO = [
    (Workload("a", gpus=0.5, preemptible=True), 0, 5400),
    (Workload("b 2", gpus=8, gpu_models=("A100", "H100")), 60, 100),
]
FIELDS = "JobID|JobName|User|Account|Submit|Start|End|Elapsed|Timelimit|ReqTRES|AllocTRES"


@pytest.fixture
def read(tmp_path):
    def read(text, name="jobs.txt", cluster=HALL, start=None):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return JobFile(tmp_path / name, cluster, start)

    return read


def jobs(file):
    return [(entry.workload, file.seconds_to(entry), entry.runs) for entry in file.listed.entries]


def sacct(*rows, end=""):
    return "".join(f"{row}{end}\n" for row in (FIELDS, *rows))


def row(job_id, minute=0, elapsed="01:00:00", limit="02:00:00", tres="gres/gpu=1,node=1", **given):
    time = f"2024-03-01T10:{minute:02}:00"
    cells = {"name": "x", "user": "u1", "account": "training", "submit": time, "start": time}
    cells |= {"end": "2024-03-02T00:00:00", "elapsed": elapsed, "limit": limit}
    return "|".join([job_id, *(cells | {"asked": tres, "given": tres} | given).values()])


AS_YAML = """\
- {Name: a, Submit: 0, runs: 1h30m, gpus: 0.5, preemptible: yes}
- {name: b 2, submit: 1m, runs: 100, gpus: 8, gpu_models: [A100, H100]}
"""
AS_JSON = json.dumps(
    [
        {"name": "a", "submit": 0, "runs": 5400, "gpus": 0.5, "preemptible": True},
        {"name": "b 2", "submit": 60, "runs": 100, "gpus": 8, "gpu_models": ["A100", "H100"]},
    ]
)
AS_CSV = """\
name,submit,runs,gpus,preemptible,gpu_models
a,0,1h30m,0.5,true,
b 2,60,100,8,,"A100, H100"
"""
FROM_A_SPREADSHEET = """\
Jobs, March;;;;;;
;;;;;;
Job name;Submit (min);Run time;GPUs;Preemptible;GPU models;
a;0;1:30:00;0,5;1;;
;;;;;;
b 2;1;00:01:40;8;FALSE;A100, H100;
"""


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("jobs.yaml", AS_YAML),
        ("jobs", AS_YAML),
        ("jobs.json", AS_JSON),
        ("jobs.txt", AS_JSON),
        ("jobs.csv", AS_CSV),
        ("jobs", AS_CSV),
        ("jobs.csv", FROM_A_SPREADSHEET.replace("\n", "\r\n").encode("utf-8-sig")),
        ("jobs.txt", FROM_A_SPREADSHEET.replace(";", "\t").encode("utf-16")),
    ],
)
def test_every_way_to_write_the_same_jobs_reads_the_same(read, name, content):
    file = read(content, name)
    assert (jobs(file), file.start, file.listed.notes) == (TWO, DEFAULT_START, [])


def test_a_column_that_is_no_key_is_ignored_with_a_note(read):
    file = read("name,submit,runs,gpus,selector,remarks\na,0,1,1,rack=r1; pool=x,fine")
    assert jobs(file) == [(Workload("a", gpus=1, selector={"rack": "r1", "pool": "x"}), 0, 1)]
    assert file.listed.notes == ["the column 'remarks' is no key of a job, and is ignored"]


def test_a_row_of_totals_is_no_job(read):
    file = read(AS_CSV + "Total,60,5500,8.5,,")
    assert (jobs(file), "line 4" in file.listed.notes[0]) == (TWO, True)


def test_sacct_may_have_been_through_a_spreadsheet(read):
    plain = sacct(row("1"), row("2", 5))
    for delimiter in "|,":
        quoted = "\n".join(
            '"' + line.replace("|", f'"{delimiter}"') + '"' for line in plain.split()
        )
        assert jobs(read(quoted)) == jobs(read(plain))


HEAD = "name,submit,runs,gpus\n"


@pytest.mark.parametrize(
    ("name", "content", "error"),
    [
        (
            "j.yaml",
            AS_YAML + "- name: c\n  submit: 0\n  runs: long\n  gpus: 1",
            "line 5: 'c': runs",
        ),
        ("j.yaml", AS_YAML + "---\nname: c\nsubmitt: 0", "line 5: .*did you mean submit"),
        ("j.yaml", AS_YAML + "- {name: c, submit: 0, gpus: 1}", "line 3: 'c': runs is missing"),
        ("j.yaml", AS_YAML + "- {name: a, submit: 0, runs: 1, gpus: 1}", "line 3: .*rename one"),
        (
            "j.json",
            json.dumps([{"name": "a", "submit": -1, "runs": 1, "gpus": 1}], indent=1),
            "line 4: .*negative",
        ),
        ("j.json", "[]", "has no job"),
        ("j.csv", HEAD + "\na,0,1:30,1", "line 3: runs: .*write 1h30m or 1m30s"),
        ("j.csv", HEAD + "a,0,1,0,5", "line 2: has more cells"),
        ("j.csv", HEAD + "a,0,1,", "line 2: asks for nothing"),
        ("j.csv", HEAD + "a,01/02/2024 10:00,1,1", "line 2: submit: .*write a time like"),
        ("j.csv", HEAD + "a,2024-01-02 10:00,1,1\nb,5,1,1", "line 3: submit: .*in one way"),
        ("j.csv", "name;submit;runs;gpus\na;1.500;1;1", "line 2: submit: .*write 1500"),
        ("j.csv", "name,submit,runs,gpu\na,0,1,1", "line 1: .*did you mean gpus"),
        ("j.csv", "title\nname,runs,gpus\na,1,1", "line 2: no column is submit"),
        ("j.csv", "a,0,1,1", "line 1: there is no header"),
        ("j.txt", row("1"), "line 1: there is no header.*sacct -a"),
        ("j.txt", "JobID  JobName\n------ -------\n1      x", "without -P"),
        ("j.txt", "JobID|Submit|Elapsed\n1|2024-03-01T10:00:00|01:00", "no field is AllocTRES"),
        ("j.txt", sacct(row("1"), row("2", submit="Ystday 10:00")), "line 3: Submit: .*SLURM_TIME"),
        ("j.txt", sacct(row("1", tres="gres/gpu=x")), "line 2: gres/gpu: .*whole number"),
        ("j.txt", sacct(row("1"), "2|x|u1"), "line 3: has 3 fields"),
        ("j.txt", sacct(row("1", start="None")), "no job to simulate; 1 never ran"),
    ],
)
def test_a_mistake_is_told_with_its_line_and_its_fix(read, name, content, error):
    with pytest.raises(InvalidRequest, match=f"{name}: .*{error}"):
        read(content, name)


@pytest.mark.parametrize("end", ["", "|"])
def test_sacct_gives_a_job_for_each_allocation_that_ran(read, end):
    big = "billing=64,cpu=64,gres/gpu:h100=16,gres/gpu=16,gres/gpumem=9G,mem=1T,node=2"
    file = read(
        sacct(
            row("7", 1, "1-02:00:03", "2-00:00:00", big, name='a "b|c'),
            row("7.batch", 1),
            row("7.0", 1),
            row("8_1", 2, "05:30", "UNLIMITED", account="physics"),
            row("8_[2-9:2,11%2]", 2, "00:00:00", start="Unknown", given=""),
            row("9", 3, "00:00:00", "Partition_Limit", start="None", given=""),
            row("10", 4, "00:10:00"),
            row("10", 20, "00:20:00", end="Unknown"),
            FIELDS,
            row("10", 20, "00:30:00"),
            end=end,
        )
    )
    mine = {"team": "training", "user": "u1"}
    gang = {"shards": 2, "gpus": 8, "cpus": 32, "memory": f"{512 << 30}B", "gpu_models": ("H100",)}
    assert jobs(file) == [
        (Workload("7", time_limit=172_800, **gang, **mine), 0, 93_603),
        (Workload("8_1", gpus=1, user="u1"), 60, 330),
        (Workload("10", gpus=1, time_limit=7200, **mine), 180, 600),
        (Workload("10#2", gpus=1, time_limit=7200, **mine), 1140, 1800),
    ]
    assert file.start == datetime(2024, 3, 1, 10, 1, tzinfo=UTC)
    assert file.listed.skipped == {"never ran": 6, "listed twice": 1}
    assert "no team in the cluster file: physics" in file.listed.notes[-1]


def test_sacct_may_have_raw_fields_and_a_dependency_delays_the_submit(read):
    file = read(
        "JobIDRaw|Submit|Eligible|ElapsedRaw|TimelimitRaw|NNodes|ReqTRES\n"
        "1|1709287200|Unknown|90|30|2|gres/gpu=4\n"
        "2|1709287200|1709287290|5|Partition_Limit|1|gres/gpu:1g.10gb=1\n"
    )
    assert jobs(file) == [
        (Workload("1", shards=2, gpus=2, time_limit=1800), 0, 90),
        (Workload("2", gpus=1, mig="1g.10gb"), 90, 5),
    ]


def test_sacct_asks_only_for_what_the_hall_describes(read):
    file = read(
        sacct(
            row("1", tres="cpu=8,gres/gpu=3,mem=8G,node=2"),
            row("2", tres="cpu=8,mem=8G,node=1"),
            row("3", tres="gres/gpu:a100=1"),
            row("4", tres="gres/gpu:v100=1"),
            row("5", given="gres/gpu:a100=1,gres/gpu=1"),
        ),
        cluster=CARDS_ONLY,
    )
    uneven, *others = (workload for workload, _, _ in jobs(file))
    assert uneven.groups == (ShardGroup("2-gpus", gpus=2), ShardGroup("1-gpus", gpus=1))
    assert [(w.gpu_models, w.team) for w in others] == [
        (("NVIDIA A100-SXM4",), None),
        *[((), None)] * 2,
    ]
    assert file.listed.skipped == {"used nothing that the cluster file describes": 1}
    assert file.listed.notes[0].endswith("lacks: v100")


@pytest.mark.parametrize(
    ("start", "submits"),
    [
        ("2024-03-01T09:59Z", [60, 660]),
        ("2024-03-01T10:05Z", [300]),
        ("2031-01-01T00:00Z", [0, 600]),
    ],
)
def test_a_start_may_lie_before_within_or_after_a_log(read, start, submits):
    file = read(sacct(row("1"), row("2", 10)), start=datetime.fromisoformat(start))
    assert [submit for _, submit, _ in jobs(file)] == submits
    assert file.start == datetime.fromisoformat(start)
