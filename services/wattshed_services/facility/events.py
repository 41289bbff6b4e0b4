"""Words a change of the facility, for those who listen and for the history."""

from datetime import datetime

from wattshed.messages import Caps, Difference, Event, Facility, Hold, HoldRef, Labels, TimedCap
from wattshed.units import counted, format_watts, parse_watts
from wattshed_services.facility.changes import Outcome
from wattshed_services.store.entries import encode
from wattshed_services.store.facility import Change
from wattshed_services.store.history import Happened, within

AnyRequest = Facility | Caps | Hold | TimedCap | HoldRef | Labels

_NAMED = 3
_MOST_ASKED_BYTES = 64 << 10


def as_history(
    event: Event, request: AnyRequest, path: str, who: str | None, outcome: Outcome, room: int
) -> Happened:
    """What is stored with a change. Each part that would not fit beside it is left out."""
    assert outcome.change is not None
    changes, part = outcome.summary.changes or (), (room - len(encode(outcome.change))) / 8
    domains = _domains(outcome.change, changes)
    return Happened(
        *(0, outcome.change.revision, event.time.timestamp()),
        event.kind,
        event.message + _in_brief(request, outcome.change, changes),
        event.trace_id,
        getattr(request, "who", None) or who,
        path,
        within(request, min(part, _MOST_ASKED_BYTES)),
        domains if len(encode(domains)) <= part else (),
        within(changes, 2 * part),
    )


def _domains(change: Change, changes: tuple[Difference, ...]) -> list[str]:
    named = (one.name for one in changes if one.kind in ("budget", "hold", "timed_cap"))
    held, labelled = (hold.domain for hold in change.held), (f"node:{n}" for n in change.labels)
    return list(dict.fromkeys([*named, *held, *labelled]))


def _in_brief(request: AnyRequest, change: Change, changes: tuple[Difference, ...]) -> str:
    """The first few things that changed, where the event's message names none."""
    if isinstance(request, Labels):
        pairs = (f"{k}={v}" for labels in change.labels.values() for k, v in labels.items())
        words = list(dict.fromkeys(pairs))
    elif isinstance(request, Facility | Caps):
        words = list(map(_word, changes))
    else:
        return ""
    more = f", and {len(words) - _NAMED:,} more" if len(words) > _NAMED else ""
    return f" ({', '.join(words[:_NAMED])}{more})" if words else ""


def _word(one: Difference) -> str:
    if one.kind == "budget":
        before, after = (b and parse_watts(b.cap_watts) for b in (one.before, one.after))
        if after and after != before:
            was = f" from {format_watts(before)}" if before else ""
            return f"{one.name} capped{was} to {format_watts(after)}"
    return f"{one.kind.replace('_', ' ')} {one.name} {one.action}"


def as_event(request: AnyRequest, now: datetime, trace_id: str | None) -> Event:
    domain: str | None = None
    match request:
        case Facility(budgets=budgets, holds=holds, timed_caps=timed_caps):
            kind, message = "applied", f"applied; budgets: {len(budgets)}, holds: {len(holds)}"
            message += f", timed caps: {len(timed_caps)}" if timed_caps else ""
        case Caps(caps=caps):
            kind, message = "applied", f"set the caps of {counted(len(caps), 'domain')}"
        case Hold(domain=domain, drain=drain, who=who, reason=reason):
            kind = "held"
            what = "a drain of" if drain else "an outage of" if request.feed_out else "a hold on"
            message = f"{what} {', '.join(request.domains)}{_credit(who, reason)}"
        case TimedCap(domain=domain, watts=watts, percent=percent, who=who, reason=reason):
            level = f"{percent:g}%" if watts is None else format_watts(parse_watts(watts))
            kind, message = "capped", f"a timed cap of {level} on {domain}{_credit(who, reason)}"
        case HoldRef(domain=domain, id=hold_id, active=active):
            kind, every = "released", f"every {'active ' if active else ''}hold and timed cap"
            message = f"lifted {f'the hold {hold_id}' if hold_id else every} on {domain}"
        case Labels(nodes=nodes):
            kind, message = "labelled", f"set the labels of {len(nodes):,} nodes"
            if len(nodes) == 1:
                domain = f"node:{next(iter(nodes))}"
                message = f"set the labels of {domain}"
    return Event(f"facility.{kind}", now, message, domain=domain, trace_id=trace_id)


def _credit(who: str, reason: str) -> str:
    return (f" by {who}" if who else "") + (f": {reason}" if reason else "")
