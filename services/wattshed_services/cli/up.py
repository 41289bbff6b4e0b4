"""`wattshed up`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from wattshed.options import DEFAULT_URL
from wattshed.units import counted
from wattshed_services.cli.output import Output, Styled, print_json, say, warn
from wattshed_services.files.cluster import Cluster
from wattshed_services.files.loading import load

if TYPE_CHECKING:
    from wattshed_services.cli.local.cell import Running


def up(
    cluster: Annotated[
        Path | None, Option(metavar="FILE", help="Simulate its hosts, and apply its facility.")
    ] = None,
    data: Annotated[
        Path | None,
        Option(metavar="DIR", help="Keep state here. Without it, state is gone on exit."),
    ] = None,
    port: Annotated[int, Option(metavar="N", min=1, max=65535, help="The bus's port.")] = 4222,
    console_port: Annotated[
        int | None,
        Option(metavar="N", min=1, max=65535, help="The console's; else 8080, or any free one."),
    ] = None,
    output: Output = "table",
) -> None:
    """Run a bus and every service on this machine, until Ctrl-C."""
    from wattshed_services.cli.local.cell import run_cell

    described = load(cluster, Cluster) if cluster else Cluster()
    if described.readings:
        warn(f"{cluster}: readings are only for `plan`; send them with `wattshed power push`")

    def announce(cell: "Running") -> None:
        warn(*cell.warnings)
        if output == "json":
            print_json(cell, one_line=True)
        else:
            _print_ready(cell)

    run_cell(described, data, port, console_port, announce)


def _print_ready(cell: "Running") -> None:
    nodes = counted(cell.nodes, "simulated node") if cell.simulated else "this host"
    kept = " (deleted on exit; --data DIR keeps it)" if cell.temporary else ""
    say(Styled("Wattshed is ready", "good"), f": {nodes}, {counted(cell.gpus, 'GPU')}.")
    say(Styled("  console  ", "faint"), cell.console)
    say(Styled("  bus      ", "faint"), cell.nats)
    say(Styled("  state    ", "faint"), cell.data, kept)
    say(Styled("  logs     ", "faint"), cell.logs)
    say()
    say("In another terminal, try:")
    if cell.nats != DEFAULT_URL:
        say(f"  export WATTSHED_NATS={cell.nats}")
    say("  wattshed nodes")
    say(f"  wattshed place hello {'--gpus 0.5' if cell.gpus else '--cpus 0.5'}")
    say("  wattshed facility")
    say()
    say("Ctrl-C stops it.")
