"""Prints what a hold, a feed outage or a timed cap would do."""

from collections.abc import Sequence

from wattshed.messages import CapPreview, FeedLoad, Hold, HoldPreview
from wattshed.units import counted, format_watts
from wattshed_services.cli.domains import print_moves
from wattshed_services.cli.output import Cell, Styled, print_table, say

_FIRST_STEP = {
    "waiting": "would wait for others of its workload",
    "replacing": "would stop once its replacement is ready",
    "stopping": "would be asked to stop",
    "blocked": "would stay, as there is no room elsewhere",
}


def print_preview(preview: HoldPreview, hold: Hold) -> None:
    say(
        Styled(", ".join(hold.domains), "strong"),
        f": would close {counted(preview.nodes, 'node')}",
        " with no other feed" if hold.feed_out else "",
        f", where {counted(preview.replicas, 'replica')} would ",
        "have to move" if preview.drain else "lose power" if hold.feed_out else "stay",
    )
    if preview.drain:
        print_moves(preview.drain, _FIRST_STEP)
    if preview.drain and preview.drain.stranded:
        stranded = counted(preview.drain.stranded, "replica")
        say(Styled(f"{stranded} would stop with nowhere to go (break_first)", "bad"))
    if preview.feeds:
        _print_feeds(preview.feeds)


def _print_feeds(feeds: Sequence[FeedLoad]) -> None:
    if any(feed.over for feed in feeds):
        answer = Styled("no", "bad")
    elif any(feed.limit_watts is None for feed in feeds):
        answer = Styled("not known, as a feed has no budget", "notable")
    else:
        answer = Styled("yes", "good")
    say("Does the other side carry it? ", answer)
    figures = ("WOULD CARRY", "LIMIT")
    print_table(("FEED", *figures, "STATE"), map(_feed_row, feeds), right=figures, indent=2)


def _feed_row(feed: FeedLoad) -> list[Cell]:
    carried = format_watts(feed.counted_watts)
    if feed.limit_watts is None:
        return [feed.domain, carried, None, "no budget"]
    gap = format_watts(abs(feed.limit_watts - feed.counted_watts))
    state = Styled(f"{gap} over", "bad") if feed.over else Styled(f"{gap} to spare", None)
    return [feed.domain, carried, format_watts(feed.limit_watts), state]


def print_cap_preview(preview: CapPreview) -> None:
    outcome = Styled("would be met", "good")
    if preview.over_watts:
        outcome = Styled(f"would be missed by {format_watts(preview.over_watts)}", "bad")
    limit = format_watts(preview.limit_watts)
    say(Styled(preview.domain, "strong"), f": a limit of {limit} ", outcome)
    steps = ((step, format_watts(watts)) for step, watts in preview.steps())
    print_table(("STEP", "MAY DRAW"), steps, right=("MAY DRAW",), indent=2)
    if preview.victims:
        say()
        rows = ((v.workload, v.replica, v.priority, format_watts(v.watts)) for v in preview.victims)
        figures = ("PRIORITY", "FREES")
        print_table(("WOULD STOP", "REPLICA", *figures), rows, right=figures, indent=2)
    if preview.more_victims:
        say(f"  and {preview.more_victims:,} more")
