"""Tells when holds and timed caps start and end, and has meters follow a feed that goes out."""

from wattshed.messages import HoldStatus
from wattshed_services.allocator.engine.handlers import readings
from wattshed_services.allocator.engine.handlers.leader import LeaderState
from wattshed_services.allocator.engine.index.calendar import Calendar


def follow(leader: LeaderState) -> None:
    """A new leader tells nothing of what began before it."""
    before, now = leader.calendar, leader.index.calendar
    if before is None or before is now:
        return
    leader.calendar, was, has = now, _begun(before), _begun(now)
    for word, holds, others in (("ended", was, has), ("started", has, was)):
        for hold in (hold for key, hold in holds.items() if key not in others):
            kind = "cap" if hold.is_cap else "hold"
            why = f": {hold.reason}" if hold.reason else ""
            message = f"the {_noun(hold)} of {hold.domain} has {word}{why}"
            leader.notify(f"{kind}.{word}", message, domain=hold.domain)
    if turned := before.dark ^ now.dark:
        readings.follow_feeds(leader, turned)


def _begun(calendar: Calendar) -> dict[str, HoldStatus]:
    return {one.hold.id: one.hold for one in calendar.windows if one.start <= calendar.wall}


def _noun(hold: HoldStatus) -> str:
    if hold.is_cap:
        return "timed cap"
    return "outage" if hold.feed_out else "drain" if hold.drain else "hold"
