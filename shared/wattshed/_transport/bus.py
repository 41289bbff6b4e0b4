"""Typed messages over a connection: publish, request, listen and serve."""

import asyncio
import contextlib
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, Generic, TypeVar

import msgspec
import nats.errors
from nats.aio.msg import Msg

from wattshed._input.json_reader import parse_json
from wattshed._input.strict import convert
from wattshed._transport import quorum, traces
from wattshed._transport.connection import SUBJECT_BYTES, Connection, NoAnswer
from wattshed._transport.who import as_headers
from wattshed.errors import InvalidRequest, Unavailable, WattshedError, error_for
from wattshed.messages import ErrorDetail, ErrorReply
from wattshed.messages._base import checked
from wattshed.options import BusOptions
from wattshed.subjects import Route

Message = TypeVar("Message")
Reply = TypeVar("Reply")

encode = msgspec.json.Encoder().encode

_decoder: Callable[[Any], msgspec.json.Decoder[Any]] = cache(msgspec.json.Decoder)
_MOST_IN_SERVICE = 1_024
_PRIVILEGED = re.compile(r"\$|[a-z0-9][^.]*\.(v\d+|store)\.")
"""The server's own subjects, and those of any cell."""


def decode(data: bytes, kind: type[Message]) -> Message:
    try:
        message: Message = _decoder(kind).decode(data or b"{}")
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        # The slow way forgives spelling, and words the error.
        return convert(checked("the message", parse_json, data or b"{}"), kind)
    return message


class Unanswered(Unavailable):
    """No `service` answered. `diagnosis.explain` may know why."""

    def __init__(self, cause: NoAnswer, service: str) -> None:
        super().__init__(f"{cause}; is the {service} service running?")
        self.service = service


@dataclass(slots=True)
class Delivery(Generic[Message]):
    """A message that arrived, and the way to answer it."""

    message: Message
    subject: str
    headers: dict[str, str] | None
    inbox: str


