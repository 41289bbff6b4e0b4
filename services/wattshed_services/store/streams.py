"""The few calls of JetStream's API that Wattshed makes, with its errors in an operator's words."""

import contextlib
import os
from collections.abc import AsyncIterator
from datetime import datetime
from typing import Any

import msgspec

from wattshed._transport.connection import Connection, NoAnswer, NobodyListens
from wattshed.errors import Denied, InvalidRequest, Unavailable
from wattshed.messages._base import checked
from wattshed.units import parse_bytes

_TIMEOUT_SECONDS = 2.0
_SILENT_PEER_NANOSECONDS = 3 * 10**9
"""A stream's replicas answer their leader's heartbeat each second."""
_DEFAULT_MAX_BYTES = 1 << 30

_NO_MESSAGE = 10037
_NO_STREAM = 10059
_WRONG_LAST_SEQUENCE = 10071
_NOT_CLUSTERED = 10074
_MAX_BYTES_REQUIRED = 10113
_TOO_MANY_BYTES = (10047, 10122)
_AT_A_LIMIT = {
    10002: "the NATS account has reached its max_file",
    10023: "nats-server has reached its max_file_store",
    10047: "nats-server or the NATS account has no storage left",
}


class StoreFull(Unavailable):
    """JetStream refused a write for want of room."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"the store is full: {cause}; free space or raise the limit", "store_full")
        self.cause = cause


class _Error(msgspec.Struct):
    err_code: int = 0
    description: str = ""


class Message(msgspec.Struct):
    seq: int
    time: datetime
    data: bytes = b""


class _State(msgspec.Struct):
    first_seq: int
    last_seq: int
    bytes: int


class _Peer(msgspec.Struct):
    current: bool = False
    active: int = 0
    """Nanoseconds since the leader heard from it, or 0 if it never has."""

    @property
    def answers(self) -> bool:
        return 0 < self.active < _SILENT_PEER_NANOSECONDS


class _Cluster(msgspec.Struct):
    name: str | None = None
    leader: str | None = None
    replicas: tuple[_Peer, ...] = ()


class Info(msgspec.Struct):
    config: dict[str, Any]
    state: _State
    created: str = ""
    cluster: _Cluster = msgspec.field(default_factory=_Cluster)

    @property
    def has_quorum(self) -> bool:
        """A leader that is cut off goes on answering for 10 to 20 s, but hears from no peer."""
        name, leader, peers = self.cluster.name, self.cluster.leader, self.cluster.replicas
        heard = 1 + sum(peer.answers for peer in peers)
        return (not name or bool(leader)) and 2 * heard > 1 + len(peers)

    @property
    def is_on_every_replica(self) -> bool:
        return all(peer.current and peer.answers for peer in self.cluster.replicas)


class _Answer(msgspec.Struct):
    """The fields that we read from any answer but a stream's `Info`."""

    error: _Error | None = None
    seq: int = 0
    duplicate: bool = False
    message: Message | None = None

    def failed(self, *codes: int) -> bool:
        return self.error is not None and self.error.err_code in codes

    def check(self) -> "_Answer":
        if self.error is None:
            return self
        text = self.error.description
        if cause := _AT_A_LIMIT.get(self.error.err_code):
            raise StoreFull(cause)
        if "no space left" in text or "insufficient storage" in text:
            raise StoreFull(f"nats-server's disk has no room ({text})")
        if "maximum bytes" in text or "maximum messages" in text:
            raise StoreFull(f"a stream has reached its own limit ({text})")
        raise Unavailable(f"JetStream says: {text}")


_decode = msgspec.json.Decoder(_Answer).decode


