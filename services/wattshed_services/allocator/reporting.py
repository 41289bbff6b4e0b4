"""Tells of finished work in its trace and in the log."""

import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import Link, NonRecordingSpan, Span, SpanKind

from wattshed import subjects
from wattshed._transport import traces
from wattshed.errors import WattshedError
from wattshed.messages import Decision, Event, Limits, WorkloadRef
from wattshed_services.allocator.engine.io import Output
from wattshed_services.allocator.engine.model.records import RejectionRecord
from wattshed_services.allocator.work import Work
from wattshed_services.runtime import logs

log = logs.get_logger(__name__)

DECIDING = {
    route.path: route.path.removeprefix("workload.")
    for route in (
        subjects.PLACE,
        subjects.DRY_RUN,
        subjects.ADOPT,
        subjects.SCALE,
        subjects.REPLACE,
    )
}
"""The requests that can be refused, each with the name of its operation."""

_WARNINGS = ("node.lost", "node.conflict", "meter.stale", "limits.ignored")
_NODES_NAMED = 32
_NO_SPAN_ID = "f" * 16
_CAP_TERMS = ("cap", "limit", "planned", "excess", "earlier", "shard")


class Append(NamedTuple):
    """The write that some work waited for. Times are in nanoseconds since 1970."""

    sequence: int
    started_ns: int
    ended_ns: int

    @classmethod
    def just_ended(cls, sequence: int, seconds: float) -> "Append":
        now = time.time_ns()
        return cls(sequence, now - round(seconds * 1e9), now)


def outcome_of(decision: Decision) -> str:
    return "accepted" if decision.accepted else "queued" if decision.waiting else "refused"


def main_reason(refusal: Decision) -> str:
    """The first that is given. That too few nodes were left mostly follows from another."""
    reasons = (rejection.reason for rejection in refusal.rejections)
    return next((reason for reason in reasons if reason != "too_few_nodes"), "too_few_nodes")


def describe(span: Span, work: Work, append: Append) -> None:
    """Fill in a span that is being recorded."""
    _add_append(span, append, len(work.output.records))
    _add_turns(span, work.output, append.ended_ns)
    if isinstance(work.reply, WattshedError):
        traces.mark_failed(work.reply, span)
    if isinstance(work.reply, Decision):
        span.set_attribute("wattshed.workload", work.reply.workload)
        if work.reply.uid:
            span.set_attribute("wattshed.uid", work.reply.uid)
        if work.route and work.route.path in DECIDING:
            _describe_decision(span, work.reply, work.output.watts)
            if not work.reply.accepted:
                _describe_refusal(span, work.reply, work.output.rejections)
    elif isinstance(work.message, WorkloadRef):
        span.set_attribute("wattshed.workload", work.message.name)


def describe_commands(span: Span, commands: Sequence[Limits]) -> None:
    if span.is_recording():
        span.set_attribute("wattshed.nodes", [one.node for one in commands[:_NODES_NAMED]])
        span.set_attribute("wattshed.node_count", len(commands))
        span.set_attribute("wattshed.watts", float(sum(sum(c.limits.values()) for c in commands)))
        span.set_attribute("wattshed.limits.revision", max(one.revision for one in commands))


def log_events(events: Iterable[Event]) -> None:
    with logs.together():
        logger = log.bind()  # once, where the module's logger would do so for each line
        for event in events:
            if decision := event.decision:
                logger.info(
                    event.kind,
                    text=event.message,
                    workload=decision.workload,
                    reasons=[rejection.reason for rejection in decision.rejections],
                    trace_id=event.trace_id,
                )
            elif event.kind != "beat":
                write = logger.warning if event.kind in _WARNINGS else logger.info
                write(event.kind, text=event.message, domain=event.domain, trace_id=event.trace_id)


def _add_append(span: Span, append: Append, records: int) -> None:
    attributes = {"wattshed.ledger.sequence": append.sequence, "wattshed.ledger.records": records}
    within = trace.set_span_in_context(span)
    traces.tracer.start_span(
        "append ledger", within, SpanKind.CLIENT, attributes, start_time=append.started_ns
    ).end(append.ended_ns)


def _add_turns(span: Span, output: Output, ended_ns: int) -> None:
    """A wait or a preemption belongs to its workload's trace, and links to what brought it on."""
    links = [Link(span.get_span_context())]
    for wait in output.waits:
        attributes = {"wattshed.workload": wait.workload, "wattshed.team": wait.team}
        within, started_ns = _trace_of(wait.trace_id, span), ended_ns - round(wait.seconds * 1e9)
        traces.tracer.start_span(
            "wait in line", within, attributes=attributes, links=links, start_time=started_ns
        ).end(ended_ns)
    for one in output.evictions:
        attributes = {"wattshed.workload": one.workload, "wattshed.team": one.team}
        attributes["wattshed.preempted_by"] = one.by
        for name, trace_id in (("preempted", one.trace_id), ("preempt", one.by_trace_id)):
            within = _trace_of(trace_id, span)
            traces.tracer.start_span(name, within, attributes=attributes, links=links).end()


def _trace_of(trace_id: str | None, otherwise: Span) -> Context:
    """The ledger keeps no span's id, so the parent that this names is not in the trace."""
    if trace_id in (None, traces.trace_id(otherwise)):
        return trace.set_span_in_context(otherwise)
    parent = traces.span_context(f"00-{trace_id}-{_NO_SPAN_ID}-01")
    return trace.set_span_in_context(NonRecordingSpan(parent))


def _describe_decision(span: Span, decision: Decision, watts: float) -> None:
    nodes = _distinct(shard.node for replica in decision.replicas for shard in replica.shards)
    span.set_attributes(
        {
            "wattshed.outcome": outcome_of(decision),
            "wattshed.reasons": _distinct(rejection.reason for rejection in decision.rejections),
            "wattshed.domains": _distinct(rejection.domain for rejection in decision.rejections),
            "wattshed.nodes": nodes[:_NODES_NAMED],
            "wattshed.watts": float(watts),
        }
    )


def _describe_refusal(span: Span, decision: Decision, records: tuple[RejectionRecord, ...]) -> None:
    span.set_attribute("wattshed.reason", main_reason(decision))
    for rejection in decision.rejections:
        span.add_event(
            "rejection",
            {
                "wattshed.reason": rejection.reason,
                "wattshed.domain": rejection.domain or "",
                "wattshed.node_count": rejection.nodes,
                "wattshed.message": rejection.message,
            },
        )
    if nearest := next((record for record in records if record.kind == "power_cap"), None):
        span.set_attribute("wattshed.power.domain", nearest.domain or "")
        for term, watts in zip(_CAP_TERMS, nearest.numbers, strict=False):
            span.set_attribute(f"wattshed.power.{term}_watts", float(watts))
    for record in records:
        if record.cause and (cause := traces.span_context(record.cause)).is_valid:
            reason = record.kind.partition(".")[0]
            span.add_link(
                cause, {"wattshed.reason": reason, "wattshed.domain": record.domain or ""}
            )


def _distinct(words: Iterable[str | None]) -> list[str]:
    return [word for word in dict.fromkeys(words) if word]
