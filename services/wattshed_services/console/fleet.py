"""Nodes and workloads: what a row says of one."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from wattshed import Decision, NodeStatus, Shard
from wattshed.messages import CardStatus
from wattshed.units import format_bytes, format_watts, parse_milli
from wattshed_services.console.hall import Flag, Tone, drain_flag
from wattshed_services.files.words import word_span

_ITEMS_NAMED = 6
_UNITS: dict[str, Callable[[Any], str]] = {
    **dict.fromkeys(("memory", "gpu_memory"), lambda amount: format_bytes(int(amount))),
    **dict.fromkeys(("watts", "min_gpu_watts"), format_watts),
    **dict.fromkeys(("lease", "time_limit"), word_span),
}


class Shares(NamedTuple):
    """In thousandths of a card. An unhealthy card is neither `used` nor `free`."""

    used: int
    free: int
    total: int

    @property
    def percent(self) -> int:
        return round(100 * self.used / self.total) if self.total else 0


def shares_of(cards: Iterable[CardStatus]) -> Shares:
    used = free = total = 0
    for card in cards:
        whole, unused = parse_milli(card.shares), parse_milli(card.free)
        total += whole
        if card.healthy:
            used += whole - unused
            free += unused
    return Shares(used, free, total)


def unit_of(node: NodeStatus) -> str:
    """What its shares are called, where they are not whole cards."""
    if all(card.mig for card in node.gpus):
        return "slices"
    return "shares" if any(card.mig or card.shares != "1" for card in node.gpus) else ""


def models_of(node: NodeStatus) -> str:
    kinds = Counter(" ".join(filter(None, (card.model or "GPU", card.mig))) for card in node.gpus)
    return ", ".join(f"{count} \N{MULTIPLICATION SIGN} {kind}" for kind, count in kinds.items())


def node_flags(node: NodeStatus) -> list[Flag]:
    flags = [] if node.state == "ready" else [Flag(node.state, "bad")]
    if node.drain:
        flags.append(drain_flag(node.drain))
    elif node.held_by:
        flags.append(Flag("held", "held"))
    elif node.closed_by and node.closed_by.domain:
        flags.append(Flag("closed", "held"))
    if node.warnings:
        flags.append(Flag("warning", "stale"))
    flags = flags or [Flag("ready", "good")]
    return flags + [Flag("hold to come", "plain")] * bool(node.holds_ahead)


def shards_of(decision: Decision) -> list[Shard]:
    return [shard for replica in decision.replicas for shard in replica.shards]


def granted_milli(decision: Decision) -> int:
    return sum(parse_milli(card.share) for shard in shards_of(decision) for card in shard.gpus)


def workload_flags(decision: Decision) -> list[Flag]:
    flags = []
    if decision.uid is None:
        flags.append(Flag("refused", "bad"))
    elif decision.accepted:
        tone: Tone = "good" if decision.ready >= decision.wanted > 0 else "plain"
        flags.append(Flag(f"{decision.ready:,} of {decision.wanted:,} ready", tone))
    if any(replica.state == "stopping" for replica in decision.replicas):
        flags.append(Flag("stopping", "plain"))
    if decision.degraded:
        flags.append(Flag(f"{decision.degraded:,} degraded", "bad"))
    if decision.blocked and not decision.waiting:
        flags.append(Flag("move blocked", "bad"))
    if decision.waiting:
        flags.append(Flag(f"waiting, number {decision.waiting.position:,} in line", "plain"))
    if decision.preempted_by:
        flags.append(Flag(f"preempted by {decision.preempted_by}", "stale"))
    if decision.timed_out:
        flags.append(Flag("timed out", "stale"))
    if decision.orphaned:
        flags.append(Flag("orphaned", "stale"))
    return flags


def asked_for(spec: Mapping[str, object]) -> list[tuple[str, str]]:
    """A spec's keys and values, as a file would have them. A key that is just true has no value."""
    return [
        (key, _written(key, value))
        for key, value in spec.items()
        if key != "name" and (key, value) != ("replicas", 1)
    ]


def _written(key: str, value: object) -> str:
    match value:
        case True:
            return ""
        case int() | float() if key in _UNITS:
            return _UNITS[key](value)
        case dict():
            return " ".join(f"{k}={_written(k, v)}" for k, v in value.items())
        case list() | tuple():
            shown = ", ".join(_written(key, item) for item in value[:_ITEMS_NAMED])
            return shown + (
                f" and {len(value) - _ITEMS_NAMED:,} more" * (len(value) > _ITEMS_NAMED)
            )
    return f"{value:g}" if isinstance(value, float) else str(value)
