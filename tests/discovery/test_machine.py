import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from wattshed import InvalidRequest
from wattshed_services.discovery.machine import (
    format_cores,
    parse_cores,
    this_machine,
    within_limits,
)

GIB = 1 << 30
V2 = "30 23 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw\n"
V1 = (
    "37 36 0:33 /docker/c1 /sys/fs/cgroup/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct\n"
    "40 36 0:36 /docker/c1 /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory\n"
)


def machine(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return within_limits(tuple(range(2, 10)), 64 * GIB, root)


def test_the_tightest_limit_up_a_version_2_tree_applies(tmp_path):
    found = machine(
        tmp_path,
        {
            "proc/self/cgroup": "0::/pods/one\n",
            "proc/self/mountinfo": V2,
            "sys/fs/cgroup/pods/cpu.max": "250000 100000\n",
            "sys/fs/cgroup/pods/memory.max": f"{32 * GIB}\n",
            "sys/fs/cgroup/pods/one/cpu.max": "max 100000\n",
            "sys/fs/cgroup/pods/one/memory.max": f"{8 * GIB}\n",
            "sys/fs/cgroup/other/memory.max": f"{GIB}\n",
        },
    )
    assert (len(found.cores), found.millicores, found.memory_bytes) == (8, 2500, 8 * GIB)


@pytest.mark.parametrize(
    ("quota", "memory", "expected"),
    [(150000, 4 * GIB, (1500, 4 * GIB)), (-1, (1 << 63) - 4096, (8000, 64 * GIB))],
)
def test_a_version_1_container_has_its_own_group_at_the_mount(tmp_path, quota, memory, expected):
    found = machine(
        tmp_path,
        {
            "proc/self/cgroup": "4:memory:/docker/c1\n2:cpu,cpuacct:/docker/c1\n",
            "proc/self/mountinfo": V1,
            "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": f"{quota}\n",
            "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000\n",
            "sys/fs/cgroup/memory/memory.limit_in_bytes": f"{memory}\n",
        },
    )
    assert (found.millicores, found.memory_bytes) == expected


def test_numa_nodes_list_only_the_cores_that_we_may_use(tmp_path):
    lists = {0: "0-3\n", 1: "4-5,9-12\n", 2: "\n", 3: "20-23\n"}
    files = {f"sys/devices/system/node/node{n}/cpulist": text for n, text in lists.items()}
    assert machine(tmp_path, files).numa == {0: (2, 3), 1: (4, 5, 9)}


@pytest.mark.parametrize(("gpu_node", "expected"), [(1, 40 * GIB), (-1, 64 * GIB)])
def test_memory_that_a_card_adds_to_the_kernels_is_not_the_hosts(tmp_path, gpu_node, expected):
    files = {"proc/driver/nvidia/gpus/0009:01:00.0/numa_status": f"Node: {gpu_node}\nStatus: x\n"}
    for node, (cores, gib) in enumerate([("0-71", 40), ("", 16), ("", 8)]):
        folder = f"sys/devices/system/node/node{node}"
        files[f"{folder}/cpulist"] = f"{cores}\n"
        files[f"{folder}/meminfo"] = f"Node {node} MemTotal:    {gib << 20} kB\n"
    assert machine(tmp_path, files).memory_bytes == expected


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="affinity is Linux's")
def test_this_machine_keeps_to_its_affinity():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(allowed)})
    try:
        found = this_machine()
    finally:
        os.sched_setaffinity(0, allowed)
    assert found.cores == (max(allowed),)
    assert 0 < found.millicores <= 1000


@given(st.sets(st.integers(0, 40), min_size=1))
def test_a_list_of_cores_reads_back(cores):
    assert parse_cores(format_cores(cores)) == sorted(cores)


@pytest.mark.parametrize("text", ["", "a", "3-1", "-1", "1.5", "0-999999999"])
def test_a_bad_list_of_cores_is_refused(text):
    with pytest.raises(InvalidRequest, match="is no core id"):
        parse_cores(text)
