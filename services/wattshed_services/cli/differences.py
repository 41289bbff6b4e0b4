"""Prints what a facility change did, or would do."""

from collections import Counter
from typing import Any

import msgspec

from wattshed.messages import Difference, HoldStatus, Receipt, Team
from wattshed.units import MILLI, counted, format_milli, milliwatts
from wattshed_services.cli.domains import word_kind, word_level, word_period
from wattshed_services.cli.output import Cell, Styled, print_table, say
from wattshed_services.cli.teams import word_team


def print_changes(receipt: Receipt) -> None:
    if receipt.changes:
        print_table(("CHANGE", "KIND", "NAME", "DETAIL"), map(_row, receipt.changes))
    if receipt.more_changes:
        say(f"and {counted(receipt.more_changes, 'more change')}")


def count_changes(receipt: Receipt) -> str:
    """As in "20 budgets removed, 1 setting changed"."""
    if receipt.changes is None:
        return "what changed is no longer known"
    counts = Counter((change.action, change.kind) for change in receipt.changes)
    parts = [
        f"{counted(count, 'setting' if kind == 'policy' else kind.replace('_', ' '))} {action}"
        for (action, kind), count in counts.items()
    ]
    if receipt.more_changes:
        parts.append(counted(receipt.more_changes, "more change"))
    return ", ".join(parts) or "nothing to change"


def word_hold(hold: HoldStatus) -> str:
    what = f"{hold.id} at {word_level(hold)}" if hold.is_cap else f"{word_kind(hold)} {hold.id}"
    words = (what, hold.who and f"by {hold.who}", word_period(hold))
    return " ".join(filter(None, words)) + (f": {hold.reason}" if hold.reason else "")


def _row(change: Difference) -> list[Cell]:
    action = Styled(change.action, "bad" if change.action == "removed" else None)
    sides = (side for side in (change.before, change.after) if side is not None)
    if change.kind in ("hold", "timed_cap"):
        words = [word_hold(msgspec.convert(side, HoldStatus)) for side in sides]
    elif change.kind == "budget":
        words = [", ".join(f"{k} {_value(k, v)}" for k, v in side.items()) for side in sides]
    elif change.kind == "team":
        words = [word_team(msgspec.convert(side, Team)) for side in sides]
    else:
        words = [_value(change.name, side) for side in (change.before, change.after)]
    return [action, change.kind.replace("_", " "), change.name, " -> ".join(words)]


def _value(key: str, value: Any) -> str:
    if value is None:
        return "none"
    if isinstance(value, bool):
        return str(value).lower()
    if key.endswith("watts"):
        # Every digit, as a cap that goes from 15,000 to 15,040 W must show a difference.
        exact = milliwatts(value)
        in_kilowatts = exact >= MILLI * MILLI and not exact % MILLI
        return f"{format_milli(exact // MILLI)} kW" if in_kilowatts else f"{format_milli(exact)} W"
    return str(value).removesuffix(".0")
