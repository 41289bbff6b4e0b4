"""Keeps the index up with the streams, on a thread of its own so that the bus stays served."""

import asyncio
import contextlib
import sqlite3
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import TypeVar

from wattshed.errors import Unavailable
from wattshed_services.history.database import is_damage, open_database
from wattshed_services.history.index import Index, digest_of
from wattshed_services.runtime.logs import get_logger
from wattshed_services.store.history import Forget, Lane
from wattshed_services.store.history_streams import HistoryStreams
from wattshed_services.store.streams import Info

log = get_logger(__name__)

T = TypeVar("T")

_COMMIT_SECONDS = 5.0
_REST_FACTOR = 20
"""A commit saves who holds what, so in a large hall there are fewer."""
_PRUNE_SECONDS = 1.0


class Follower:
    def __init__(self, streams: HistoryStreams, path: Path | None) -> None:
        self._streams, self._path = streams, path
        self._thread = ThreadPoolExecutor(1, "index")
        self._index = Index(open_database(path))
        self._catching_up = asyncio.Lock()
        self._commit_at = self._prune_at = 0.0
        self.behind = 0
        """The messages that are yet to be indexed."""

    @contextlib.asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        try:
            yield
        finally:
            self._index.database.interrupt()
            self._thread.shutdown(cancel_futures=True)
            self._index.database.close()

    async def use(self, job: Callable[[Index], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, self._guarded, job)

    async def catch_up(self) -> bool:
        """Index all that is stored now. False if there are no streams."""
        async with self._catching_up:
            infos = await self._streams.infos()
            for lane, info in infos.items():
                if not await self._is_the_same_stream(lane, info):
                    log.warning("a stream of the history was replaced; rebuilding the index")
                    await self.use(lambda _: self._reopen(afresh=True))
            for lane, info in infos.items():
                await self._read(lane, info)
            if time.monotonic() > self._prune_at:
                began = time.monotonic()
                for lane, info in infos.items():
                    await self._prune(lane, info)
                self._prune_at = _after_a_rest(began, _PRUNE_SECONDS)
            await self.use(self._commit_if_due)
            return bool(infos)

    async def _read(self, lane: Lane, info: Info) -> None:
        index, last = self._index, info.state.last_seq
        cursor, first = index.cursors[lane], max(info.state.first_seq, 1)
        cursor.created = info.created
        if lane is Lane.MAIN and 0 < cursor.sequence < first - 1:
            log.warning("the stream dropped messages before they were indexed")
            await self.use(lambda index: index.book.follow(Forget(0, 0, index.book.time)))
        cursor.sequence = max(cursor.sequence, first - 1)
        self.behind = max(last - cursor.sequence, 0)
        async for messages in self._streams.read(lane, cursor.sequence + 1, last):
            await self.use(partial(self._take, index, lane, messages))
            self.behind = last - cursor.sequence
        self.behind = 0

    def _take(
        self, began_with: Index, lane: Lane, messages: list[tuple[int, bytes]], index: Index
    ) -> None:
        if index is not began_with:
            raise Unavailable("the index is being read afresh; try again", "starting")
        index.take(lane, messages)
        self._commit_if_due(index)

    async def _is_the_same_stream(self, lane: Lane, info: Info) -> bool:
        """Replicas of one stream may differ on when it was made, so then a message decides."""
        cursor = self._index.cursors[lane]
        if not cursor.sequence or info.created == cursor.created:
            return True
        message = await self._streams.streams[lane].get(seq=cursor.sequence)
        return message is not None and digest_of(message.data) == cursor.digest

    async def _prune(self, lane: Lane, info: Info) -> None:
        if (first := info.state.first_seq) > self._index.cursors[lane].pruned_to:
            message = await self._streams.streams[lane].get(seq=first)
            if message or first > info.state.last_seq:
                await self.use(
                    lambda index: index.prune(lane, first, message.data if message else None)
                )

    def _commit_if_due(self, index: Index) -> None:
        if index.database.in_transaction and (began := time.monotonic()) > self._commit_at:
            index.commit()
            self._commit_at = _after_a_rest(began, _COMMIT_SECONDS)

    def _guarded(self, job: Callable[[Index], T]) -> T:
        """After a failure, memory may be ahead of the file, so both go back to the last commit."""
        try:
            return job(self._index)
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_INTERRUPT:
                raise Unavailable("the history service is stopping") from None
            self._reopen(afresh=is_damage(error))
            raise Unavailable(
                f"the history's index failed ({error}); check that its disk has room"
            ) from None

    def _reopen(self, afresh: bool) -> None:
        self._index.database.close()
        self._index = Index(open_database(self._path, afresh=afresh))


def _after_a_rest(began: float, least_seconds: float) -> float:
    now = time.monotonic()
    return now + max(least_seconds, _REST_FACTOR * (now - began))
