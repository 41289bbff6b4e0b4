"""Cuts a listing, or what a search has found, into pages that each fit one message."""

import heapq
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from wattshed import messages as m
from wattshed_services.allocator.engine.handlers.leader import LeaderState

Item = TypeVar("Item")

_as_json = msgspec.json.Encoder().encode


def next_page(
    leader: LeaderState,
    query: m.Listing,
    keys: Iterable[str],
    view: Callable[[str], Item],
    notes: tuple[str, ...] = (),
) -> m.Page[Item]:
    after = query.after or ""
    due = heapq.nsmallest(query.limit + 1, (key for key in keys if key > after))
    return fill(leader, query, due, view, notes)


def fill(
    leader: LeaderState,
    query: m.Listing,
    due: list[str],
    view: Callable[[str], Item],
    notes: tuple[str, ...] = (),
) -> m.Page[Item]:
    """As many of the keys that are `due` as the limit and one message allow."""
    return _filled(leader, m.Page((), None, notes), due, query.limit, view)


def start_of(query: m.Listing, total: int) -> int:
    """A list may shrink while someone is on its last page."""
    offset = query.offset or 0
    return offset if offset < total else max(total - 1, 0) // query.limit * query.limit


def of_search(
    leader: LeaderState,
    query: m.Listing,
    found: Sequence[str],
    known: int,
    view: Callable[[str], Item],
    notes: tuple[str, ...] = (),
    counts: dict[str, float] | None = None,
    widen: Callable[[Sequence[str]], list[str]] = list,
) -> m.Page[Item]:
    """`widen` adds to the page's keys those that are shown with them."""
    start = start_of(query, len(found))
    empty: m.Page[Item] = m.Page((), None, notes, start, len(found), known, counts)
    return of_keys(leader, query, empty, widen(found[start : start + query.limit]), view)


def of_keys(
    leader: LeaderState,
    query: m.Listing,
    empty: m.Page[Item],
    keys: list[str],
    view: Callable[[str], Item],
) -> m.Page[Item]:
    """A search's page of just these keys, or the rest of it."""
    if query.after is not None:
        keys = keys[keys.index(query.after) + 1 :] if query.after in keys else []
    return _filled(leader, empty, keys, len(keys), view)


def _filled(
    leader: LeaderState, empty: m.Page[Item], due: list[str], most: int, view: Callable[[str], Item]
) -> m.Page[Item]:
    items: list[Item] = []
    room = leader.surroundings.max_bytes - len(_as_json(empty))
    for key in due[:most]:
        item = view(key)
        room -= len(_as_json(item)) + 1
        if items and room < len(_as_json(key)):  # the last key is sent as `next`
            break
        items.append(item)
    last = due[len(items) - 1] if len(items) < len(due) else None
    return replace(empty, items=tuple(items), next=last)
