"""What a change does to the budgets, teams, policy and holds, as a receipt lists it."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import msgspec

from wattshed.errors import InvalidRequest
from wattshed.messages import Difference, Facility, HoldStatus
from wattshed.names import by_level_and_name, in_natural_order
from wattshed.units import parse_seconds, parse_watts
from wattshed_services.store.facility import Change, FacilityState

_LISTED_BYTES = 256 << 10  # a receipt must fit in one message
_ACTIONS = ("removed", "changed", "added")


@dataclass(frozen=True)
class Summary:
    """`holds` were made or lifted. `changes` is None where they are not known, or not listed."""

    holds: tuple[HoldStatus, ...] = ()
    changes: tuple[Difference, ...] | None = None
    more_changes: int = 0


def summarise(state: FacilityState, change: Change) -> Summary:
    """What `change` would do to `state`."""
    expired = set(change.expired)
    lifted = [state.holds[i] for i in change.lifted if i in state.holds and i not in expired]
    found = [
        *(between(state.settings, change.settings) if change.settings else ()),
        *(Difference("removed", _kind(hold), hold.domain, before=hold) for hold in lifted),
        *(Difference("added", _kind(hold), hold.domain, after=hold) for hold in change.held),
    ]
    found.sort(key=lambda difference: _ACTIONS.index(difference.action))
    holds = (*change.held, *lifted)
    room = _LISTED_BYTES - len(msgspec.json.encode(holds))
    listed = []
    for difference in found:
        room -= len(msgspec.json.encode(difference))
        if room < 0:
            break
        listed.append(difference)
    return Summary(holds, tuple(listed), len(found) - len(listed))


def between(before: Facility, after: Facility) -> Iterator[Difference]:
    """Every field but the budgets, teams and holds is policy. `15kW` does not differ from 15000."""
    for field in msgspec.structs.fields(Facility):
        old, new = getattr(before, field.name), getattr(after, field.name)
        if field.name not in ("budgets", "teams", "holds") and not _same(field.name, old, new):
            yield Difference("changed", "policy", field.encode_name, old, new)
    yield from _by_name("budget", before.budgets, after.budgets, by_level_and_name)
    yield from _by_name("team", before.teams, after.teams, in_natural_order)


def _by_name(
    kind: Literal["budget", "team"],
    before: Mapping[str, object],
    after: Mapping[str, object],
    order: Callable[[str], Any],
) -> Iterator[Difference]:
    names = [n for n in {**before, **after} if not _same(n, before.get(n), after.get(n))]
    for name in sorted(names, key=order):
        old, new = before.get(name), after.get(name)
        action: Any = "removed" if new is None else "added" if old is None else "changed"
        yield Difference(action, kind, name, old, new)


def _kind(hold: HoldStatus) -> Literal["hold", "timed_cap"]:
    return "timed_cap" if hold.is_cap else "hold"


def _same(name: str, old: Any, new: Any) -> bool:
    if old == new:
        return True
    if isinstance(old, msgspec.Struct) and isinstance(new, msgspec.Struct):
        return all(_same(f, getattr(old, f), getattr(new, f)) for f in old.__struct_fields__)
    if isinstance(old, str | int | float) and isinstance(new, str | int | float):
        parse = parse_watts if name.endswith("watts") else parse_seconds
        with contextlib.suppress(InvalidRequest):
            return parse(old) == parse(new)
    return False