class Stream:
    """A stream that takes `subjects`. By default it never drops a message by itself."""

    def __init__(self, bus: Connection, name: str, *subjects: str) -> None:
        self.name = name.upper()
        self._bus = bus
        self._subjects = subjects
        self._replicas = _wanted_replicas()
        self._max_bytes = _wanted_max_bytes()

    async def info(self) -> Info | None:
        """None if there is no such stream."""
        answer, data = await self._api("INFO")
        if answer.failed(_NO_STREAM):
            return None
        answer.check()
        return msgspec.json.decode(data, type=Info)

    async def create(self, **settings: Any) -> Info:
        """With three replicas on a cluster, and a size where the account demands one."""
        config = {
            "name": self.name,
            "subjects": self._subjects or [f"_{self.name}"],
            "storage": "file",
            "discard": "new",
            "deny_delete": True,
            "allow_rollup_hdrs": True,
            "num_replicas": self._replicas or 3,
            "max_bytes": self._max_bytes or -1,
        } | settings
        while True:
            answer, data = await self._api("CREATE", config)
            if answer.failed(_NOT_CLUSTERED) and not self._replicas and config["num_replicas"] != 1:
                config["num_replicas"] = 1
            elif answer.failed(_MAX_BYTES_REQUIRED) and config["max_bytes"] == -1:
                config["max_bytes"] = await self._share_of_the_account()
            elif answer.failed(*_TOO_MANY_BYTES) and not settings and config["max_bytes"] != -1:
                raise StoreFull(
                    f"the NATS account cannot set aside {config['max_bytes']:,} bytes for "
                    f"{self.name} (WATTSHED_STREAM_MAX_BYTES sets that size)"
                )
            else:
                answer.check()
                return msgspec.json.decode(data, type=Info)

    async def update(self, config: dict[str, Any]) -> None:
        (await self._api("UPDATE", config))[0].check()

    async def delete(self) -> None:
        answer, _ = await self._api("DELETE")
        if not answer.failed(_NO_STREAM):
            answer.check()

    async def get(self, **which: Any) -> Message | None:
        answer, _ = await self._api("MSG.GET", which)
        return None if answer.failed(_NO_MESSAGE, _NO_STREAM) else answer.check().message

    async def messages(self) -> AsyncIterator[Message]:
        """All that it holds, in order, whatever is missing among them."""
        info = await self.info()
        numbers = range(info.state.first_seq or 1, info.state.last_seq + 1) if info else ()
        for number in numbers:
            if message := await self.get(seq=number):
                yield message

    async def publish(
        self, subject: str, data: bytes, after: int | None = None, roll_up: bool = False
    ) -> bool:
        """Store a message, but with `after` only in the next slot. `roll_up` drops all before it.

        There is no message id: the sequence already stops a second copy, and a cluster answers
        the resend of a rejected append that has an id with a false "duplicate".
        """
        headers = {} if after is None else {"Nats-Expected-Last-Sequence": str(after)}
        if roll_up:
            headers["Nats-Rollup"] = "all"
        answer, _ = await _ask(self._bus, subject, data, headers or None)
        if answer.failed(_WRONG_LAST_SEQUENCE):
            return False
        return not answer.check().duplicate and after in (None, answer.seq - 1)

    async def _share_of_the_account(self) -> int:
        """An eighth of the account's storage: a cell has six such streams, and its reserve."""
        account = await account_of(self._bus)
        most = [_DEFAULT_MAX_BYTES, account.limits.storage_max_stream_bytes]
        replicas = self._replicas or (3 if self._bus.nats.is_clustered else 1)
        most.append(account.limits.max_storage // (8 * replicas))
        return min(size for size in most if size > 0)

    async def _api(self, verb: str, body: dict[str, Any] | None = None) -> tuple[_Answer, bytes]:
        data = msgspec.json.encode(body) if body else b""
        return await _ask(self._bus, f"$JS.API.STREAM.{verb}.{self.name}", data)


class _Limits(msgspec.Struct):
    max_storage: int = -1
    storage_max_stream_bytes: int = -1


class Account(msgspec.Struct):
    """`storage` counts every replica. A limit of 0 or less is no limit."""

    storage: int = 0
    limits: _Limits = msgspec.field(default_factory=_Limits)
    tiers: dict[str, "Account"] = {}


async def account_of(bus: Connection) -> Account:
    """Nothing is known of an account whose role may not ask."""
    subject = "$JS.API.INFO"
    if not bus.denial(subject):
        with contextlib.suppress(Denied):
            answer, data = await _ask(bus, subject, b"")
            answer.check()
            account = msgspec.json.decode(data, type=Account)
            tier = f"R{_wanted_replicas() or (3 if bus.nats.is_clustered else 1)}"
            return account.tiers.get(tier, account)
    return Account()


async def _ask(
    bus: Connection, subject: str, data: bytes, headers: dict[str, str] | None = None
) -> tuple[_Answer, bytes]:
    try:
        answer = await bus.ask(subject, data, headers, _TIMEOUT_SECONDS)
    except NobodyListens:
        raise Unavailable(
            "JetStream is not there to answer; is JetStream up and enabled, on most of the NATS "
            "servers? They stop serving when a disk is full, or a cluster passes max_file_store"
        ) from None
    except NoAnswer:
        raise Unavailable(
            "JetStream does not answer; check that most of the NATS servers are up, and that no "
            "disk is full: nats-server 2.9 then hangs until it is killed and started again"
        ) from None
    with contextlib.suppress(msgspec.DecodeError, UnicodeError):
        return _decode(answer.data), answer.data
    raise Unavailable(f"something other than JetStream answers on {subject}; stop it")


def _wanted_replicas() -> int | None:
    """Without `WATTSHED_STREAM_REPLICAS`: three on a cluster, else one."""
    text = os.environ.get("WATTSHED_STREAM_REPLICAS", "").strip()
    if text not in ("", *"12345"):
        raise InvalidRequest(f"WATTSHED_STREAM_REPLICAS: {text!r} is not a number from 1 to 5")
    return int(text) if text else None


def _wanted_max_bytes() -> int | None:
    text = os.environ.get("WATTSHED_STREAM_MAX_BYTES", "").strip()
    return checked("WATTSHED_STREAM_MAX_BYTES", parse_bytes, text) if text else None
