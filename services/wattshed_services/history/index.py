"""Puts the streams' messages into the index. What is committed always ends with a whole message."""

import hashlib
import sqlite3
import time
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

from wattshed_services.history import power
from wattshed_services.history.loads import Account
from wattshed_services.history.usage_book import HOUR, UsageBook
from wattshed_services.store.entries import encode
from wattshed_services.store.history import (
    NOTHING,
    REFUSED,
    Forget,
    Happened,
    Item,
    Lane,
    NodeState,
    unpack,
)

_TERMS_REMEMBERED = 1_000
_JOINING_SECONDS = 60
_RETRY_SECONDS = 60
"""Within this time, the same request that is refused again is a retry after a lost answer."""

SPAN_COLUMNS = "?, ?, ?, ?, ?, ?, ?, ?, ?, ?"


class Cursor(msgspec.Struct):
    """How far one stream has been read. `highest` is by term: the number of its last item."""

    sequence: int = 0
    digest: bytes = b""
    created: str = ""
    pruned_to: int = 1
    highest: dict[int, int] = {}

    def admit(self, item: Item) -> bool:
        """False for a copy of an item, and for one that comes after it was given up."""
        if item.number <= self.highest.get(item.term, 0):
            return False
        if isinstance(item, Forget):
            for term, number in item.given_up.items():
                self.highest[term] = max(number, self.highest.get(term, 0))
        self.highest[item.term] = item.number
        return True


def digest_of(message: bytes) -> bytes:
    return hashlib.blake2b(message, digest_size=16).digest()


