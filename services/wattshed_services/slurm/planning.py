"""From both sides as they were read, the reservations and the comments that are wanted."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from wattshed_services.slurm import comments, demand, opening, reservations
from wattshed_services.slurm.booking import Books
from wattshed_services.slurm.hall import Hall, window
from wattshed_services.slurm.records import Job, Node, Reservation

_JOBS_PLANNED_FOR = 1_000


@dataclass(frozen=True)
class Snapshot:
    """The jobs were read after the reservations, so no job is missing from a closed node."""

    time: float
    reservations: Sequence[Reservation]
    nodes: Sequence[Node]
    jobs: Sequence[Job]


@dataclass(frozen=True)
class Plan:
    """The nodes that are `open` under the caps may still be held."""

    open: set[str]
    was_open: set[str]
    reservations: list[Reservation]
    comments: dict[str, list[Job]]

    def keeping_closed(self, nodes: set[str]) -> list[Reservation]:
        caps, *others = self.reservations
        return [replace(caps, nodes=caps.nodes | nodes), *others]


def plan(slurm: Snapshot, hall: Hall, books: Books) -> Plan:
    now, every = slurm.time, {node.name for node in slurm.nodes}
    holds = [(hold, reservations.for_hold(hold, nodes)) for hold, nodes in hall.holds()]
    sites = [one for one in slurm.reservations if not reservations.kind_of(one)]
    needs = demand.needs(slurm.jobs, slurm.nodes, [*sites, *(one for _, one in holds)], now)
    copies = (need for job, need in needs for _ in range(min(job.copies, len(every))))
    first = list(itertools.islice(copies, _JOBS_PLANNED_FOR))
    free = demand.Free.of(slurm.nodes, slurm.jobs)
    was_open = every - reservations.closed_by_caps(slurm.reservations, now)

    loads, headroom = hall.loads(slurm.nodes, slurm.jobs, books, now, now)
    chosen = opening.choose(loads, headroom, was_open, first, free)
    # A node that Wattshed does not list is under caps that are not known.
    wanted = [Reservation(reservations.CAPS, frozenset(every - chosen.open), 0, math.inf)]
    ahead = []
    for change in hall.changes_ahead(now):
        loads, headroom = hall.loads(slurm.nodes, slurm.jobs, books, now, window(change)[0])
        then = opening.choose(loads, headroom, chosen.open, first, free)
        ahead.append((change, reservations.for_hold(change, then.closed, "cap")))
    wanted += [one for _, one in (*holds, *ahead)]

    closures = [
        (0.0, {node: comments.of_cap(hall, cap) for node, cap in chosen.closed.items()}),
        *((r.start, dict.fromkeys(r.nodes, comments.of_hold(h, now))) for h, r in (*ahead, *holds)),
    ]
    told = comments.changes(slurm.jobs, needs, free, closures, now)
    return Plan(chosen.open, was_open, wanted, told)
