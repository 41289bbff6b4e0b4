"""Slurm's nodes, jobs and reservations, read from what its commands print.

Releases differ: from 23.02 a number may be `{"set", "infinite", "number"}`, and a state or a list
of features may be a list. A field that the caps depend on has no default, so that an unknown shape
is refused, and never read as an empty cluster.
"""

import math
import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import msgspec

from wattshed_services.slurm import hostlists

T = TypeVar("T")

_NO_VALUE = 0xFFFF_FFFE
_HOLDING = {"RUNNING", "SUSPENDED", "CONFIGURING", "RESIZING", "SIGNALING", "STOPPED"}
_NOT_HOLDING = {
    *("PENDING", "COMPLETED", "CANCELLED", "FAILED", "TIMEOUT", "NODE_FAIL", "PREEMPTED"),
    *("BOOT_FAIL", "DEADLINE", "OUT_OF_MEMORY", "REQUEUED", "REQUEUE_FED", "REQUEUE_HOLD"),
    *("SPECIAL_EXIT", "RESV_DEL_HOLD", "REVOKED", "STAGE_OUT"),
}
_SILENT = {"DOWN", "FUTURE", "NOT_RESPONDING"}
_UNUSABLE = {*_SILENT, "DRAIN", "FAIL", "ERROR", "INVALID_REG"}
_WAITS_FOR_NODES = re.compile(r"|None|Resources|Priority|ReqNodeNotAvail.*|NodeDown|Reservation")
_GPUS = re.compile(
    r"""(?:^|,) (?:gres[:/])? gpu
    (?: : (?!\d+(?:[,(]|$)) (?P<type>\(null\)|[^:=,(]+) )?  # a number alone is the count
    (?: [:=] (?P<count>\d+) )? (?P<note>\([^)]*\))? (?=,|$)""",
    re.VERBOSE,
)


class SlurmError(Exception):
    """Slurm gave no answer, refused a change, or printed what is not understood."""


class _Number(msgspec.Struct):
    set: bool
    infinite: bool
    number: float


Number = float | _Number | None
Words = str | list[str]


def _value(number: Number, unset: float = 0) -> float:
    if isinstance(number, _Number):
        return math.inf if number.infinite else number.number if number.set else unset
    return unset if number is None or number == _NO_VALUE else number


def _words(words: Words) -> list[str]:
    return [word for word in (words.split(",") if isinstance(words, str) else words) if word]


def _gpus(gres: str) -> list[tuple[str, int]]:
    """Each type, or "" for any, with its count: from `gpu:a100:4(S:0-1)` or `gres/gpu=2`."""
    return [(one["type"] or "", int(one["count"] or 1)) for one in _GPUS.finditer(gres)]


class Node(msgspec.Struct, dict=True):
    name: str
    state: Words
    gres: str
    cpus: int
    real_memory: int
    partitions: list[str] = []
    features: Words = ""
    state_flags: list[str] = []

    @cached_property
    def gpu_types(self) -> list[str]:
        """By Slurm's index of each card."""
        return [kind for kind, count in _gpus(self.gres) for _ in range(count)]

    @property
    def is_up(self) -> bool:
        return not self._states & _SILENT

    @property
    def takes_jobs(self) -> bool:
        return not self._states & _UNUSABLE

    @cached_property
    def feature_set(self) -> set[str]:
        return set(_words(self.features))

    @cached_property
    def _states(self) -> set[str]:
        return {word.upper() for word in (*_words(self.state), *self.state_flags)}


