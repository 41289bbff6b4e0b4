"""The cores and memory that this process may use: the host's, within its cgroup and affinity."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path, PurePosixPath

import psutil

from wattshed import limits
from wattshed.errors import InvalidRequest
from wattshed.units import MILLI

_RANGE = re.compile(r"(\d{1,9})(?:\s*-\s*(\d{1,9}))?", re.ASCII)
_NUMA_NODES = "sys/devices/system/node/node[0-9]*"


@dataclass(frozen=True)
class Machine:
    """`millicores` is less than the `cores` under a quota. `numa` has the cores of each node."""

    cores: tuple[int, ...]
    millicores: int
    memory_bytes: int
    numa: dict[int, tuple[int, ...]] = field(default_factory=dict)


def this_machine() -> Machine:
    # The kernel keeps affinity within the cpuset, so that needs no reading of its own.
    pinned = hasattr(os, "sched_getaffinity")
    cores = os.sched_getaffinity(0) if pinned else range(os.cpu_count() or 1)
    return within_limits(tuple(sorted(cores)), psutil.virtual_memory().total, Path("/"))


def within_limits(cores: tuple[int, ...], memory_bytes: int, root: Path) -> Machine:
    """Apply the limits of our cgroup and all above it, in version 1 or 2."""
    millicores = len(cores) * MILLI
    memory_bytes = min(memory_bytes, _beside_gpu_memory(root) or memory_bytes)
    for group in _cgroups(root):
        quota = _numbers(group, "cpu.max") or _numbers(
            group, "cpu.cfs_quota_us", "cpu.cfs_period_us"
        )
        if len(quota) == 2 and quota[1]:
            millicores = min(millicores, quota[0] * MILLI // quota[1])
        memory_bytes = min([memory_bytes, *_numbers(group, "memory.max", "memory.limit_in_bytes")])
    return Machine(cores, millicores, memory_bytes, _numa(root, set(cores)))


def parse_cores(text: str) -> list[int]:
    """The ids in a list such as `0-3,8`."""
    cores: list[int] = []
    for part in text.split(","):
        match = _RANGE.fullmatch(part.strip())
        ids = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
        if not ids or len(cores) + len(ids) > limits.CPUS:
            raise InvalidRequest(f'{part[:40]!r} is no core id; write it like "0" or "0-7"')
        cores += ids
    return cores


def format_cores(cores: Iterable[int]) -> str:
    runs = groupby(enumerate(sorted(cores)), lambda pair: pair[1] - pair[0])
    spans = ([core for _, core in run] for _, run in runs)
    return ",".join(f"{s[0]}-{s[-1]}" if len(s) > 1 else str(s[0]) for s in spans)


def _cgroups(root: Path) -> Iterator[Path]:
    """The folder of each cgroup that we are in, and those of its ancestors."""
    ours = {}
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, listed, path = line.split(":", 2)
        ours[frozenset(filter(None, listed.split(",")))] = PurePosixPath(path)
    for line in _read(root / "proc/self/mountinfo").splitlines():
        mount, _, filesystem = (part.split() for part in line.partition(" - "))
        for controllers, group in ours.items():
            kind = "cgroup" if controllers else "cgroup2"
            if filesystem[0] == kind and controllers <= set(filesystem[-1].split(",")):
                # In a container the mount is already our own group, or one above it.
                top, folder = mount[3], root / mount[4].lstrip("/")
                below = group.relative_to(top) if group.is_relative_to(top) else PurePosixPath()
                yield from (folder / part for part in (below, *below.parents))


def _numa(root: Path, cores: set[int]) -> dict[int, tuple[int, ...]]:
    nodes = {}
    for folder in root.glob(_NUMA_NODES):
        listed = _read(folder / "cpulist").strip()
        if listed and (ours := cores.intersection(parse_cores(listed))):
            nodes[int(folder.name.removeprefix("node"))] = tuple(sorted(ours))
    return dict(sorted(nodes.items()))


def _beside_gpu_memory(root: Path) -> int | None:
    """The processors' own memory, where the kernel's total also counts that of the cards.

    On a GH200 or GB200 the driver adds a card's memory as NUMA nodes without cores: one, or one for
    each MIG slice. On other hosts such a node is memory that programs may use.
    """
    cards = root.glob("proc/driver/nvidia/gpus/*/numa_status")
    if not any(re.search(r"^Node:\s*\d", _read(card), re.MULTILINE) for card in cards):
        return None
    totals = (
        re.search(r"MemTotal:\s*(\d+) kB", _read(folder / "meminfo"))
        for folder in root.glob(_NUMA_NODES)
        if _read(folder / "cpulist").strip()
    )
    return sum(int(total[1]) << 10 for total in totals if total)


def _numbers(folder: Path, *files: str) -> list[int]:
    """The numbers in some files. No limit is written `max` or `-1`, which are left out."""
    return [int(word) for name in files for word in _read(folder / name).split() if word.isdigit()]


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
