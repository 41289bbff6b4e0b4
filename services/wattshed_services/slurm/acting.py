"""Carries out a plan, in an order that is safe to stop at any point."""

import itertools
from collections.abc import Awaitable, Mapping

from wattshed_services.runtime.logs import get_logger
from wattshed_services.slurm.booking import Books, Cards
from wattshed_services.slurm.commands import Slurm
from wattshed_services.slurm.hall import Hall
from wattshed_services.slurm.planning import Plan, Snapshot
from wattshed_services.slurm.records import Job, SlurmError
from wattshed_services.slurm.reservations import Reserver

log = get_logger(__name__)

_COMMENTS_IN_A_POLL = 4
_JOBS_IN_A_COMMENT = 100


async def carry_out(
    plan: Plan, seen: Snapshot, hall: Hall, cards: Cards, books: Books, slurm: Slurm
) -> bool:
    """Says whether the next poll has more to do.

    A job may start on a node up to the moment that it is closed. So a poll that closes one opens
    none, and the next reads the jobs again first.
    """
    reserver = Reserver(seen.reservations, plan.reservations, seen.time)
    if reserver.has_to_close:
        await reserver.close(slurm)
        return True

    controlled = set(filter(hall.is_controlled, plan.open))
    before = {node: books.idle_cards(node) for node in controlled - plan.was_open}
    gave_up = await books.keep_idle((hall.nodes[node] for node in sorted(controlled)), cards)
    # A node opens only once the others' limits have come down to leave it its floors.
    just_booked = {node for node, idle in before.items() if idle != books.idle_cards(node)}
    unready = just_booked | set(filter(hall.is_over, before))
    await Reserver(seen.reservations, plan.keeping_closed(unready), seen.time).open(slurm)

    for job in books.shed(seen.jobs):
        if gave_up:  # the idle cards' watts may have been all that was short
            await books.reconsider(job, cards, seen.time)
        else:
            log.info("requeueing a job for a timed cap", job=job.id)
            await _unless_it_has_ended(slurm.requeue(job))
    await _comment(plan.comments, slurm)
    return gave_up or bool(just_booked)


async def _comment(due: Mapping[str, list[Job]], slurm: Slurm) -> None:
    batches = (
        (jobs[first : first + _JOBS_IN_A_COMMENT], text)
        for text, jobs in due.items()
        for first in range(0, len(jobs), _JOBS_IN_A_COMMENT)
    )
    for jobs, text in itertools.islice(batches, _COMMENTS_IN_A_POLL):
        await _unless_it_has_ended(slurm.comment(jobs, text))


async def _unless_it_has_ended(change: Awaitable[None]) -> None:
    try:
        await change
    except SlurmError as error:
        log.warning("cannot change a job, which may have ended", cause=str(error))
