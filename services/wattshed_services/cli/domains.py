"""Domains as a tree with their watts, and their holds, drains and timed caps."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta

from wattshed.messages import DomainStatus, Drain, Hold, HoldStatus, Move, TimedCap
from wattshed.names import by_level_and_name
from wattshed.units import counted, format_watts, parse_watts
from wattshed_services.cli.output import Cell, Styled, print_table, say

_FIGURES = ("NODES", "PLANNED", "MEASURED", "EXCESS", "LIMIT", "HEADROOM")
_NEXT_STEP = {
    "waiting": "waits until others of its workload have moved",
    "replacing": "waits for its replacement to be reported ready",
    "stopping": "waits to be reported stopped",
    "blocked": "has no room elsewhere",
}


def print_domains(domains: Sequence[DomainStatus]) -> None:
    if not domains:
        say("There are no domains yet. Locate nodes with: wattshed label NODE rack=r1")
        return
    tree = list(_tree(domains))
    controlled = any(domain.control or domain.steered_watts for domain in domains)
    figures = (*_FIGURES, "STEERED") if controlled else _FIGURES
    rows = (_row(lines, domain, controlled) for lines, domain in tree)
    print_table(("DOMAIN", *figures, "STATE"), rows, right=figures)
    if holds := [hold for _, domain in tree for hold in domain.holds]:
        say()
        print_table(("HELD", "KIND", "ID", "BY", "WHEN", "REASON"), map(_hold_row, holds))
    if caps := [cap for _, domain in tree for cap in domain.timed_caps]:
        say()
        print_table(("CAPPED", "TO", "ID", "BY", "WHEN", "REASON"), map(_hold_row, caps))
    for _, domain in tree:
        if domain.drain and domain.drain.remaining:
            say()
            left = counted(domain.drain.remaining, "replica")
            say(Styled(domain.domain, "strong"), f": {left} still to leave")
            print_moves(domain.drain, _NEXT_STEP)


def word_period(hold: Hold | TimedCap | HoldStatus) -> str:
    ends = {"from": hold.start, "until": hold.end}
    words = " ".join(f"{word} {_local(time)}" for word, time in ends.items() if time)
    if isinstance(hold, HoldStatus) and hold.start and hold.lead_seconds:
        words += f", moving from {_local(hold.start - timedelta(seconds=hold.lead_seconds))}"
    return words


def word_kind(hold: HoldStatus) -> str:
    if hold.feed_out:
        return "feed out, drain" if hold.drain else "feed out"
    return "drain" if hold.drain else "hold"


def word_level(cap: TimedCap | HoldStatus) -> str:
    return f"{cap.percent:g}%" if cap.watts is None else format_watts(parse_watts(cap.watts))


def _tree(domains: Sequence[DomainStatus]) -> Iterator[tuple[str, DomainStatus]]:
    """Each domain below its parent, with the lines to draw before its name."""
    listed = {domain.domain for domain in domains}
    children: dict[str | None, list[DomainStatus]] = defaultdict(list)
    for domain in sorted(domains, key=lambda domain: by_level_and_name(domain.domain)):
        children[domain.parent if domain.parent in listed else None].append(domain)

    def below(parent: DomainStatus, stem: str) -> Iterator[tuple[str, DomainStatus]]:
        for child in children[parent.domain]:
            last = child is children[parent.domain][-1]
            yield stem + ("└─ " if last else "├─ "), child
            yield from below(child, stem + ("   " if last else "│  "))

    for root in children[None]:
        yield "", root
        yield from below(root, "")


def _row(lines: str, domain: DomainStatus, controlled: bool) -> list[Cell]:
    steered = domain.steered_watts if domain.control else domain.steered_watts or None
    return [
        lines + domain.domain,
        domain.nodes,
        _watts(domain.planned_watts),
        _watts(domain.measured_watts),
        _watts(domain.excess_watts or None),
        _watts(domain.limit_watts),
        _watts(domain.headroom_watts),
        *([_watts(steered)] if controlled else []),
        _state(domain),
    ]


def _watts(watts: float | None) -> str | None:
    return None if watts is None else format_watts(watts)


def _state(domain: DomainStatus) -> Styled:
    now = datetime.now(UTC)
    feed_out = any(hold.feed_out and hold.has_begun(now) for hold in domain.holds)
    closed = domain.drain.state if domain.drain else "held" if domain.held else None
    over = domain.over or domain.over_watts > 0
    by_how_much = f"{format_watts(domain.over_watts)} " if domain.over_watts else ""
    words = [
        f"{by_how_much}over its limit" if over else None,
        "drain blocked" if closed == "blocked" else closed,
        "feed out" if feed_out else None,
        "timed cap" if any(cap.has_begun(now) for cap in domain.timed_caps) else None,
        "stale reading" if domain.stale else None,
    ]
    text = ", ".join(filter(None, words))
    control = ", controlled" if domain.control else ""
    if not text:
        return Styled(f"open{control}", "faint")
    return Styled(text + control, "bad" if over or closed == "blocked" else "notable")


def _hold_row(hold: HoldStatus) -> list[Cell]:
    when = word_period(hold) or f"since {_local(hold.created)}"
    kind = word_level(hold) if hold.is_cap else word_kind(hold)
    return [hold.domain, kind, hold.id, hold.who, when, hold.reason]


def print_moves(drain: Drain, steps: dict[str, str]) -> None:
    if drain.moves:
        rows = (row for move in drain.moves for row in _move_rows(move, steps[move.state]))
        print_table(("WORKLOAD", "REPLICA", "MOVE", "TO", "NEXT"), rows, indent=2)
    if (unlisted := drain.remaining - len(drain.moves)) > 0:
        say(f"  and {unlisted:,} more")


def _move_rows(move: Move, step: str) -> Iterator[list[Cell]]:
    state = Styled(move.state, "bad" if move.state == "blocked" else None)
    yield [move.workload, move.replica, state, " ".join(move.to), step]
    if move.state == "blocked":
        for rejection in move.rejections:
            yield [" ", " ", " ", " ", f"{rejection.reason}: {rejection.message}"]


def _local(time: datetime) -> str:
    return time.astimezone().strftime("%Y-%m-%d %H:%M %Z")
