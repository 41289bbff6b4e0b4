"""The command tree, and what turns errors into exit statuses."""

import io
import os
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from wattshed.errors import InvalidRequest, WattshedError
from wattshed_services.cli import (
    backup,
    capacity,
    events,
    facility,
    history,
    hosts,
    kubernetes,
    labels,
    nodes,
    placing,
    power,
    queue,
    running,
    serve,
    simulate,
    slurm,
    teams,
    up,
    workloads,
)
from wattshed_services.cli.output import printable, say
from wattshed_services.cli.statuses import BAD_INPUT, NO_ANSWER

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)

# Commands are listed in this order, and then the groups.
app.command()(up.up)
app.command()(placing.plan)
app.command()(simulate.simulate)
app.command()(placing.place)
app.command()(placing.update)
app.command()(placing.adopt)
app.command()(workloads.scale)
app.command()(workloads.ready)
app.command()(workloads.replace)
app.command()(workloads.stopped)
app.command()(workloads.renew)
app.command()(workloads.release)
app.command()(workloads.workloads)
app.command()(queue.queue)
app.command()(teams.teams)
app.command()(capacity.capacity)
app.command()(workloads.explain)
app.command()(events.events)
app.command()(history.history)
app.command()(history.usage)
app.command()(labels.label)
app.command()(backup.backup)
app.command()(backup.restore)
app.command()(backup.recover)
app.command()(backup.resume)
app.command()(kubernetes.ungate)
app.command()(slurm.unreserve)
app.command()(hosts.discover)
app.command(context_settings={"allow_interspersed_args": False})(running.run)
app.add_typer(nodes.app, name="nodes")
app.add_typer(facility.app, name="facility")
app.add_typer(power.app, name="power")
app.add_typer(power.meters, name="meters")
app.add_typer(serve.app, name="serve")


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        say(f"wattshed {version('wattshed')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """GPU placement that knows the building.

    Exit status: 0 done, 1 refused, 2 bad input, 3 no answer from the bus or a service.
    """


def main(arguments: Sequence[str] | None = None) -> None:
    """Run one command, and exit with its status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(arguments, prog_name="wattshed")
    except WattshedError as error:
        _fail(error.message, BAD_INPUT if isinstance(error, InvalidRequest) else NO_ANSWER)
    except Exception as error:
        if os.environ.get("WATTSHED_LOG_LEVEL") == "debug":
            raise
        # Python's own status for this is 1, which a script would take for a refusal.
        _fail(f"{type(error).__name__}: {error}; WATTSHED_LOG_LEVEL=debug shows where", NO_ANSWER)


def _fail(message: str, status: int) -> None:
    print("wattshed:", "\n".join(map(printable, message.splitlines())), file=sys.stderr)
    sys.exit(status)