class Bus(Connection):
    """A connection to one cell. It leaves a server that fails its `quorum_test`."""

    def __init__(self, options: BusOptions, name: str, who: str | None = None) -> None:
        super().__init__(options, name)
        self._who = as_headers(who)
        self.quorum_test: quorum.Test = quorum.hears_the_leader
        self._staying: asyncio.Task[None] | None = None

    async def open(self, *, wait: bool) -> None:
        await super().open(wait=wait)
        self._staying = asyncio.create_task(quorum.stay_with_quorum(self, lambda: self.quorum_test))

    async def close(self) -> None:
        staying, self._staying = self._staying, None
        while staying and staying.cancel():
            await asyncio.wait([staying], timeout=1)
        await super().close()

    async def publish(
        self,
        route: Route[Message, Any],
        message: Message,
        name: str = "",
        headers: dict[str, str] | None = None,
    ) -> None:
        """Send and expect no answer. `name` fills the route's wildcard."""
        subject = route.subject(self.options.prefix, name)
        await self.send(subject, encode(message), headers or traces.headers())

    async def request(
        self, route: Route[Message, Reply], message: Message, name: str = "", timeout: float = 2
    ) -> Reply:
        """One attempt. An error reply is raised as its exception."""
        subject = route.subject(self.options.prefix, name)
        with traces.sending(route.pattern(self.options.prefix)):
            headers = (traces.headers() or {}) | self._who
            try:
                answer = await self.ask(subject, encode(message), headers or None, timeout)
            except NoAnswer as error:
                raise Unanswered(error, route.receiver) from None
        if answer.data.startswith(b'{"error"'):
            detail = decode(answer.data, ErrorReply).error
            raise error_for(detail.code, detail.message, detail.retry)
        return decode(answer.data, route.reply)

    async def answer(self, inbox: str, reply: object) -> None:
        """Reply, if an answer was asked for. An error goes as an error reply."""
        if not inbox:
            return
        # Else a sender could name the ledger as its inbox, and write there with our rights.
        if (
            _PRIVILEGED.match(inbox)
            or len(inbox.encode()) > SUBJECT_BYTES
            or not inbox.isprintable()
        ):
            self.faults["bad_inbox"] += 1
            self._log.warning("not answering on a subject that is no inbox", inbox=inbox[:200])
            return
        if isinstance(reply, WattshedError):
            reply = ErrorReply(ErrorDetail(reply.code, reply.message[:4_000], reply.retry))
        try:
            await self.send(inbox, encode(reply))
        except InvalidRequest as too_large:
            await self.answer(inbox, too_large)

    @contextlib.asynccontextmanager
    async def listen(
        self,
        route: Route[Message, Any],
        handle: Callable[[Delivery[Message]], Awaitable[None]],
        queue: str = "",
    ) -> AsyncIterator[None]:
        """Hand each valid message to `handle`, one at a time: it should only enqueue.

        A malformed message, or one that `handle` raises on, is logged, counted and answered.
        """

        async def receive(raw: Msg) -> None:
            try:
                message = decode(raw.data, route.message)
                await handle(Delivery(message, raw.subject, raw.headers, raw.reply))
            except Exception as error:
                with traces.processing(pattern, raw.headers):
                    await self.answer(raw.reply, self.report(raw.subject, error))

        pattern = route.pattern(self.options.prefix)
        try:
            subscription = await self.nats.subscribe(pattern, queue, receive)
        except nats.errors.Error as error:
            raise Unavailable(f"cannot subscribe to {pattern}: {error}") from None
        try:
            yield
        finally:
            with contextlib.suppress(OSError, nats.errors.Error):
                await subscription.unsubscribe()

    @contextlib.asynccontextmanager
    async def serve(
        self,
        route: Route[Message, Reply],
        handle: Callable[[Delivery[Message]], Awaitable[Reply]],
        queue: str = "",
    ) -> AsyncIterator[None]:
        """Answer requests concurrently with what `handle` returns or raises, each in a span."""
        tasks: set[asyncio.Task[None]] = set()

        async def work(delivery: Delivery[Message]) -> None:
            with traces.processing(route.pattern(self.options.prefix), delivery.headers):
                try:
                    reply: object = await handle(delivery)
                except Exception as error:
                    reply = self.report(delivery.subject, error)
                await self.answer(delivery.inbox, reply)

        async def start(delivery: Delivery[Message]) -> None:
            if len(tasks) >= _MOST_IN_SERVICE:
                raise Unavailable(f"{route.receiver} is overloaded; try again", "overloaded")
            task = asyncio.create_task(work(delivery))
            tasks.add(task)
            task.add_done_callback(tasks.discard)

        try:
            async with self.listen(route, start, queue):
                yield
        finally:
            for task in tasks:
                task.cancel()

    async def check_subscribed(self, route: Route[Any, Any]) -> None:
        """Wait until the server has seen a subscription, and raise if it denied it."""
        with contextlib.suppress(OSError, nats.errors.Error):
            # A ping can overtake commands that are still buffered; a second cannot.
            await self.nats.flush(2)
            await self.nats.flush(2)
        if denied := self.denial(route.pattern(self.options.prefix)):
            raise denied

    def check_sender(self, route: Route[Any, Any], delivery: Delivery[Any], name: str) -> None:
        """Permissions are on subjects, so a message may speak only of the name in its subject."""
        expected = route.subject(self.options.prefix, name)
        if delivery.subject != expected:
            raise InvalidRequest(f"a message about {name!r} belongs on {expected}; send it there")

    def report(self, subject: str, error: Exception) -> WattshedError:
        """Log and count a message that failed, and give the error to answer it with."""
        if not isinstance(error, WattshedError):
            self._log.error("failed on a message", subject=subject, exc_info=error)
            error = WattshedError(f"{self.name} failed on this message; its log has the cause")
        elif not error.retry:
            self._log.warning("bad message", subject=subject, cause=error.message[:500])
        self.faults[error.code] += 1
        traces.mark_failed(error)
        return error
