"""Commands for the rest of a workload's life, and for looking at it."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from wattshed.errors import InvalidRequest, WattshedError
from wattshed.messages import Decision, Released, Scale
from wattshed_services.cli.decisions import (
    exit_if_refused,
    print_explanation,
    print_placement,
    print_workloads,
)
from wattshed_services.cli.output import Output, Styled, say, show
from wattshed_services.cli.remote import Remote, changes_on_bus, on_bus

if TYPE_CHECKING:
    from wattshed import Client

_RECALL_SECONDS = 2

Name = Annotated[str, Argument(metavar="NAME", help="The workload.")]
ReplicaId = Annotated[str | None, Option(metavar="ID", help="Only this replica.")]


@changes_on_bus
def scale(
    remote: Remote,
    name: Name,
    replicas: Annotated[int, Argument(metavar="N", help="How many replicas it should have.")],
    stop: Annotated[
        list[str] | None, Option(metavar="ID", help="A replica to stop before the newest.")
    ] = None,
    output: Output = "table",
) -> None:
    """Change the number of replicas."""
    wanted = Scale(name, replicas=replicas, stop=tuple(stop or ()))
    _report(remote.call(lambda client: client.scale(name, wanted.replicas, wanted.stop)), output)


@changes_on_bus
def ready(remote: Remote, name: Name, replica: ReplicaId = None, output: Output = "table") -> None:
    """Report placed replicas as serving."""
    _report(remote.call(lambda client: client.ready(name, replica)), output)


@changes_on_bus
def stopped(
    remote: Remote,
    name: Name,
    replica: ReplicaId = None,
    force: Annotated[bool, Option("--force", help="Also those not asked to stop.")] = False,
    output: Output = "table",
) -> None:
    """Report stopping replicas as gone, which frees their cards."""
    _report(remote.call(lambda client: client.stopped(name, replica, force=force)), output)


@changes_on_bus
def replace(
    remote: Remote, name: Name, replica: ReplicaId = None, output: Output = "table"
) -> None:
    """Move one replica, by default the oldest: make before break."""
    _report(remote.call(lambda client: client.replace(name, replica)), output)


@on_bus
def renew(remote: Remote, name: Name, output: Output = "table") -> None:
    """Renew a workload's lease."""
    _report(remote.call(lambda client: client.renew(name)), output)


@changes_on_bus
def release(remote: Remote, name: Name, output: Output = "table") -> None:
    """Free a workload's cards and watts at once, or take it out of the line. Stop it first."""
    show(output, remote.call(lambda client: client.release(name)), _print_released)


@on_bus
def workloads(
    remote: Remote,
    owner: Annotated[str | None, Option(metavar="NAME", help="Only this controller's.")] = None,
    while_paused: Annotated[
        bool, Option("--while-paused", help="Also list a cell that is paused after a restore.")
    ] = False,
    output: Output = "table",
) -> None:
    """List the workloads that are placed or waiting."""
    listed = remote.call(lambda client: client.workloads(owner, while_paused=while_paused))
    show(output, listed, print_workloads)


@on_bus
def explain(
    remote: Remote, name: Name, replica: ReplicaId = None, output: Output = "table"
) -> None:
    """Say why a workload is where it is, why it waits, why it was refused, or where it was."""
    decision = remote.call(lambda client: _explain(client, name, replica))
    show(output, decision, lambda _: print_explanation(decision, replica))


async def _explain(client: "Client", name: str, replica: str | None) -> Decision:
    import asyncio

    try:
        return await client.explain(name, replica)
    except InvalidRequest as error:
        if error.code != "not_found":
            raise
        unknown = error
    try:
        async with asyncio.timeout(_RECALL_SECONDS):
            past = await client.recall(name)
    except (TimeoutError, WattshedError) as error:
        if isinstance(error, InvalidRequest) and error.code == "not_found":
            raise unknown from None
        raise InvalidRequest(
            f"{unknown.message}. One that is gone needs the history service, which gave no answer",
            "not_found",
        ) from None
    # One that the history has not seen end is still there, and it was the replica that is unknown.
    if replica and replica not in [one.id for one in past.replicas if past.released]:
        raise unknown
    past.released = past.uid is not None  # the history may be a moment behind the allocator
    return past


def _report(decision: Decision, output: str) -> None:
    show(output, decision, print_placement)
    exit_if_refused(decision)


def _print_released(result: Released) -> None:
    outcome = "released" if result.released else "not placed, so there is nothing to release"
    say(Styled(result.workload, "strong"), f": {outcome}")
