"""Decisions, as people read them."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from itertools import groupby

import typer
from msgspec.structs import replace

from wattshed.messages import Decision, GrantedCard, Rejection, Replica, Shard
from wattshed.units import counted, format_bytes, format_watts
from wattshed_services.cli.output import Cell, Styled, print_table, say
from wattshed_services.cli.statuses import REFUSED
from wattshed_services.cli.times import word_time

_SHARD_HEADERS = ("REPLICA", "STATE", "NODE", "CPUS", "MEMORY", "GPUS")


def is_refused(decision: Decision) -> bool:
    return not (decision.accepted or decision.waiting)


def exit_if_refused(*decisions: Decision) -> None:
    if any(map(is_refused, decisions)):
        raise typer.Exit(REFUSED)


def print_decisions(decisions: Sequence[Decision]) -> None:
    for index, decision in enumerate(decisions):
        if index:
            say()
        print_decision(decision)
    if len(decisions) != 1:
        accepted = sum(decision.accepted for decision in decisions)
        refused = sum(map(is_refused, decisions))
        waiting = len(decisions) - accepted - refused
        if decisions:
            say()
        say(
            f"{accepted:,} accepted, ",
            f"{waiting:,} waiting, " * bool(waiting),
            f"{refused:,} refused",
        )


def print_decision(decision: Decision) -> None:
    print_placement(decision)
    if decision.accepted:
        _print_rejections("passed over", decision.rejections)
    _print_blocked(decision)


def print_placement(decision: Decision) -> None:
    """Where a workload is, or why it waits or was refused."""
    say(Styled(decision.workload, "strong"), ": ", *_outcome(decision))
    for line in _timing(decision):
        say(f"  {line}")
    if decision.replicas:
        rows = (row for replica in decision.replicas for row in _shard_rows(replica))
        print_table(_SHARD_HEADERS, rows, right=("CPUS", "MEMORY"), indent=2)
    if not decision.accepted:
        _print_rejections("reason", decision.rejections)
    for warning in decision.warnings:
        say(Styled(f"  note: {warning}", "notable"))


def print_explanation(decision: Decision, replica_id: str | None) -> None:
    """As `print_decision`, but replica by replica; or for the one that was asked about."""
    if replica_id:
        asked = (replica for replica in decision.replicas if replica.id == replica_id)
        replicas = tuple(replace(replica, rejections=decision.rejections) for replica in asked)
    else:
        replicas = decision.replicas
    explained = [replica for replica in replicas if replica.rejections]
    if explained:
        print_placement(decision)
    else:
        print_decision(decision)
    for replica in explained:
        say()
        say(f"  for replica {replica.id}:")
        _print_rejections("passed over", replica.rejections)
    if explained:
        _print_blocked(decision)
    if decision.trace_id:
        say(Styled(f"  trace {decision.trace_id}", "faint"))


def print_workloads(decisions: Sequence[Decision]) -> None:
    if not decisions:
        say("No workload is placed.")
        return
    rows = (
        [decision.workload, decision.owner, *row]
        for decision in decisions
        for row in _workload_rows(decision)
    )
    print_table(("NAME", "OWNER", *_SHARD_HEADERS), rows, right=("CPUS", "MEMORY"))


def _print_blocked(decision: Decision) -> None:
    if decision.blocked:
        say()
        if decision.dry_run:
            say("  it would wait, as a replacement would have no place:")
        else:
            say("  a replacement is due, and has no place yet:")
        _print_rejections("reason", decision.blocked)


def _counts(decision: Decision) -> str:
    """Only those that say more than the number of replicas does."""
    outdated = sum(replica.outdated for replica in decision.replicas)
    differs = decision.spec is not None and decision.wanted != len(decision.replicas)
    counts = {"ready": decision.ready, "degraded": decision.degraded, "outdated": outdated}
    words = [f"{decision.wanted:,} wanted"] * differs
    words += [f"{count:,} {word}" for word, count in counts.items() if count]
    return f" ({', '.join(words)})" if words else ""


def _outcome(decision: Decision) -> list[Styled | str]:
    if decision.released and not decision.accepted:
        return [Styled("released before it started", "bad")]
    if decision.waiting and not decision.accepted:
        verb = Styled("would wait" if decision.dry_run else "waiting", "notable")
        return [verb, f", number {decision.waiting.position:,} in line"]
    if decision.uid and decision.orphaned and not decision.accepted:
        return [Styled("orphaned: its lease ran out before it started", "bad")]
    if not decision.accepted:
        return [Styled("would be refused" if decision.dry_run else "refused", "bad")]
    if decision.released:
        return [Styled("released", "notable"), f"; it had {counted(decision.wanted, 'replica')}"]
    return [
        Styled("would be accepted" if decision.dry_run else "accepted", "good"),
        f", {counted(len(decision.replicas), 'replica')}{_counts(decision)}",
        Styled(", orphaned: its lease ran out" if decision.orphaned else "", "notable"),
    ]


def _timing(decision: Decision) -> Iterator[str]:
    """What the line and the time limit have in store for it."""
    if decision.preempted_by:
        yield f"preempted by {decision.preempted_by}"
    if waiting := decision.waiting:
        if decision.accepted:
            replicas = counted(waiting.replicas, "replica")
            yield f"waiting for {replicas}, number {waiting.position:,} in line"
        facts = [f"in line since {word_time(waiting.since)}"] * (not decision.dry_run)
        if waiting.expected_start:
            facts.append(f"expected to start {word_time(waiting.expected_start)}")
        if waiting.reserved:
            facts.append("room is reserved for it")
        if facts:
            yield "; ".join(facts)
        if waiting.victims:
            verb = "would preempt" if decision.dry_run else "asked to stop for it:"
            yield f"{verb} {word_some(waiting.victims)}"
    if decision.timed_out:
        yield "timed out: it has reached its time limit"
    elif decision.deadline:
        yield f"may run until {word_time(decision.deadline)}"


def word_some(names: Sequence[str], most: int = 5) -> str:
    more = len(names) - most
    return ", ".join(names[:most]) + (f" and {more:,} more" if more > 0 else "")


def _print_rejections(title: str, rejections: Iterable[Rejection]) -> None:
    rows = [(Styled(r.reason, "notable"), r.nodes or None, r.message) for r in rejections]
    if rows:
        print_table((title.upper(), "NODES", "WHY"), rows, right=("NODES",), indent=2)


def _workload_rows(decision: Decision) -> list[list[Cell]]:
    troubles = ["timed out"] * decision.timed_out + ["orphaned"] * decision.orphaned
    until = decision.deadline if not troubles else None
    rows = [row for replica in decision.replicas for row in _shard_rows(replica, troubles, until)]
    if decision.waiting:
        troubles.insert(0, f"waiting, number {decision.waiting.position:,} in line")
        troubles += [f"preempted by {decision.preempted_by}"] * bool(decision.preempted_by)
    if decision.waiting or not rows:
        rows.append([None, Styled(", ".join(troubles) or "-", "notable"), None, None, None, None])
    return rows


def _shard_rows(
    replica: Replica, troubles: Sequence[str] = (), until: datetime | None = None
) -> Iterator[list[Cell]]:
    notes = {
        f"preempted by {replica.preempted_by}": replica.preempted_by is not None,
        f"replaces {replica.replaces}": replica.replaces is not None,
        "outdated": replica.outdated,
        "degraded": replica.degraded,
    }
    words = [replica.state, *(note for note, applies in notes.items() if applies), *troubles]
    if until and replica.state != "stopping":
        words.append(f"until {word_time(until)}")
    troubled = replica.degraded or troubles or replica.state == "stopping"
    state = Styled(", ".join(words), "notable" if troubled else None)
    for shard in replica.shards:
        yield [
            replica.id,
            state,
            _where(shard),
            f"{shard.cpus:g}" if shard.cpus else None,
            format_bytes(shard.memory_bytes) if shard.memory_bytes else None,
            _cards(shard.gpus),
        ]


def _where(shard: Shard) -> str:
    notes = [f"agent {shard.agent}"] if shard.agent != shard.node else []
    notes += [shard.group] if shard.group else []
    notes += ["kept"] if shard.kept else []
    return f"{shard.node} ({', '.join(notes)})" if notes else shard.node


def _cards(cards: Sequence[GrantedCard]) -> str:
    """Cards that a cap holds to one limit are followed by that limit."""
    words: list[str] = []
    for limit, alike in groupby(cards, lambda c: c.limited_by and (c.limit_watts, c.limited_by)):
        words += map(_card, alike)
        if limit:
            words.append(f"({format_watts(limit[0] or 0)} by {limit[1]})")
    return " ".join(words)


def _card(card: GrantedCard) -> str:
    return card.id if card.share == "1" else f"{card.id}={card.share}"
