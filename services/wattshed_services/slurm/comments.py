"""Why a job waits, as its `AdminComment`, since its reason cannot be set."""

from collections.abc import Iterable, Mapping, Sequence

from wattshed.messages import HoldStatus
from wattshed.units import format_watts
from wattshed_services.slurm.demand import Free, Need
from wattshed_services.slurm.hall import Hall
from wattshed_services.slurm.records import Job

MARK = "Wattshed: "

_REASONS_NAMED = 3
_CHARACTERS = 400


def of_hold(hold: HoldStatus, now: float) -> str:
    is_ahead = hold.start is not None and hold.start.timestamp() > now
    what = "has a timed cap" if hold.is_cap else "is out" if hold.feed_out else "is held"
    when = f" from {hold.start:%Y-%m-%d %H:%M %Z}" if is_ahead else ""
    return f"{hold.domain} {what}{when}" + f": {hold.reason}" * bool(hold.reason)


def of_cap(hall: Hall, cap: str) -> str:
    limit = hall.domains[cap].limit_watts
    return f"nodes are closed to keep {cap} within {format_watts(limit or 0)}"


def changes(
    jobs: Iterable[Job],
    needs: Sequence[tuple[Job, Need]],
    free: Free,
    closures: Sequence[tuple[float, Mapping[str, str]]],
    now: float,
) -> dict[str, list[Job]]:
    """By text: the jobs that are to have it. A comment of the site's own is left alone.

    Each of the `closures` is a start, and by node why it is closed from then. The last counts.
    """
    known: dict[tuple[Need, float], str] = {}
    wanted = {}
    for job, need in needs:
        if (need, job.seconds) not in known:
            met = [whys for start, whys in closures if start < now + job.seconds]
            known[need, job.seconds] = _why(need, free, {n: w for m in met for n, w in m.items()})
        wanted[job.job_id] = known[need, job.seconds]
    due: dict[str, list[Job]] = {}
    for job in (job for job in jobs if job.is_pending or job.is_running):
        text, has = wanted.get(job.job_id, ""), job.admin_comment
        if text != has and (not has or has.startswith(MARK)):
            due.setdefault(text, []).append(job)
    return due


def _why(need: Need, free: Free, closed: Mapping[str, str]) -> str:
    """Nothing, where it would have to wait with every node open as well."""
    idle = [node for node in (*need.candidates, *need.blocked) if free.has(need, node)]
    reasons = sorted({closed[node] for node in idle if node in closed})
    if not reasons or not sum(node not in closed for node in idle) < need.nodes <= len(idle):
        return ""
    text = " ".join((MARK + "; ".join(reasons[:_REASONS_NAMED])).split())
    return text[:_CHARACTERS].rstrip(" \"'")
