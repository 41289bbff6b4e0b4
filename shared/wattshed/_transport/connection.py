"""One NATS connection: its patience, its requests, and the errors that only a callback hears."""

import asyncio
import contextlib
import itertools
import re
import secrets
import ssl
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import nats.errors
from nats.aio.msg import Msg
from structlog.typing import FilteringBoundLogger

from wattshed._transport.credentials import login
from wattshed._transport.logs import guest_logger
from wattshed._transport.nats_client import SturdyClient
from wattshed.errors import Denied, InvalidRequest, Unavailable, WattshedError
from wattshed.options import BusOptions

HEADER_BYTES = 2_048
"""Kept free for headers: a message past the server's `max_payload` closes the connection."""
SUBJECT_BYTES = 2_048
"""So does a subject that, with its inbox, is past the server's `max_control_line` of 4,096."""

_RETRY_SECONDS = 0.25
_REMEMBERED_DENIALS = 1_024
_DENIAL = re.compile(r'permissions violation for (publish|subscription) to "([^"]+)"', re.I)


class NoAnswer(Unavailable):
    """The connection is up, and nobody answered."""


class NobodyListens(NoAnswer):
    """The server knows of no subscriber."""


class Disconnected(Unavailable):
    """The connection is down, and is being made again."""


class _Question(NamedTuple):
    subject: str
    answer: asyncio.Future[Msg | WattshedError]

    def settle(self, outcome: Msg | WattshedError) -> None:
        if not self.answer.done():
            self.answer.set_result(outcome)


