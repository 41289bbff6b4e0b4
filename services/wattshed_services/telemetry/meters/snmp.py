"""The settings of a meter that is asked over SNMP v1, v2c or v3."""

from pathlib import Path
from typing import TYPE_CHECKING, Literal

from wattshed.errors import InvalidRequest
from wattshed.messages._base import check_range
from wattshed_services.telemetry.meters import pdus
from wattshed_services.telemetry.meters.settings import (
    MeterSettings,
    Read,
    Shared,
    host_and_port,
    secret,
)
from wattshed_services.telemetry.meters.values import NoReading
from wattshed_services.telemetry.meters.walks import Oid, parse_oid

if TYPE_CHECKING:
    from wattshed_services.telemetry.meters.snmp_agent import Community, User

_PORT = 161
_LEAST_PASSWORD_BYTES = 8  # RFC 3414
_MOST_USER_BYTES = 32
_VERSIONS = {"1": "v1", "2": "v2c", "2c": "v2c", "3": "v3"}


class SnmpSettings(MeterSettings, kw_only=True):
    """With no `version`, a community means v2c, and a user v3."""

    address: str
    profile: Literal["apc", "cyberpower", "eaton", "raritan", "servertech", "vertiv"] | None = None
    unit: int | None = None
    oid: str | None = None
    scale: float | None = None
    community_file: str | None = None
    community_env: str | None = None
    user: str | None = None
    auth: Literal["md5", "sha", "sha224", "sha256", "sha384", "sha512"] = "sha"
    password_file: str | None = None
    password_env: str | None = None
    privacy: Literal["des", "aes", "aes192", "aes256"] = "aes"
    privacy_password_file: str | None = None
    privacy_password_env: str | None = None
    version: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.profile is None) == (self.oid is None):
            raise InvalidRequest(f"give either profile ({', '.join(pdus.PROFILES)}) or oid")
        if self.scale is not None if self.profile else self.unit is not None:
            raise InvalidRequest("unit goes with profile, and scale with oid; remove the other")
        if self.scale is not None:
            check_range("scale", self.scale, 1e-9, 1e9)
        if self.unit is not None:
            check_range("unit", self.unit, 1, 255)

    def prepare(self, folder: Path) -> Read:
        try:
            from wattshed_services.telemetry.meters.snmp_agent import Agent
        except ImportError as missing:
            raise InvalidRequest(
                f"SNMP needs {missing.name}; install the extra: pip install 'wattshed[snmp]'"
            ) from None
        host, port = host_and_port(self.address, _PORT)
        agent = Agent(host, port, self._login(folder), self.timeout_seconds)
        tables = pdus.PROFILES[self.profile] if self.profile else ()
        oid = () if tables else self._oid()

        async def read(shared: Shared) -> float:
            for table in tables:
                if rows := table.read(await agent.walk(shared, table.oids)):
                    return pdus.watts_of(rows, self.unit)
            if tables:
                raise NoReading(f"the agent has no power table of profile {self.profile}; check it")
            values = await agent.get(shared, oid) or await agent.walk(shared, [oid])
            return pdus.custom_watts(values, oid, self.scale or 1)

        return read

    def _oid(self) -> Oid:
        try:
            return parse_oid(self.oid or "")
        except ValueError:
            raise InvalidRequest("oid: write it in numbers, as in 1.3.6.1.4.1.318.1") from None

    def _version(self) -> str:
        if self.version is None:
            return "v3" if self.user else "v2c"
        version = _VERSIONS.get(self.version.strip().lower().removeprefix("v"))
        if version is None:
            raise InvalidRequest("version: use 1, 2c or 3")
        if (version == "v3") != bool(self.user):
            raise InvalidRequest("version: 1 and 2c go with a community, and 3 with a user")
        return version

    def _login(self, folder: Path) -> "Community | User":
        from wattshed_services.telemetry.meters.snmp_agent import Community, User

        version = self._version()
        community = secret(self, "community", folder)
        password = secret(self, "password", folder)
        privacy_password = secret(self, "privacy_password", folder)
        if community and not (self.user or password or privacy_password):
            return Community(community, is_v1=version == "v1")
        if community or not self.user:
            raise InvalidRequest(
                "give either community_file or community_env (v1 and v2c), "
                "or user and its passwords (v3)"
            )
        if privacy_password and not password:
            raise InvalidRequest("v3 has no privacy without a password; add password_file or _env")
        if any(len(p.encode()) < _LEAST_PASSWORD_BYTES for p in (password, privacy_password) if p):
            raise InvalidRequest(f"a v3 password has at least {_LEAST_PASSWORD_BYTES} characters")
        if len(self.user.encode()) > _MOST_USER_BYTES:
            raise InvalidRequest(f"user: is over SNMP's {_MOST_USER_BYTES} bytes; check it")
        return User(self.user, self.auth, password, self.privacy, privacy_password)
