"""Commands about the host that they run on: `discover` and `run`."""

import secrets
import shutil
from pathlib import Path
from typing import Annotated

import msgspec
import typer
from typer import Argument, Option

from wattshed._input.strict import convert
from wattshed.messages import Agent, Card, Decision, Workload
from wattshed.messages._base import checked
from wattshed.units import format_bytes, format_watts, parse_seconds
from wattshed_services.cli.output import (
    Cell,
    Output,
    Styled,
    print_json,
    print_table,
    say,
    warn,
)
from wattshed_services.cli.remote import Remote, on_bus
from wattshed_services.cli.statuses import REFUSED

_NOT_FOUND = 127  # as in a shell

HostFile = Annotated[Path | None, Option(metavar="FILE", help="This host's configuration.")]


def discover(
    config: HostFile = None,
    saved: Annotated[
        Path | None,
        Option("--from", metavar="FILE", help="Saved vendor output, or a one-node cluster file."),
    ] = None,
    output: Output = "table",
) -> None:
    """Show this host's agents and devices. Needs no bus, and changes nothing."""
    import asyncio

    from wattshed_services.discovery.host import Host
    from wattshed_services.discovery.machine import format_cores

    host = Host(config, saved)
    if host.limits:
        asyncio.run(host.survey_limits())
    warn(*host.warnings)
    inventory, numa = host.inventory, host.machine.numa
    if output == "json":
        print_json(msgspec.structs.asdict(inventory) | {"numa": numa})
        return
    layout = "; ".join(f"NUMA {node}: cores {format_cores(ids)}" for node, ids in numa.items())
    say("node ", Styled(inventory.node, "strong"), f" ({layout})" if layout else "")
    if inventory.shared:
        say("Its agents share everything, which is booked once.")
    say()
    print_table(
        ("AGENT", "CPUS", "CORES", "MEMORY", "GPUS"),
        [
            (a.id, f"{a.cpus:g}", format_cores(a.cores), format_bytes(a.memory_bytes), len(a.gpus))
            for a in inventory.agents
        ],
        right=("CPUS", "MEMORY", "GPUS"),
    )
    if inventory.cards:
        say()
        print_table(
            ("DEVICE", "AGENT", "MODEL", "MEMORY", "LIMIT", "SHARES", "NUMA", "STATE", "ID"),
            [
                _card_row(c, agent, inventory.shared)
                for agent in inventory.pools
                for c in agent.gpus
            ],
            right=("MEMORY", "LIMIT", "SHARES", "NUMA"),
        )


def _card_row(card: Card, agent: Agent, shared: bool) -> tuple[Cell, ...]:
    state = Styled("busy", "notable") if card.busy else Styled("idle", "good")
    return (
        f"MIG {card.mig}" if card.mig else card.name or card.id,
        "(all)" if shared else agent.id,
        card.model,
        card.memory_bytes and format_bytes(card.memory_bytes),
        _limit(card),
        f"{card.shares:g}",
        card.numa,
        state if card.healthy else Styled("unhealthy", "bad"),
        card.id,
    )


def _limit(card: Card) -> str | None:
    if card.limit_range_watts:
        return " to ".join(map(format_watts, card.limit_range_watts))
    return None if card.limit_watts is None else format_watts(card.limit_watts)


@on_bus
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
    here = [r for r in decision.rejections if r.reason not in ("selector", "node_lost")]
    reasons = [r.message for r in here if r.nodes and r.reason != "too_few_nodes"] or [
        "no live node has that name; start `wattshed serve discovery` here, or give --node"
    ]
    warn(*(f"refused on {node}: {reason}" for reason in reasons))
