"""The draw of a server, from `ipmitool dcmi power reading`."""

import asyncio
import contextlib
import os
import re
import shutil
import signal
from pathlib import Path
from typing import Literal

from wattshed.errors import InvalidRequest
from wattshed.messages._base import check_given, check_range
from wattshed.names import check_name
from wattshed.units import Duration
from wattshed_services.telemetry.meters.backoff import Backoff, LoginRefused
from wattshed_services.telemetry.meters.settings import (
    MeterSettings,
    Read,
    Shared,
    host_and_port,
    secret,
)
from wattshed_services.telemetry.meters.values import Load, NoReading, Raw

_PORT = 623
_MOST_OUTPUT_BYTES = 64 << 10
# The minimum, maximum and average are of a period that can span days.
_INSTANT = re.compile(r"instantaneous power reading[ \t]*:[ \t]*(\S*)", re.IGNORECASE)
_STATE = re.compile(r"power reading state is[ \t]*:[ \t]*(\w+)", re.IGNORECASE)
_SERVER = Load("server", 32_000)  # DCMI has 16 bits, and the top half holds negative error codes
# Only with -v does the tool tell a wrong login from a BMC that is down.
_REFUSED = re.compile(r"RAKP 2 HMAC is invalid|unauthorized name|unauthorized role")
_PROBE_IGNORED = "Unable to Get Channel Cipher Suites"
_FALLBACK_SUITE = 3


class IpmiSettings(MeterSettings, kw_only=True):
    """With no `address`, this host's own BMC is asked through its device."""

    address: str | None = None
    user: str | None = None
    password_file: str | None = None
    password_env: str | None = None
    privilege: Literal["user", "operator", "administrator"] = "user"
    cipher_suite: int | None = None
    command: str = "ipmitool"
    trust_deactivated: bool = False
    timeout: Duration = "20s"  # ipmitool waits 10 s for a BMC that ignores its probe of ciphers

    def __post_init__(self) -> None:
        super().__post_init__()
        check_given(self, check_name, "user", "command")
        if self.cipher_suite is not None:
            check_range("cipher_suite", self.cipher_suite, 0, 255)

    @property
    def is_local(self) -> bool:
        return self.address is None

    def prepare(self, folder: Path) -> Read:
        program = shutil.which(
            folder.absolute() / self.command if "/" in self.command else self.command
        )
        if program is None:
            raise InvalidRequest(f"command: {self.command} was not found; install ipmitool")
        password = secret(self, "password", folder)
        options = self._remote_options(password)
        # Anyone can read a command line. Nor does the tool get the secrets of other meters.
        environment = {"PATH": os.environ.get("PATH", os.defpath), "IPMI_PASSWORD": password or ""}
        suite = self.cipher_suite

        async def read(shared: Shared) -> float:
            nonlocal suite
            cipher = ["-C", str(suite)] if options and suite is not None else []
            argv = [str(program), *options, *cipher, "dcmi", "power", "reading"]
            async with Backoff.of(shared, (self.address, self.user, password)).attempt():
                output = await _run(argv, environment)
                if not recognises(output):
                    suite = self.cipher_suite  # new firmware may want another
                    raise _failure(output.replace(password, "***") if password else output)
            if suite is None and _PROBE_IGNORED in output:
                suite = _FALLBACK_SUITE  # what the tool has just used; naming it skips the wait
            return watts_in(output, self.trust_deactivated)

        return read

    def _remote_options(self, password: str | None) -> list[str]:
        if self.address is None:
            return []
        if not self.user or not password:
            raise InvalidRequest(
                "a BMC at an address needs user, and password_file or password_env"
            )
        host, port = host_and_port(self.address, _PORT)
        login = ["-U", self.user, "-E", "-L", self.privilege.upper()]
        return ["-v", "-I", "lanplus", "-H", host, "-p", str(port), *login]


def _failure(output: str) -> NoReading:
    if refusal := _REFUSED.search(output):
        return LoginRefused(
            f"the BMC refused the login ({refusal[0]}); check user, its password and privilege"
        )
    last_lines = [line.strip() for line in output.splitlines() if line.strip()][-3:]
    return NoReading(f"ipmitool said: {'; '.join(last_lines) or 'nothing'}")


async def _run(argv: list[str], environment: dict[str, str]) -> str:
    try:
        tool = await asyncio.create_subprocess_exec(
            *argv,
            env=environment,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
            start_new_session=True,
        )
    except OSError as error:
        raise NoReading(f"cannot run {argv[0]}: {error.strerror}") from None
    assert tool.stdout
    try:
        await tool.stdout.readexactly(_MOST_OUTPUT_BYTES)
    except asyncio.IncompleteReadError as ended:
        await tool.wait()
        return ended.partial.decode(errors="replace")
    finally:
        if tool.returncode is None or not tool.stdout.at_eof():
            # The whole group, since the command may be a wrapper script.
            with contextlib.suppress(OSError):
                os.killpg(tool.pid, signal.SIGKILL)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(tool.communicate(), 1)
    raise NoReading("ipmitool prints without end; check command")


def recognises(text: str) -> bool:
    return bool(_INSTANT.search(text))


def watts_in(text: str, trust_deactivated: bool = False) -> float:
    """The tool exits with 0 and prints a number even when the BMC is not measuring."""
    instant, state = _INSTANT.search(text), _STATE.search(text)
    if not instant or not state:
        raise NoReading("the output is cut short")
    if (word := state[1].lower()) != "activated" and not trust_deactivated:
        raise NoReading(
            f"the BMC's power reading is {word[:20]}; turn it on there, "
            "or set trust_deactivated if the value follows the load"
        )
    return _SERVER.watts("the BMC", Raw(instant[1]))