class Connection:
    """Reconnects for ever. `faults` counts what was dropped, by cause."""

    def __init__(self, options: BusOptions, name: str) -> None:
        self.options = options
        self.name = name
        self.nats = SturdyClient()
        self.closed = asyncio.Event()
        self.on_reconnect: list[Callable[[], None]] = []
        self.faults: Counter[str] = Counter()
        self._denials: dict[str, Denied] = {}
        self._optional: set[str] = set()
        self._last_error: Exception | None = None
        self._was_open = False
        self._inbox = ""
        self._listening_for_answers = False
        self._questions: dict[str, _Question] = {}
        self._numbers = itertools.count()

    @property
    def max_bytes(self) -> int:
        return self.nats.max_payload - HEADER_BYTES

    @property
    def _log(self) -> FilteringBoundLogger:
        return guest_logger("wattshed")

    async def open(self, *, wait: bool) -> None:
        """Connect. With `wait`, outlast a bus that is down or turns us away; else raise."""
        told = ""
        while (failure := await self._try_each_server()) is not None:
            if not wait:
                raise failure
            if failure.message != told:
                self._log.warning("waiting for the bus", cause=failure.message)
                told = failure.message
            await asyncio.sleep(_RETRY_SECONDS)

    async def close(self) -> None:
        with contextlib.suppress(OSError, nats.errors.Error):
            async with asyncio.timeout(2):
                await self.nats.close()

    async def send(self, subject: str, data: bytes, headers: dict[str, str] | None = None) -> None:
        """Publish. What cannot be sent now is dropped: senders repeat, and askers retry."""
        self._check_size(subject, data)
        if not self.nats.is_connected:
            self.faults["not_connected"] += 1
            return
        try:
            await self.nats.publish(subject, data, headers=headers)
        except (OSError, nats.errors.Error):
            self.faults["not_connected"] += 1

    async def ask(
        self, subject: str, data: bytes, headers: dict[str, str] | None, timeout: float
    ) -> Msg:
        """A request. Unlike nats-py's, it ends at once when it is denied or the socket is lost."""
        self._check_size(subject, data)
        if not self.nats.is_connected:
            raise self._lost()
        loop = asyncio.get_running_loop()
        inbox = f"{self._inbox}.{next(self._numbers)}"
        question = self._questions[inbox] = _Question(subject, loop.create_future())
        timer = loop.call_later(timeout, _time_out, question, timeout)
        try:
            await self._listen_for_answers()
            await self.nats.publish(subject, data, inbox, headers)
            answer = await question.answer
        except (OSError, nats.errors.Error):
            raise self._lost() from None
        finally:
            timer.cancel()
            del self._questions[inbox]
        if isinstance(answer, WattshedError):
            raise answer
        if answer.headers and answer.headers.get("Status") == "503":
            raise NobodyListens(f"nothing listens on {subject}")
        return answer

    def expect_denial(self, subject: str) -> None:
        """A role need not allow this subject, so a denial of it is no error to log."""
        self._optional.add(subject.lower())

    def denial(self, subject: str) -> Denied | None:
        return self._denials.get(subject.lower())

    def _check_size(self, subject: str, data: bytes) -> None:
        if len(subject) > SUBJECT_BYTES:
            raise InvalidRequest(
                f"the subject {subject[:60]}... is over {SUBJECT_BYTES:,} bytes; shorten the name",
                "too_large",
            )
        if len(data) > self.max_bytes:
            raise InvalidRequest(
                f"{len(data):,} bytes for {subject} are over the bus's limit of "
                f"{self.max_bytes:,}; split it, or raise the server's max_payload",
                "too_large",
            )

    async def _listen_for_answers(self) -> None:
        if not self._listening_for_answers:
            self._listening_for_answers = True
            await self.nats.subscribe(f"{self._inbox}.*", cb=self._on_answer)
        elif denied := self.denial(f"{self._inbox}.*"):
            raise denied

    async def _try_each_server(self) -> WattshedError | None:
        inboxes, credentials = login(self.options)
        # Secret, since whoever knows an inbox can have a service send an answer there.
        self._inbox, self._listening_for_answers = f"{inboxes}.{secrets.token_hex(12)}", False
        self.nats, self._last_error = SturdyClient(), None
        with contextlib.suppress(OSError, nats.errors.Error):
            await self.nats.connect(
                name=f"wattshed-{self.name}",
                max_reconnect_attempts=1,
                reconnect_time_wait=0,
                ping_interval=2,
                max_outstanding_pings=3,
                error_cb=self._on_error,
                disconnected_cb=self._on_disconnected,
                reconnected_cb=self._on_reconnected,
                closed_cb=self._on_closed,
                **credentials,
            )
        if not self.nats.is_connected:
            await self.close()
            return self._refusal(self._last_error) or Unavailable(
                f"cannot reach the bus at {self.options.address}; "
                "start one with `wattshed up`, or set --nats"
            )
        # The first connection gives up, so that we can say why. Reconnecting never does.
        self.nats.options.update(max_reconnect_attempts=-1, reconnect_time_wait=_RETRY_SECONDS)
        self._last_error, self._was_open = None, True
        self.closed.clear()
        return None

    def _refusal(self, error: Exception | None) -> Denied | None:
        """The error in our words, if it shows a server that is up and will not have us."""
        where = f"the bus at {self.options.address}"
        if re.search("authori[sz]ation|authentication", str(error), re.I):
            return Denied(
                f"{where} turned down our credentials; check --creds, --nkey, "
                "or the user and password in the --nats URL"
            )
        if isinstance(error, ssl.SSLCertVerificationError):
            return Denied(
                f"the certificate of {where} is not trusted ({error.verify_message}); "
                "check --tls-ca, and the host's name in --nats"
            )
        is_alert = isinstance(error, ssl.SSLError) and re.search("ALERT.*(CERT|_CA)", str(error))
        # The server closes the connection right after its alert, and the reset may come first.
        is_cut = isinstance(error, BrokenPipeError | ConnectionResetError) and not self._was_open
        if is_alert or (is_cut and self.nats.checks_certificates):
            return Denied(f"{where} needs a client certificate that it trusts; check --tls-cert")
        if isinstance(error, ssl.SSLError | nats.errors.SecureConnWantedError):
            return Denied(f"TLS with {where} failed ({error}); check that it is set up for TLS")
        return None

    def _lost(self) -> WattshedError:
        closed_by = self._refusal(self.nats.last_error) if self.nats.is_closed else None
        return closed_by or Disconnected(
            f"the connection to the bus at {self.options.address} is down"
        )

    async def _on_answer(self, answer: Msg) -> None:
        if question := self._questions.get(answer.subject):
            question.settle(answer)

    async def _on_error(self, error: Exception) -> None:
        if denial := _DENIAL.search(str(error)):
            self._deny(denial[1].lower(), denial[2].lower())
        elif isinstance(error, InvalidRequest):
            self.faults[error.code] += 1
            self._log.warning("bad message", cause=error.message)
        elif isinstance(error, nats.errors.SlowConsumerError):
            self.faults["slow_consumer"] += 1
            if self.faults["slow_consumer"] % 1000 == 1:
                self._log.warning("dropping messages that come too fast", subject=error.subject)
        elif self._refusal(error) or not self._refusal(self._last_error):
            # Of several servers, one that turned us away says more than one that is down.
            if self.nats.is_reconnecting and type(error) is not type(self._last_error):
                self._log.warning("reconnecting to the bus", cause=repr(error))
            self._last_error = error

    def _deny(self, action: str, subject: str) -> None:
        """nats-py reports the subject in lower case."""
        self.faults["denied"] += subject not in self._optional
        deaf = subject == f"{self._inbox}.*".lower()
        asked = [q for q in self._questions.values() if deaf or q.subject.lower() == subject]
        if deaf:
            denied = Denied(
                f"these credentials may not read answers on {self._inbox.rpartition('.')[0]}.>, "
                "though a request may have been carried out; allow that, or set WATTSHED_INBOX"
            )
        else:
            verb = "publish to" if action == "publish" else "subscribe to"
            shown = asked[0].subject if asked else subject
            denied = Denied(f"these credentials may not {verb} {shown}; use a role that may")
        if not asked and subject not in self._denials and subject not in self._optional:
            self._log.error("permission denied", cause=denied.message)
        if len(self._denials) >= _REMEMBERED_DENIALS:
            self._denials.clear()
        self._denials[subject] = denied
        for question in asked:
            question.settle(denied)

    async def _on_disconnected(self) -> None:
        for question in self._questions.values():
            question.settle(self._lost())

    async def _on_reconnected(self) -> None:
        self._log.info("reconnected to the bus")
        self._last_error = None
        for callback in list(self.on_reconnect):
            callback()

    async def _on_closed(self) -> None:
        self.closed.set()


def _time_out(question: _Question, seconds: float) -> None:
    question.settle(NoAnswer(f"no answer on {question.subject} in {seconds:.3g} s"))
