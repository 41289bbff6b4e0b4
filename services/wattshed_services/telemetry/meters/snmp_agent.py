"""Asks an SNMP agent for values. The only module that needs the extra `snmp`."""

import contextlib
from collections.abc import Awaitable, Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import cryptography  # noqa: F401  (without it, pysnmp fails only at the first encrypted request)
from pysnmp.error import PySnmpError
from pysnmp.hlapi.v3arch import asyncio as snmp
from pysnmp.proto import errind, rfc1905

from wattshed_services.telemetry.meters.settings import Shared
from wattshed_services.telemetry.meters.values import NoReading
from wattshed_services.telemetry.meters.walks import Oid, dotted

_AUTH = {
    "md5": snmp.USM_AUTH_HMAC96_MD5,
    "sha": snmp.USM_AUTH_HMAC96_SHA,
    "sha224": snmp.USM_AUTH_HMAC128_SHA224,
    "sha256": snmp.USM_AUTH_HMAC192_SHA256,
    "sha384": snmp.USM_AUTH_HMAC256_SHA384,
    "sha512": snmp.USM_AUTH_HMAC384_SHA512,
}
_PRIVACY = {
    "des": snmp.USM_PRIV_CBC56_DES,
    "aes": snmp.USM_PRIV_CFB128_AES,
    # Keys are lengthened as net-snmp does, which is what PDUs run.
    "aes192": snmp.USM_PRIV_CFB192_AES_BLUMENTHAL,
    "aes256": snmp.USM_PRIV_CFB256_AES_BLUMENTHAL,
}
_NO_VALUE = (rfc1905.NoSuchObject, rfc1905.NoSuchInstance, rfc1905.EndOfMibView)
_NO_SUCH_NAME = 2  # the error status by which v1 says any of those
_ROWS_A_REQUEST = 12
_MOST_ROWS = 1_200
_TRIES = 2  # UDP loses packets


@dataclass(frozen=True)
class Community:
    name: str = field(repr=False)
    is_v1: bool = False

    def for_pysnmp(self) -> Any:
        return snmp.CommunityData(self.name.encode(), mpModel=0 if self.is_v1 else 1)


@dataclass(frozen=True)
class User:
    name: str
    auth: str
    password: str | None = field(repr=False)
    privacy: str
    privacy_password: str | None = field(repr=False)

    def for_pysnmp(self) -> Any:
        return snmp.UsmUserData(
            self.name.encode(),
            self.password and self.password.encode(),
            self.privacy_password and self.privacy_password.encode(),
            self.password and _AUTH[self.auth],
            self.privacy_password and _PRIVACY[self.privacy],
        )


class Agent:
    def __init__(
        self, host: str, port: int, login: Community | User, timeout_seconds: float
    ) -> None:
        self._address = (host, port)
        self._transport = snmp.Udp6TransportTarget if ":" in host else snmp.UdpTransportTarget
        self._login = login.for_pysnmp()
        self._is_v1 = isinstance(login, Community) and login.is_v1
        # An engine takes 0.1 s to build, and knows one set of keys for each name of a user.
        self._engine_key = (Agent, login if isinstance(login, User) else None)
        # The tries end before the poll's own time does, so that silence gets its explanation.
        self._try_seconds = round(timeout_seconds / (_TRIES + 0.5), 2)

    async def get(self, shared: Shared, oid: Oid) -> dict[Oid, str]:
        return dict(await self._ask(shared, snmp.get_cmd, oid))

    async def walk(self, shared: Shared, columns: Iterable[Oid]) -> dict[Oid, str]:
        values: dict[Oid, str] = {}
        for column in columns:
            values |= await self._walk(shared, column)
        return values

    async def _walk(self, shared: Shared, column: Oid) -> dict[Oid, str]:
        values: dict[Oid, str] = {}
        last = column
        while len(values) < _MOST_ROWS:
            if self._is_v1:  # which has no GETBULK
                rows = await self._ask(shared, snmp.next_cmd, last)
            else:
                rows = await self._ask(shared, snmp.bulk_cmd, last, 0, _ROWS_A_REQUEST)
            within = [(oid, value) for oid, value in rows if oid[: len(column)] == column]
            values.update(within)
            if not within or len(within) < len(rows):
                return values
            if within[-1][0] <= last:
                raise NoReading(f"the agent's table at {dotted(column)} is out of order")
            last = within[-1][0]
        raise NoReading(f"the table at {dotted(column)} does not end; name one value in oid")

    async def _ask(
        self, shared: Shared, command: Callable[..., Awaitable[Any]], oid: Oid, *bulk: int
    ) -> list[tuple[Oid, str]]:
        try:
            failure, status, _, found = await command(
                shared.get(self._engine_key, _engine),
                self._login,
                await self._transport.create(self._address, self._try_seconds, _TRIES - 1),
                snmp.ContextData(),
                *bulk,
                snmp.ObjectType(snmp.ObjectIdentity(oid)),
                lookupMib=False,
            )
        except PySnmpError as error:
            raise NoReading(f"cannot ask it ({error}); check address and oid") from None
        if isinstance(failure, errind.RequestTimedOut):
            raise NoReading(
                "no answer; check address, version and the login, as agents ignore a wrong one"
            )
        if not failure and status == _NO_SUCH_NAME:
            return []
        if failure or status:
            raise NoReading(
                f"the agent refused: {failure or status.prettyPrint()}; check the login"
            )
        return [(tuple(o), v.prettyPrint()) for o, v in found if not isinstance(v, _NO_VALUE)]


@contextlib.contextmanager
def _engine() -> Iterator[Any]:
    engine = snmp.SnmpEngine()
    try:
        yield engine
    finally:
        engine.close_dispatcher()
