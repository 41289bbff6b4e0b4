"""What the pending jobs need of nodes. It only has to be right enough to open the right ones."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass

from wattshed_services.slurm import hostlists
from wattshed_services.slurm.records import Job, Node, Reservation

_MOST_NEEDS = 200


@dataclass(frozen=True, eq=False)
class Need:
    """So many `nodes` of the `candidates`, among them the `required`, each with these free.

    The `blocked` would do too, but for a reservation that the job would run into.
    """

    candidates: tuple[str, ...]
    blocked: tuple[str, ...]
    required: frozenset[str]
    nodes: int
    gpus: int
    cpus: int


@dataclass
class Free:
    """What no job has of each node."""

    gpus: Counter[str]
    cpus: Counter[str]

    @classmethod
    def of(cls, nodes: Iterable[Node], jobs: Iterable[Job]) -> "Free":
        free = cls(Counter(), Counter())
        for node in nodes:
            free.gpus[node.name], free.cpus[node.name] = len(node.gpu_types), node.cpus
        for job in (job for job in jobs if job.is_running):
            for name in job.hosts:
                free.gpus[name] -= len(job.cards[name]) if job.cards else free.gpus[name]
                free.cpus[name] -= job.total_cpus // len(job.hosts)
        return free

    def copy(self) -> "Free":
        return Free(self.gpus.copy(), self.cpus.copy())

    def has(self, need: Need, node: str) -> bool:
        return self.gpus[node] >= need.gpus and self.cpus[node] >= need.cpus

    def take(self, need: Need, nodes: Iterable[str]) -> None:
        for node in nodes:
            self.gpus[node] -= need.gpus
            self.cpus[node] -= need.cpus


def needs(
    jobs: Iterable[Job], nodes: Sequence[Node], reserved: Sequence[Reservation], now: float
) -> list[tuple[Job, Need]]:
    """In Slurm's order, for the first kinds of job. `reserved` are holds, and the site's own."""
    known: dict[object, Need] = {}
    found = []
    waiting = (job for job in jobs if job.waits_for_nodes(now))
    for job in sorted(waiting, key=lambda job: (-job.rank, job.job_id)):
        in_the_way = tuple(
            one
            for one in reserved
            if one.start < now + job.seconds and one.end > now and one.name != job.resv_name
        )
        where = job.partition, job.features, job.required_nodes, job.excluded_nodes, job.resv_name
        key = *where, job.gpus_asked, job.least_nodes, job.total_cpus, in_the_way
        if key not in known:
            if len(known) == _MOST_NEEDS:
                continue
            own = [one.nodes for one in reserved if one.name == job.resv_name]
            within = [node for node in nodes if not own or node.name in own[0]]
            known[key] = _need(job, within, {name for one in in_the_way for name in one.nodes})
        found.append((job, known[key]))
    return found


def has_features(expression: str, features: Set[str]) -> bool:
    """Left to right, as Slurm reads it. In `[a*2&b*1]` a node needs only one of them."""
    if "*" in expression:
        expression = re.sub(r"\*\d+", "", expression).replace("&", "|")
    return _holds(iter(re.findall(r"[&|,()\[\]]|[^&|,()\[\]]+", expression)), features)


def _holds(tokens: Iterator[str], features: Set[str]) -> bool:
    holds, is_either = True, False
    for token in tokens:
        if token in (")", "]"):
            break
        if token in ("&", "|", ","):
            is_either = token == "|"
            continue
        term = _holds(tokens, features) if token in ("(", "[") else token in features
        holds = holds or term if is_either else holds and term
    return holds


def _need(job: Job, nodes: Sequence[Node], reserved: Set[str]) -> Need:
    kind, each, total = job.gpus_asked
    partitions, excluded = job.partition.split(","), set(hostlists.expand(job.excluded_nodes))
    cards = {
        node.name: sum(kind in ("", one) for one in node.gpu_types)
        for node in nodes
        if node.takes_jobs
        and node.name not in excluded
        and any(partition in partitions for partition in node.partitions)
        and (not job.features or has_features(job.features, node.feature_set))
    }
    required = frozenset(hostlists.expand(job.required_nodes))
    most = each or max(cards.values(), default=0) or 1
    count = max(job.least_nodes, len(required), math.ceil(total / most))
    gpus = each or total // count
    suitable = [name for name, has in cards.items() if has >= gpus]
    if len(required) == count:
        suitable = [name for name in suitable if name in required]
    candidates = tuple(name for name in suitable if name not in reserved)
    blocked = tuple(name for name in suitable if name in reserved)
    return Need(candidates, blocked, required, count, gpus, job.total_cpus // count)
