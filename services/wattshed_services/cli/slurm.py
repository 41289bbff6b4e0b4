"""`wattshed unreserve`."""

from typing import Annotated

from typer import Option

from wattshed.errors import WattshedError
from wattshed.units import counted
from wattshed_services.cli.output import Output, print_json, say


def unreserve(
    dry_run: Annotated[bool, Option("--dry-run", help="Only list the reservations.")] = False,
    output: Output = "table",
) -> None:
    """Remove all of Wattshed's reservations from Slurm. Stop `serve slurm` first."""
    import asyncio

    from wattshed_services.slurm import commands, records, reservations

    async def run() -> list[str]:
        slurm = commands.Slurm()
        ours = [one.name for one in await slurm.reservations() if reservations.kind_of(one)]
        for name in () if dry_run else ours:
            await slurm.unreserve(name)
        return ours

    commands.check_installed()
    try:
        names = asyncio.run(run())
    except records.SlurmError as error:
        raise WattshedError(str(error)) from None
    if output == "json":
        print_json({"reservations": names, "dry_run": dry_run})
        return
    for line in (*names, f"{counted(len(names), 'reservation')} {'would be ' * dry_run}removed"):
        say(line)