class Job(msgspec.Struct, dict=True):
    job_id: int
    job_state: Words
    nodes: str
    gres_detail: list[str]
    cpus: Number
    node_count: Number
    partition: str
    priority: Number
    account: str = ""
    user_name: str = ""
    qos: str = ""
    admin_comment: str = ""
    state_reason: str = ""
    array_job_id: Number = None
    array_task_id: Number = None
    array_task_string: str = ""
    restart_cnt: int = 0
    requeue: bool = False
    features: str = ""
    required_nodes: str = ""
    excluded_nodes: str = ""
    resv_name: str = ""
    tasks: Number = None
    time_limit: Number = None
    eligible_time: Number = None
    end_time: Number = None
    tres_per_job: str = ""
    tres_per_node: str = ""
    tres_per_socket: str = ""
    tres_per_task: str = ""

    def __post_init__(self) -> None:
        if not self._states & {"COMPLETING", *_HOLDING, *_NOT_HOLDING}:
            raise ValueError(f"job {self.job_id} is in the unknown state {self.job_state}")

    @property
    def id(self) -> str:
        """As squeue shows it. The bare number of an array would mean all its tasks."""
        array, task = int(_value(self.array_job_id)), _value(self.array_task_id, -1)
        if array and task >= 0:
            return f"{array}_{int(task)}"
        tasks = self.array_task_string.partition("%")[0]
        return f"{array}_[{tasks}]" if array and tasks else str(self.job_id)

    @property
    def is_completing(self) -> bool:
        """Its processes may still run, but Slurm no longer says on which cards."""
        return "COMPLETING" in self._states

    @property
    def is_running(self) -> bool:
        return bool(self._states & _HOLDING) and not self.is_completing

    @property
    def is_pending(self) -> bool:
        return "PENDING" in self._states and not self.is_completing

    def waits_for_nodes(self, now: float) -> bool:
        """And not for a dependency, a begin time, a licence, a limit or its user."""
        is_due = self.rank > 0 and _value(self.eligible_time) <= now
        return self.is_pending and is_due and bool(_WAITS_FOR_NODES.fullmatch(self.state_reason))

    @property
    def rank(self) -> float:
        return _value(self.priority, _NO_VALUE)

    @property
    def seconds(self) -> float:
        return 60 * _value(self.time_limit, math.inf)

    @property
    def ends(self) -> float:
        return _value(self.end_time) or math.inf

    @property
    def copies(self) -> int:
        """The pending tasks of an array are one record."""
        tasks, _, at_once = self.array_task_string.partition("%")
        ranges = re.findall(r"(\d+)(?:-(\d+)(?::(\d+))?)?", tasks)
        count = sum((int(b or a) - int(a)) // int(step or 1) + 1 for a, b, step in ranges)
        return min(count, int(at_once) if at_once.isdigit() else count) or 1

    @cached_property
    def hosts(self) -> list[str]:
        return hostlists.expand(self.nodes)

    @property
    def least_nodes(self) -> int:
        return max(int(_value(self.node_count)), 1)

    @property
    def total_cpus(self) -> int:
        return max(int(_value(self.cpus)), 1)

    @cached_property
    def cards(self) -> dict[str, list[int]] | None:
        """By node: the indexes of its cards. None if it has GPUs that cannot be told so."""
        details = self.gres_detail or [""] * len(self.hosts)
        if len(details) != len(self.hosts) or (self.gpus_asked[2] and not self.gres_detail):
            return None
        cards: dict[str, list[int]] = {}
        for node, detail in zip(self.hosts, details, strict=True):
            notes = [one["note"] or "" for one in _GPUS.finditer(detail) if one["count"] != "0"]
            indexes = [re.fullmatch(r"\(IDX:(\d+(?:[-,]\d+)*)\)", note) for note in notes]
            if None in indexes or re.search(r"(^|,)(shard|mps)\b", detail):
                return None
            cards[node] = [n for found in indexes if found for n in hostlists.numbers(found[1])]
        return cards

    @cached_property
    def gpus_asked(self) -> tuple[str, int, int]:
        """Their type or "", how many on each node if it says, and how many in all."""
        per_node = _gpus(self.tres_per_node) or _gpus(self.tres_per_socket)
        each, tasks = sum(count for _, count in per_node), max(int(_value(self.tasks)), 1)
        in_all = _gpus(self.tres_per_job) or [(k, n * tasks) for k, n in _gpus(self.tres_per_task)]
        kinds = Counter(kind for kind, _ in (*per_node, *in_all))
        total = max(each * self.least_nodes, sum(count for _, count in in_all))
        return next(iter(kinds)) if len(kinds) == 1 else "", each, total

    @cached_property
    def _states(self) -> set[str]:
        return set(_words(self.job_state))


@dataclass(frozen=True)
class Reservation:
    """Times are seconds since the epoch."""

    name: str
    nodes: frozenset[str]
    start: float
    end: float


class _Answer(msgspec.Struct, kw_only=True):
    errors: list[dict[str, Any]] = []


class _Nodes(_Answer):
    nodes: list[Node]


class _Jobs(_Answer):
    jobs: list[Job]


def read_nodes(printed: bytes) -> list[Node]:
    return _decode(printed, _Nodes, "nodes").nodes


def read_jobs(printed: bytes) -> list[Job]:
    return _decode(printed, _Jobs, "jobs").jobs


def read_reservations(printed: bytes) -> list[Reservation]:
    """From `scontrol --oneliner`, whose JSON came only in 23.02. Free text follows these fields."""
    found = []
    for line in printed.decode(errors="replace").splitlines():
        if not line.startswith("ReservationName="):
            continue
        pattern = r"ReservationName=(.*?) StartTime=(\d+) EndTime=(\d+) .*?\bNodes=(\S*)"
        if not (fields := re.match(pattern, line)):
            raise SlurmError(f"cannot read the reservation {line[:200]!r}")
        nodes = hostlists.expand(fields[4].removeprefix("(null)"))
        found.append(Reservation(fields[1], frozenset(nodes), int(fields[2]), int(fields[3])))
    if not found and b"No reservations" not in printed:
        raise SlurmError(f"cannot read the list of reservations: {printed[:200]!r}")
    return found


def _decode(printed: bytes, kind: type[T], what: str) -> T:
    # A job's name is any bytes at all, and one job must not hide the rest.
    text = printed.decode(errors="replace")
    try:
        # With slurmctld down, 22.05 exits with 0 and prints an empty list beside the error.
        for error in msgspec.json.decode(text, type=_Answer).errors:
            cause = error.get("description") or error.get("error")
            raise SlurmError(f"Slurm could not list its {what}: {cause}; is slurmctld running?")
        return msgspec.json.decode(text, type=kind)
    except msgspec.DecodeError as error:
        raise SlurmError(
            f"Slurm's list of {what} has a shape that Wattshed does not know ({error}); "
            "nothing is changed until it does. Use Slurm 22.05 or newer, and the newest Wattshed"
        ) from None
