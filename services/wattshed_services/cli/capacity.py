"""`wattshed capacity`."""

import difflib
import inspect
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

from msgspec import to_builtins
from typer import Option

from wattshed._input.strict import convert
from wattshed.errors import InvalidRequest
from wattshed.messages import Workload
from wattshed.messages._base import checked
from wattshed.messages.capacity import CapacityQuery, CapacityReport, CapRaise
from wattshed.units import counted
from wattshed_services.cli import placing
from wattshed_services.cli.output import Output, Styled, print_table, say, show, warn
from wattshed_services.cli.remote import Remote, on_bus
from wattshed_services.files.cluster import Cluster
from wattshed_services.files.loading import load, load_each

_OF_PLACE = (
    *("replicas", "shards", "gpus", "gpu_shares", "gpu_memory", "mig", "cpus", "memory", "watts"),
    *("gpu_models", "mix_models", "strategy", "allow_fragments", "affinity", "selector", "spread"),
    *("keep_within", "shards_per_node", "min_gpu_watts", "priority", "team", "time_limit"),
    "preemptible",
)
"""The flags of `place` that bear on what fits."""
_GAINS_SHOWN = 20

Many = list[str] | None


def _capacity(
    remote: Remote,
    file: Annotated[
        Path | None, Option("--file", "-f", metavar="FILE", help="A workload, in place of flags.")
    ] = None,
    cap: Annotated[Many, Option(metavar="DOMAIN=POWER", help="Suppose this cap.")] = None,
    hold: Annotated[Many, Option(metavar="DOMAIN", help="Suppose that it is held.")] = None,
    feed_out: Annotated[Many, Option(metavar="PDU", help="Suppose that it is dead.")] = None,
    lift: Annotated[
        Many, Option(metavar="DOMAIN", help="Suppose that it has no hold or timed cap.")
    ] = None,
    add: Annotated[
        Many, Option(metavar="like=NODE,count=N,LABEL=VALUE", help="Suppose more nodes.")
    ] = None,
    cluster: Annotated[
        Path | None, Option(metavar="FILE", help="Ask of a cluster file, with no bus.")
    ] = None,
    output: Output = "table",
    **flags: Any,
) -> None:
    """Say how many more replicas fit, what binds, and which cap to raise. It books nothing."""
    holds = [{"domain": domain} for domain in hold or ()]
    supposed = {
        "caps": checked("--cap", _read_caps, cap or ()),
        "holds": holds + [{"domain": pdu, "feed_out": True} for pdu in feed_out or ()],
        "lift": lift or [],
        "nodes": [checked("--add", _read_nodes, text) for text in add or ()],
    }
    workload = _workload(file, {key: value for key, value in flags.items() if value})
    query = convert({"workload": to_builtins(workload)} | supposed, CapacityQuery)
    if cluster:
        from wattshed_services.allocator import plan

        report = plan.capacity(load(cluster, Cluster), query, warn=warn)
    else:
        report = remote.call(lambda client: client.capacity(query))
    warn(*report.warnings)
    show(output, report, lambda made: _print_report(made, workload.replicas))


def _with_flags_of_place() -> inspect.Signature:
    remote, *own, _ = inspect.signature(_capacity).parameters.values()
    of_place = inspect.signature(placing.place).parameters
    own = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in own]
    return inspect.Signature([remote, own[0], *(of_place[name] for name in _OF_PLACE), *own[1:]])


_capacity.__signature__ = _with_flags_of_place()  # type: ignore[attr-defined]
_capacity.__name__ = "capacity"
capacity = on_bus(_capacity)


def _workload(file: Path | None, fields: dict[str, Any]) -> Workload:
    if file and fields:
        raise InvalidRequest("give either -f FILE, or flags; not both")
    if not (file or fields):
        raise InvalidRequest("give -f FILE, or what one shard needs, as in: capacity --gpus 8")
    workloads = load_each(file, Workload) if file else [placing.from_flags(fields | {"name": "w"})]
    if len(workloads) != 1:
        raise InvalidRequest(f"{file}: has {len(workloads):,} workloads; give a file with one")
    return workloads[0]


def _read_caps(words: Iterable[str]) -> dict[str, str]:
    if wrong := [word for word in words if "=" not in word]:
        raise InvalidRequest(f"cannot read {wrong[0][:60]!r}; write it as in rack:r1=20kW")
    caps = placing.read_labels(words)
    if relative := [watts for watts in caps.values() if watts.lstrip().startswith(("+", "-"))]:
        raise InvalidRequest(f"{relative[0][:60]!r} reads as a change; give the whole new cap")
    return caps


def _read_nodes(text: str) -> dict[str, object]:
    if "like=" not in text or "like" not in (labels := placing.read_labels([text])):
        raise InvalidRequest("name a node to copy, as in like=n1,count=4,rack=r2")
    if "count" not in labels and (slips := difflib.get_close_matches("count", labels, cutoff=0.7)):
        raise InvalidRequest(
            f"did you mean count for {slips[0]!r}? If it is a label, give count too"
        )
    return {"like": labels.pop("like"), "count": labels.pop("count", 1), "labels": labels}


def _print_report(report: CapacityReport, wanted: int) -> None:
    for sentence in report.supposed:
        say(Styled("supposing: ", "faint"), sentence)
    fits, unsure = report.fits, report.at_most > report.fits
    headline = f"room for {'at least ' * unsure}{counted(fits, 'more replica')}"
    times = f": {fits // wanted:,} of this workload, which has {wanted:,}" if wanted > 1 else ""
    say(Styled(headline, "good" if fits >= wanted else "bad"), times)
    if (stranded := report.stranded) and stranded.replicas:
        models = ", ".join(f"{n:,g} {model or 'GPU'}" for model, n in stranded.by_model.items())
        cards = f"{models}, enough for" if models else "room for"
        say(f"power strands {cards} {stranded.replicas:,} more")
    if report.binds:
        say("")
        say(Styled("What stops the next:", "strong"))
        rows = [(one.reason, one.nodes or None, one.message) for one in report.binds]
        print_table(("REASON", "NODES", "WHY"), rows, right={"NODES"}, indent=2)
    _print_gains(report)
    for sentence in report.bounds:
        say(Styled("note: ", "faint"), sentence)


def _print_gains(report: CapacityReport) -> None:
    headers, right = ("CAP", "NOW", "ADD", "MORE"), {"NOW", "ADD", "MORE"}
    if report.gains:
        say("")
        say(Styled("Raise one cap:", "strong"))
        rows = [(*_cells(gain), gain.more) for gain in report.gains[:_GAINS_SHOWN]]
        print_table(headers, rows, right=right, indent=2)
        if hidden := len(report.gains[_GAINS_SHOWN:]):
            say(f"  and {hidden:,} more, which -o json lists")
    if report.joint_gains:
        say("")
        say(Styled("Raise together, as no one of these is enough:", "strong"))
        together = [
            (cap if n == 0 else f"and {cap}", now, add, gain.more if n == 0 else " ")
            for gain in report.joint_gains
            for n, (cap, now, add) in enumerate(map(_cells, gain.raises))
        ]
        print_table(headers, together, right=right, indent=2)


def _cells(one: CapRaise) -> tuple[str, str, str]:
    return one.domain + " (timed)" * one.timed, f"{one.cap_watts:,.10g} W", f"{one.watts:,} W"
