"""Draws a simulation over time, by team. The only module that needs the extra `plot`."""

import math
import warnings
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from numpy.typing import NDArray

from wattshed.errors import InvalidRequest
from wattshed_services.allocator.simulation import Job, Result
from wattshed_services.cli.jobs.summary import History, by_team, period

_Span = tuple[float, float, float]
"""A start, an end, and the amount between them."""

_STEPS = 800
_COLOURS = ("#0b6e99", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#6f4e9c", "#8a8f98")
_LABEL_CHARACTERS = 30
_NO_DATE = {".svg": {"Date": None}, ".pdf": {"CreationDate": None}}


def draw(jobs: Sequence[Job], result: Result, start: datetime, path: Path) -> None:
    style = {
        "font.size": 10,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.grid": True,
        "axes.axisbelow": True,
        "grid.color": "#eceef0",
        "text.parse_math": False,  # a team's name is text, even with $ in it
        "svg.fonttype": "none",
        "svg.hashsalt": "wattshed",  # the same figures then give the same file
    }
    with mpl.rc_context(style), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        try:
            figure = _figure(jobs, result, start)
            figure.savefig(path, dpi=150, metadata=_NO_DATE.get(path.suffix.lower()))
        except OSError as error:
            raise InvalidRequest(
                f"--plot: {path} cannot be written ({error.strerror}); give another path"
            ) from None


def means(spans: Sequence[_Span], edges: NDArray[np.float64]) -> NDArray[np.float64]:
    """The mean total between each two edges, so that a job shorter than a step still counts."""
    if not spans:
        return np.zeros(len(edges) - 1)
    starts, ends, amounts = np.array(spans).T
    times, steps = np.concatenate((starts, ends)), np.concatenate((amounts, -amounts))
    order = np.argsort(times, kind="stable")
    times, levels = times[order], np.cumsum(steps[order])
    areas = np.concatenate(([0], np.cumsum(levels[:-1] * np.diff(times))))
    return np.asarray(np.diff(np.interp(edges, times, areas)) / np.diff(edges))


def _figure(jobs: Sequence[Job], result: Result, start: datetime) -> Figure:
    teams = _largest(by_team(jobs, result))
    first, last = period([history for _, histories in teams for history in histories])
    edges = np.linspace(first, max(last, first + 1), _STEPS + 1)
    units = ((86_400, "days"), (3_600, "hours"), (60, "minutes"))
    size, unit = next((pair for pair in units if last >= 3 * pair[0]), (1, "seconds"))
    runs = [[run for _, outcome in some for run in outcome.runs] for _, some in teams]
    panels = (
        ("GPUs in use", [[(r.start, r.end, r.gpus) for r in some] for some in runs], result.gpus),
        (
            "Planned power of shards, kW",
            [[(r.start, r.end, r.watts / 1000) for r in some] for some in runs],
            result.watts / 1000,
        ),
        ("Jobs waiting", [list(_waits(some, last)) for _, some in teams], math.inf),
    )
    figure = Figure(figsize=(10, 7.5), layout="constrained")
    every = figure.subplots(len(panels), sharex=True)
    for axes, (title, spans, capacity) in zip(every, panels, strict=True):
        layers = [np.append(layer := means(some, edges), layer[-1]) for some in spans]
        axes.stackplot(edges / size, layers, colors=_COLOURS, step="post", linewidth=0)
        if 0 < capacity < math.inf:
            axes.axhline(capacity, color="#444444", linestyle="--", linewidth=1)
            axes.set_title(f"dashed: the most, {capacity:,.5g}", loc="right", fontsize=9)
        axes.set_title(title, loc="left", fontsize=10, fontweight="bold")
        axes.set(xlim=(edges[0] / size, edges[-1] / size), ylim=(0, max(1, axes.get_ylim()[1])))
    every[-1].set_xlabel(f"{unit} after {start.astimezone(UTC):%Y-%m-%d %H:%M} UTC")
    patches = [Patch(color=colour) for colour in _COLOURS[: len(teams)]]
    legend = figure.legend(patches, ["team"] * len(teams), loc="outside upper center", ncols=4)
    legend.set_frame_on(False)
    # Set afterwards, as a legend may leave out a label that starts with an underscore.
    for text, (team, _) in zip(legend.get_texts(), teams, strict=True):
        text.set_text(team if len(team) <= _LABEL_CHARACTERS else f"{team[:_LABEL_CHARACTERS]}…")
    return figure


def _largest(teams: dict[str, list[History]]) -> list[tuple[str, list[History]]]:
    """As many as there are colours. The smallest share the last."""
    if len(teams) <= len(_COLOURS):
        return list(teams.items())
    ranked = sorted(teams.items(), key=lambda team: -_gpu_seconds(team[1]))
    own, rest = ranked[: len(_COLOURS) - 1], ranked[len(_COLOURS) - 1 :]
    return [*own, (f"{len(rest):,} other teams", [each for _, some in rest for each in some])]


def _gpu_seconds(histories: Sequence[History]) -> float:
    return sum(run.gpus * (run.end - run.start) for _, o in histories for run in o.runs)


def _waits(histories: Sequence[History], last: float) -> Iterator[_Span]:
    for job, outcome in histories:
        since = job.submit
        for run in outcome.runs:
            yield since, run.start, 1
            since = run.end
        if not outcome.finished:
            yield since, last, 1