class Index:
    """One thread at a time may use it. It reads what it has written, committed or not."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self.database = database
        saved = dict(database.execute("SELECT key, value FROM saved"))
        self.cursors = [Cursor() for _ in Lane]
        if "cursors" in saved:
            self.cursors = msgspec.msgpack.decode(saved["cursors"], type=list[Cursor])
        self.book = UsageBook(saved.get("book"))
        self.kept_from: float = saved.get("kept_from", 0)
        """The time before which the main stream has dropped its messages."""
        self.places: dict[tuple[str, ...], int] = {
            msgspec.msgpack.decode(domains, type=tuple[str, ...]): place
            for place, domains in database.execute("SELECT id, domains FROM places")
        }
        (last,) = database.execute("SELECT max(id) FROM events").fetchone()
        self._last_id: int = last or 0

    def take(self, lane: Lane, messages: Iterable[tuple[int, bytes]]) -> None:
        cursor, book, hour = self.cursors[lane], self.book, self.book.time // HOUR
        events: list[tuple[Any, ...]] = []
        links: list[tuple[int, float, int]] = []
        located: list[NodeState] = []
        for sequence, message in messages:
            for item in unpack(message):
                if not cursor.admit(item):
                    continue
                if not isinstance(item, Happened):
                    if isinstance(item, NodeState) and len(book.place_of(f"node:{item.name}")) == 1:
                        located.append(item)
                    book.follow(item)
                elif not (item.request_id and self._is_retry(item, events)):
                    events.append(self._row(item, sequence))
                    places = {self._place(book.place_of(domain)) for domain in item.domains}
                    links += [(place, item.time, self._last_id) for place in places]
            cursor.sequence, cursor.digest = sequence, digest_of(message)
        while len(cursor.highest) > _TERMS_REMEMBERED:
            del cursor.highest[next(iter(cursor.highest))]
        self._insert(events)
        self.database.executemany("INSERT OR IGNORE INTO event_places VALUES (?, ?, ?)", links)
        for node in located:
            self._link_its_joining(node)
        self.add_spans("spans", book.spans)
        power.add(self.database, book.samples)
        book.spans, book.samples = [], []
        if book.time // HOUR != hour:
            power.thin(self.database, book.time)

    def add_spans(self, table: str, spans: Iterable[Account]) -> None:
        rows = [
            (
                *(one.start, one.end, one.kind, one.tenant.team, one.tenant.user),
                *(one.tenant.workload, self._place(one.domains), one.holding.gpus),
                *(one.measured_joules, one.planned_joules),
            )
            for one in spans
            if one.end > one.start
            and not one.tenant.uses_nothing
            and (one.holding.gpus or one.measured_joules or one.planned_joules)
        ]
        self.database.executemany(f"INSERT INTO {table} VALUES ({SPAN_COLUMNS})", rows)

    def prune(self, lane: Lane, sequence: int, first: bytes | None) -> None:
        """Drop what is older than the `first` message that a stream still has, or with None all."""
        self.cursors[lane].pruned_to = sequence
        # A change of the facility has the time when it was stored, which may be long before.
        times = (item.time for item in unpack(first or b"") if not _is_of_facility(item))
        if (horizon := next(times, None) if first else time.time()) is None:
            return
        if lane is Lane.REFUSALS:
            where = "kind = :refused AND time < :horizon"
        else:
            where, self.kept_from = "+kind != :refused AND time < :horizon", horizon
            self.database.execute("DELETE FROM spans WHERE end < ?", (horizon,))
            power.prune(self.database, horizon)
        names = {"refused": REFUSED, "horizon": horizon}
        self.database.execute(
            "DELETE FROM event_places WHERE place IN (SELECT id FROM places) AND time < :horizon "
            f"AND EXISTS (SELECT 1 FROM events WHERE id = event AND {where})",
            names,
        )
        self.database.execute(f"DELETE FROM events WHERE {where}", names)

    def commit(self) -> None:
        saved = {
            "cursors": encode(self.cursors),
            "book": self.book.save(),
            "kept_from": self.kept_from,
        }
        self.database.executemany("INSERT OR REPLACE INTO saved VALUES (?, ?)", saved.items())
        self.database.commit()

    def _link_its_joining(self, node: NodeState) -> None:
        """That a node has joined is told a moment before where it lies."""
        if node.domains and (alone := self.places.get(node.domains[-1:])):
            self.database.execute(
                "INSERT OR IGNORE INTO event_places "
                "SELECT ?, time, event FROM event_places WHERE place = ? AND time > ?",
                (self._place(node.domains), alone, node.time - _JOINING_SECONDS),
            )

    def _place(self, domains: tuple[str, ...]) -> int:
        if (place := self.places.get(domains)) is None:
            place = self.places[domains] = len(self.places) + 1
            self.database.execute("INSERT INTO places VALUES (?, ?)", (place, encode(domains)))
        return place

    def _row(self, event: Happened, sequence: int) -> tuple[Any, ...]:
        self._last_id += 1
        detail = _blob(event.detail)
        is_placement = detail and event.workload and event.kind != REFUSED
        return (
            *(self._last_id, event.time, event.kind, event.message, event.who, event.request),
            *(_blob(event.asked), event.trace_id, event.workload, event.uid, event.team),
            *(event.user, encode(event.domains), event.request_id),
            *((None, sequence) if is_placement else (detail, None)),
        )

    def _insert(self, events: Sequence[tuple[Any, ...]]) -> None:
        self.database.executemany(f"INSERT INTO events VALUES ({', '.join('?' * 16)})", events)

    def _is_retry(self, refusal: Happened, unwritten: list[tuple[Any, ...]]) -> bool:
        self._insert(unwritten)
        unwritten.clear()
        earlier = self.database.execute(
            "SELECT 1 FROM events INDEXED BY events_by_request "
            "WHERE request_id = ? AND time > ? AND workload = ? AND asked IS ?",
            (
                refusal.request_id,
                refusal.time - _RETRY_SECONDS,
                refusal.workload,
                _blob(refusal.asked),
            ),
        )
        return earlier.fetchone() is not None


def _is_of_facility(item: object) -> bool:
    return isinstance(item, Happened) and item.kind.startswith("facility.")


def _blob(raw: msgspec.Raw) -> bytes | None:
    return None if raw == NOTHING else bytes(raw)
