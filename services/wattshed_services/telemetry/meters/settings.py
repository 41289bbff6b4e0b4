"""What the settings of every kind of meter have in common."""

import contextlib
import os
import re
from collections.abc import Awaitable, Callable, Hashable
from pathlib import Path
from typing import Any, TypeVar

from wattshed._input.text import read_text
from wattshed.errors import InvalidRequest
from wattshed.messages import Draw, Reading
from wattshed.messages._base import Request, check_range, checked
from wattshed.options import node_name
from wattshed.units import Duration, parse_seconds

T = TypeVar("T")

_HOST_AND_PORT = re.compile(r"(?:(\w[\w.-]*)|\[([\da-fA-F:.]+)\])(?::(\d{1,5}))?", re.ASCII)
_LEAST_SECONDS = 0.05
_MOST_SECONDS = 86_400


class Shared(contextlib.ExitStack):
    """Things too costly to open for each poll, which last as long as the polling does."""

    def __init__(self) -> None:
        super().__init__()
        self._opened: dict[Hashable, Any] = {}

    def get(self, key: Hashable, make: Callable[[], contextlib.AbstractContextManager[T]]) -> T:
        if key not in self._opened:
            self._opened[key] = self.enter_context(make())
        opened: T = self._opened[key]
        return opened


Read = Callable[[Shared], Awaitable[float]]
"""Asks a meter once for its watts, or raises `NoReading`."""


class MeterSettings(Request, kw_only=True):
    """One entry of the file of meters."""

    kind: str
    node: str | None = None
    domain: str | None = None
    meter: str | None = None
    interval: Duration = "10s"
    timeout: Duration = "5s"
    cards_only: bool = False

    def __post_init__(self) -> None:
        if self.node is None and self.domain is None and self.is_local:
            self.node = node_name()
        for field in ("interval", "timeout"):
            seconds = checked(field, parse_seconds, getattr(self, field))
            check_range(f"{field} in seconds", seconds, _LEAST_SECONDS, _MOST_SECONDS)
        self.blank()

    @property
    def is_local(self) -> bool:
        """Whether it can only measure the host that polls it."""
        return False

    @property
    def timeout_seconds(self) -> float:
        return parse_seconds(self.timeout)

    def blank(self) -> Draw:
        """A reading of this meter, with no value yet."""
        name = self.kind if self.meter is None else self.meter
        return Reading(self.node, self.domain, meter=name, cards_only=self.cards_only).draw()

    def prepare(self, folder: Path) -> Read:
        """Check all that can be without asking the meter. Files are relative to `folder`."""
        raise NotImplementedError


def secret(settings: MeterSettings, name: str, folder: Path) -> str | None:
    """What the key `NAME_file` or `NAME_env` leads to, if either is set."""
    file, variable = getattr(settings, f"{name}_file"), getattr(settings, f"{name}_env")
    if file is not None and variable is not None:
        raise InvalidRequest(f"give {name}_file or {name}_env, not both")
    if file is not None:
        value = checked(f"{name}_file", read_text, folder / file).strip("\n")
        if not value or "\n" in value:
            raise InvalidRequest(f"{name}_file: {folder / file} must hold one line, the secret")
        return value
    if variable is not None and not os.environ.get(variable):
        # The name is not shown: it may be the secret itself, put here by mistake.
        raise InvalidRequest(f"{name}_env: the variable that it names is not set; export it")
    return variable and os.environ[variable]


def host_and_port(address: str, default_port: int) -> tuple[str, int]:
    bare_ipv6 = address.count(":") > 1 and not address.startswith("[")
    match = _HOST_AND_PORT.fullmatch(f"[{address}]" if bare_ipv6 else address.strip())
    if not match or not 0 < (port := int(match[3] or default_port)) < 1 << 16:
        raise InvalidRequest(f"address: write a host, as in 192.0.2.7 or name:{default_port}")
    return match[1] or match[2], port
