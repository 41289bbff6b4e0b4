"""`wattshed run`."""

import secrets
import shutil
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from wattshed._input.strict import convert
from wattshed.messages import Decision, Workload
from wattshed.messages._base import checked
from wattshed.units import parse_seconds
from wattshed_services.cli.hosts import HostFile
from wattshed_services.cli.output import Output, print_json, warn
from wattshed_services.cli.remote import Remote, changes_on_bus
from wattshed_services.cli.statuses import REFUSED
from wattshed_services.cli.waiting import reasons_on_one_node

_NOT_FOUND = 127  # as in a shell


@changes_on_bus
def run(
    remote: Remote,
    command: Annotated[list[str], Argument(metavar="COMMAND", help="What to run, after --.")],
    gpus: Annotated[str | None, Option(metavar="N", help="Cards, or a share such as 0.5.")] = None,
    gpu_shares: Annotated[str | None, Option(metavar="N", help="Shares, granted exactly.")] = None,
    gpu_memory: Annotated[str | None, Option(metavar="SIZE", help="As in 20GiB.")] = None,
    mig: Annotated[str | None, Option(metavar="PROFILE", help="As in 1g.10gb.")] = None,
    gpu_models: Annotated[str | None, Option(metavar="A,B", help="Models that will do.")] = None,
    cpus: Annotated[str | None, Option(metavar="N", help="Cores to book.")] = None,
    memory: Annotated[str | None, Option(metavar="SIZE", help="Memory to book.")] = None,
    watts: Annotated[str | None, Option(metavar="W", help="What it draws at most.")] = None,
    min_gpu_watts: Annotated[
        str | None, Option(metavar="W", help="The least power limit of a card.")
    ] = None,
    queue: Annotated[bool, Option("--queue", help="With no room, wait in line.")] = False,
    priority: Annotated[str | None, Option(metavar="N", help="Higher goes first.")] = None,
    team: Annotated[str | None, Option(metavar="NAME", help="Whose quota it uses.")] = None,
    user: Annotated[str | None, Option(metavar="NAME", help="Whose it is.")] = None,
    time_limit: Annotated[str | None, Option(metavar="TIME", help="How long it may run.")] = None,
    preemptible: Annotated[
        bool, Option("--preemptible", help="It may be stopped for other work, and run again.")
    ] = False,
    name: Annotated[str | None, Option(metavar="WORD", help="Else one is made up.")] = None,
    node: Annotated[str | None, Option(metavar="NAME", help="This host's node name.")] = None,
    config: HostFile = None,
    lease: Annotated[str, Option(metavar="TIME", help="The longest outage it outlasts.")] = "60s",
    grace: Annotated[str, Option(metavar="TIME", help="From SIGTERM to SIGKILL.")] = "10s",
    by_index: Annotated[
        bool, Option("--by-index", help="Name the cards by number, for programs that take no UUID.")
    ] = False,
    output: Output = "table",
) -> None:
    """Place on this host, run a command on the granted cards, and release them.

    Signals and the exit status are passed on.
    """
    from wattshed_services.cli.launch import Launch

    unique = f"run-{secrets.token_hex(6)}"
    spec = {
        "name": name or unique,
        "gpus": gpus,
        "gpu_shares": gpu_shares,
        "gpu_memory": gpu_memory,
        "mig": mig,
        "gpu_models": [model.strip() for model in gpu_models.split(",")] if gpu_models else [],
        "cpus": cpus,
        "memory": memory,
        "watts": watts,
        "min_gpu_watts": min_gpu_watts,
        "queue": queue,
        "priority": priority,
        "team": team,
        "user": user,
        "time_limit": time_limit,
        "preemptible": preemptible,
        "selector": {"node": node or _this_node(config)},
        # Else a second run of the same name would be given the first one's cards.
        "owner": unique,
        "lease": lease,
        "on_expiry": "release",
    }
    workload, grace_seconds = convert(spec, Workload), checked("--grace", parse_seconds, grace)
    if not (shutil.which(command[0]) or Path(command[0]).is_file()):
        warn(f"{command[0]}: no such command; check its name and the PATH")
        raise typer.Exit(_NOT_FOUND)
    outcome = remote.call(
        lambda client: Launch(client, workload, command, grace_seconds, by_index).run()
    )
    if isinstance(outcome, Decision):
        _tell_refusal(outcome, workload.selector["node"], output)
        raise typer.Exit(REFUSED)
    raise typer.Exit(outcome)


def _this_node(config: Path | None) -> str:
    from wattshed.options import node_name
    from wattshed_services.discovery.config import load_config

    return load_config(config).node.name or node_name()


def _tell_refusal(decision: Decision, node: str, output: str) -> None:
    """Only this node's reasons, and on standard error: standard output is the command's."""
    if output == "json":
        print_json(decision)
        return
    warn(*(f"refused on {node}: {reason}" for reason in reasons_on_one_node(decision)))
