"""`wattshed power` and `wattshed meters`: readings in, and what has become of them."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from wattshed.errors import InvalidRequest
from wattshed.messages import MeterRef, MeterStatus, Pushed, Reading
from wattshed.messages._base import checked
from wattshed.units import format_seconds, format_watts, parse_seconds, parse_watts
from wattshed_services.cli.groups import listing_group
from wattshed_services.cli.history import power_history
from wattshed_services.cli.output import Cell, Output, Styled, print_table, say, show, warn
from wattshed_services.cli.remote import Remote, changes_on_bus, on_bus

if TYPE_CHECKING:
    from wattshed_services.telemetry.meters.saved import Saved

app = typer.Typer(no_args_is_help=True, help="Push a reading, read a saved one, or look back.")
app.command("history")(power_history)
meters = listing_group("List meters with their last readings, or forget one.")


@app.command()
@on_bus
def push(
    remote: Remote,
    watts: Annotated[str, Option(metavar="W", help="The draw, as in 700 or 30kW.")],
    node: Annotated[str | None, Option(metavar="NAME", help="The node measured.")] = None,
    domain: Annotated[
        str | None, Option(metavar="LEVEL:NAME", help="Or the domain, as in pdu:a1.")
    ] = None,
    age: Annotated[str, Option(metavar="TIME", help="How long ago it was taken.")] = "0s",
    meter: Annotated[str, Option(metavar="NAME", help="Tells meters of one load apart.")] = "push",
    cards_only: Annotated[
        bool, Option("--cards-only", help="It is of the node's GPUs, not the whole server.")
    ] = False,
    output: Output = "table",
) -> None:
    """Publish one reading, and wait until placements count it."""
    if (node is None) == (domain is None):
        raise InvalidRequest("give either --node (as in n1) or --domain (as in rack:r1)")
    # Strictly: on the bus a negative value means "unknown", but here it is a slip.
    amount = checked("--watts", parse_watts, watts)
    reading = Reading(node, domain, amount, checked("--age", parse_seconds, age), meter, cards_only)

    def tell(pushed: Pushed) -> None:
        fate = "counted" if pushed.counted else "not counted" + " yet" * (not pushed.warnings)
        say(f"{reading.draw().domain}: {format_watts(amount)} {fate}")

    pushed = remote.call(lambda client: client.push(reading))
    show(output, pushed, tell)
    warn(*pushed.warnings)
    if not (pushed.counted or pushed.warnings):
        warn(
            "no allocator confirmed it: telemetry keeps it until one answers; "
            "if one is up, it has reached a limit on meters, so remove some"
        )


@app.command()
def read(
    file: Annotated[
        Path, Option("--from", metavar="FILE", help="A meter's saved reply; - is standard input.")
    ],
    pointer: Annotated[
        str | None,
        Option(metavar="PATH", help="Where a Redfish resource has it, as in /Oem/Vendor/Watts."),
    ] = None,
    trust_deactivated: Annotated[
        bool,
        Option("--trust-deactivated", help="Take an IPMI value that the BMC marks deactivated."),
    ] = False,
    output: Output = "table",
) -> None:
    """Print the draw in a saved reply. Needs no bus.

    Reads Redfish, dcgm-exporter, ipmitool, nvidia-smi, rocm-smi, amd-smi and .snmprec walks.
    """
    from wattshed_services.telemetry.meters.saved import read_saved

    show(output, read_saved(file, pointer, trust_deactivated), _print_saved)


def _print_saved(saved: "Saved") -> None:
    draw = f"unknown: {saved.error}" if saved.watts is None else f"{round(saved.watts, 2):.12g} W"
    say(draw, Styled(f" ({saved.kind})", "faint"))


@meters.command("list")
@on_bus
def list_meters(remote: Remote, output: Output = "table") -> None:
    """Show each meter's last value, its age and any error (the default)."""
    show(output, remote.call(lambda client: client.meters()), _print_meters)


@meters.command()
@changes_on_bus
def remove(
    remote: Remote,
    domain: Annotated[str, Argument(help="What it measures, as in pdu:a1 or node:n1.")],
    meter: Annotated[str | None, Option(metavar="NAME", help="One meter; else all.")] = None,
    output: Output = "table",
) -> None:
    """Forget a meter, with its excess and its staleness. Its next reading brings it back."""
    ref = MeterRef(domain, meter)
    what = "meters" if meter is None else f"meter {meter}"
    result = remote.call(lambda client: client.remove_meter(ref.domain, ref.meter))
    told = (
        f"removed the {what} of {ref.domain}" if result.removed else f"{ref.domain} has no {what}"
    )
    show(output, result, lambda _: say(told))


def _print_meters(listed: list[MeterStatus]) -> None:
    if not listed:
        say("No meter has reported. Try `wattshed power push`, or list some for telemetry to poll.")
        return
    headers = ("DOMAIN", "METER", "DRAW", "AGE", "STATE", "EXCESS", "COUNTS", "NOTE")
    print_table(headers, map(_row, listed), right=("DRAW", "AGE", "EXCESS", "COUNTS"))


def _row(status: MeterStatus) -> list[Cell]:
    if status.watts is None:
        state = Styled("unknown", "notable")
    else:
        state = Styled("stale", "bad") if status.stale else Styled("fresh", "good")
    return [
        status.domain,
        status.meter + (" (cards only)" if status.cards_only else ""),
        None if status.watts is None else format_watts(status.watts),
        None if status.age_seconds is None else format_seconds(status.age_seconds),
        state,
        format_watts(status.excess_watts) if status.excess_watts else None,
        format_watts(status.counted_excess_watts) if status.counted_excess_watts else None,
        "; ".join(filter(None, (status.error, status.note))),
    ]
