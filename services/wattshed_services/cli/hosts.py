"""`wattshed discover`, which reads the host that it runs on."""

from pathlib import Path
from typing import Annotated

import msgspec
from typer import Option

from wattshed.messages import Agent, Card
from wattshed.units import format_bytes, format_watts
from wattshed_services.cli.output import (
    Cell,
    Output,
    Styled,
    print_json,
    print_table,
    say,
    warn,
)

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
