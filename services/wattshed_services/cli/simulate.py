"""`wattshed simulate`."""

import importlib.util
from pathlib import Path
from typing import Annotated

from typer import Option

from wattshed.errors import InvalidRequest
from wattshed.messages._base import checked
from wattshed_services.cli.output import Output, warn, warn_briefly
from wattshed_services.files.cluster import Cluster
from wattshed_services.files.loading import load

_PICTURES = (".png", ".svg", ".pdf")


def simulate(
    cluster: Annotated[Path, Option(metavar="FILE", help="Nodes, caps, holds and teams.")],
    file: Annotated[
        Path,
        Option("--file", "-f", metavar="JOBS", help="YAML, JSON, CSV or the output of sacct -P."),
    ],
    start: Annotated[
        str | None,
        Option(metavar="TIME", help="When the clock starts, as in 2030-01-31T22:00Z."),
    ] = None,
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="Draw use and the line in a .png, .svg or .pdf.")
    ] = None,
    output: Output = "table",
) -> None:
    """Queue jobs on a cluster file, on a simulated clock, and report waits and use."""
    from wattshed_services.allocator import simulation
    from wattshed_services.cli.jobs import report
    from wattshed_services.cli.jobs.entries import read_moment
    from wattshed_services.cli.jobs.job_file import JobFile
    from wattshed_services.cli.jobs.progress import Progress
    from wattshed_services.cli.jobs.summary import summarise

    if plot:
        checked("--plot", _check_it_can_be_drawn, plot)
    asked_start = None if start is None else checked("--start", read_moment, start)
    hall = load(cluster, Cluster)
    if not hall.nodes:
        raise InvalidRequest(f"{cluster}: has no nodes; list them under nodes:")
    source = JobFile(file, hall, asked_start)
    listed = source.listed
    warn_briefly([f"skipped {n:,} in {file}: {why}" for why, n in listed.skipped.items()])
    warn_briefly(listed.notes)
    holds = hall.facility.holds if hall.facility else ()
    if not (start or source.is_dated) and any(hold.start or hold.end for hold in holds):
        warn(f"holds have times, and the clock starts on {source.start:%Y-%m-%d}; see --start")
    jobs = [simulation.Job(e.workload, source.seconds_to(e), e.runs) for e in listed.entries]
    progress = Progress(len(jobs))
    try:
        result = simulation.simulate(hall, jobs, source.start.timestamp(), progress.show, warn)
    except simulation.JobError as error:
        raise source.error_at(error.name, error.message) from None
    finally:
        progress.clear()
    summary = summarise(jobs, result, listed.skipped)
    if output == "json":
        report.print_as_json(jobs, result, summary, source.start)
    else:
        report.print_summary(result, summary, source.start)
    if plot:
        from wattshed_services.cli.jobs.plot import draw

        draw(jobs, result, source.start, plot)


def _check_it_can_be_drawn(path: Path) -> None:
    """Before the simulation, which may take minutes."""
    if path.suffix.lower() not in _PICTURES:
        raise InvalidRequest(f"{path} has no ending that names a format; use .png, .svg or .pdf")
    if not path.parent.is_dir():
        raise InvalidRequest(f"there is no folder {path.parent}; make it, or give another path")
    if importlib.util.find_spec("matplotlib") is None:
        raise InvalidRequest("needs matplotlib; install the extra: pip install 'wattshed[plot]'")
