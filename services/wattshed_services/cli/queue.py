"""`wattshed queue`."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Annotated, Any

from typer import Option

from wattshed.messages import Decision, QueueListing, Waiting
from wattshed.messages.teams import DEFAULT_TEAM
from wattshed.units import Size, format_bytes, parse_bytes, parse_seconds
from wattshed_services.cli.decisions import word_some
from wattshed_services.cli.output import Cell, Output, Styled, print_table, say, show
from wattshed_services.cli.remote import Remote, on_bus
from wattshed_services.cli.times import word_span

_HEADERS = ("NAME", "POSITION", "TEAM", "USER", "PRIORITY", "SIZE", "LIMIT", "WAITED", "STARTS")


@on_bus
def queue(
    remote: Remote,
    team: Annotated[str | None, Option(metavar="NAME", help="Only this team's.")] = None,
    output: Output = "table",
) -> None:
    """List the workloads that wait, first in line first, and why each waits."""
    asked = QueueListing(team=team)
    show(output, remote.call(lambda client: client.queue(asked.team)), print_queue)


def print_queue(decisions: Sequence[Decision]) -> None:
    now = datetime.now(UTC)
    rows = [_row(decision, decision.waiting, now) for decision in decisions if decision.waiting]
    if rows:
        print_table((*_HEADERS, "WHY"), rows, right=("POSITION", "PRIORITY", "LIMIT", "WAITED"))
    else:
        say("No workload is waiting.")


def _row(decision: Decision, waiting: Waiting, now: datetime) -> list[Cell]:
    spec = decision.spec or {}
    starts = ["reserved"] * waiting.reserved
    if waiting.expected_start:
        seconds = (waiting.expected_start - now).total_seconds()
        starts.insert(0, f"in {word_span(seconds)}" if seconds >= 1 else "now")
    return [
        decision.workload,
        waiting.position,
        spec.get("team") or DEFAULT_TEAM,
        spec.get("user"),
        spec.get("priority", 0),
        _size(spec, waiting.replicas),
        word_span(parse_seconds(spec["time_limit"])) if spec.get("time_limit") else None,
        word_span((now - waiting.since).total_seconds()),
        Styled(", ".join(starts), "good") if waiting.reserved else ", ".join(starts),
        _why(decision, waiting),
    ]


def _size(spec: dict[str, Any], replicas: int) -> str:
    """As in `2 x 4 x 8 GPUs`: replicas, shards and what each shard asks for."""
    groups = [_size_of_shards(group) for group in spec.get("groups") or [spec]]
    size = " + ".join(groups)
    if replicas == 1:
        return size
    return f"{replicas:,} x ({size})" if len(groups) > 1 else f"{replicas:,} x {size}"


def _size_of_shards(asked: dict[str, Any]) -> str:
    cards = asked.get("gpus") or asked.get("gpu_shares")
    if asked.get("mig"):
        each = f"{cards or 1:g} MIG {asked['mig']}"
    elif cards:
        each = f"{cards:g} GPU" + "s" * (cards != 1)
    elif asked.get("gpu_memory"):
        each = f"{_bytes(asked['gpu_memory'])} of a GPU"
    elif cpus := asked.get("cpus"):
        each = f"{cpus:g} CPU" + "s" * (cpus != 1)
    else:
        each = _bytes(asked.get("memory", 0))
    return each if asked.get("shards", 1) == 1 else f"{asked['shards']:,} x {each}"


def _bytes(size: Size) -> str:
    return format_bytes(parse_bytes(size))


def _why(decision: Decision, waiting: Waiting) -> str:
    if waiting.victims:
        return f"waits for {word_some(waiting.victims)} to stop"
    # The rejections of a workload that has replicas are of the nodes that those passed over.
    reasons = decision.blocked if decision.accepted else decision.rejections
    words = [f"preempted by {decision.preempted_by}"] * bool(decision.preempted_by)
    return "; ".join(words + [f"{why.reason}: {why.message}" for why in reasons[:1]])
