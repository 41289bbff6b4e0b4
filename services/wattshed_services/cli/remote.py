"""How a command reaches the bus. Its options are declared here, once.

    @on_bus
    def nodes(remote: Remote, output: Output = "table") -> None:
        listed = remote.call(lambda client: client.nodes())

Check a command's input before `call`, so that bad input is status 2 even with no bus.
"""

import dataclasses
import functools
import getpass
import inspect
import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Concatenate, TypeVar

from typer import Option

from wattshed._transport.who import check_who
from wattshed.errors import InvalidRequest
from wattshed.messages._base import checked
from wattshed.options import DEFAULT_URL, BusOptions
from wattshed.units import parse_seconds

if TYPE_CHECKING:
    from wattshed import Client

T = TypeVar("T")
Built = TypeVar("Built")


@dataclass(frozen=True)
class Remote:
    """The bus that the command line names."""

    options: BusOptions
    timeout_seconds: float
    who: str | None = None

    def call(self, job: Callable[["Client"], Awaitable[T]]) -> T:
        """Connect, run `job` and disconnect. With no bus it raises `Unavailable` at once."""
        import asyncio

        from wattshed import Client

        async def connected() -> T:
            async with Client(self.options, timeout=self.timeout_seconds, who=self.who) as client:
                return await job(client)

        _observe()
        return asyncio.run(connected())


@functools.cache
def _observe() -> None:
    from wattshed_services.runtime import logs

    logs.configure("cli", default_level="error")
    # The SDK is slow to load, and of no use to a command whose spans go nowhere.
    if any(name.startswith("OTEL_") for name in os.environ):
        from wattshed_services.runtime import exporters

        exporters.configure("cli")


def _options_of(
    build: Callable[..., Built],
) -> Callable[[Callable[Concatenate[Built, ...], T]], Callable[..., T]]:
    """A decorator: the command gains the options of `build`, and is first given their result."""
    shared = inspect.signature(build).parameters

    def decorate(command: Callable[Concatenate[Built, ...], T]) -> Callable[..., T]:
        @functools.wraps(command)
        def run(**given: Any) -> T:
            built = build(**{name: given.pop(name) for name in shared})
            return command(built, **given)

        _, *own = inspect.signature(command).parameters.values()
        every = [p.replace(kind=p.KEYWORD_ONLY) for p in (*own, *shared.values())]
        run.__signature__ = inspect.Signature(every)  # type: ignore[attr-defined]
        run.__annotations__ = {p.name: p.annotation for p in every}
        return run

    return decorate


def _setting(name: str, metavar: str, text: str) -> Any:
    variable = "WATTSHED_" + name.upper().replace("-", "_")
    return Option(f"--{name}", metavar=metavar, help=f"{text} [env: {variable}]")


def _bus_options(
    nats: Annotated[str | None, _setting("nats", "URL", f"The bus; else {DEFAULT_URL}.")] = None,
    prefix: Annotated[str | None, _setting("prefix", "WORD", "The cell on that bus.")] = None,
    creds: Annotated[Path | None, _setting("creds", "FILE", "NATS credentials.")] = None,
    nkey: Annotated[Path | None, _setting("nkey", "FILE", "An nkey seed.")] = None,
    tls_ca: Annotated[Path | None, _setting("tls-ca", "FILE", "The bus's CA.")] = None,
    tls_cert: Annotated[Path | None, _setting("tls-cert", "FILE", "Our certificate.")] = None,
    tls_key: Annotated[Path | None, _setting("tls-key", "FILE", "Its key.")] = None,
) -> BusOptions:
    given = {name: value for name, value in locals().items() if value is not None}
    return BusOptions(**given)


with_bus_options = _options_of(_bus_options)
"""For a service: its first parameter gets the `BusOptions`."""


@with_bus_options
def _remote(
    options: BusOptions,
    timeout: Annotated[
        str, Option(metavar="TIME", envvar="WATTSHED_TIMEOUT", help="How long to retry a request.")
    ] = "10s",
) -> Remote:
    seconds = checked("--timeout", parse_seconds, timeout)
    if not seconds:
        raise InvalidRequest("--timeout: must be above 0, as in 10s")
    return Remote(options, seconds)


on_bus = _options_of(_remote)
"""For a command that asks: its first parameter gets the `Remote`."""

Who = Annotated[
    str | None,
    Option(
        metavar="NAME",
        envvar="WATTSHED_WHO",
        help="For the history, unverified; else your user name.",
    ),
]


def who_or_user(who: str | None) -> str:
    if who is not None:
        return who
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's uid may have no name
        return ""


@on_bus
def _signed(remote: Remote, who: Who = None) -> Remote:
    name = who_or_user(who).strip()
    return dataclasses.replace(remote, who=name and checked("--who", check_who, name))


changes_on_bus = _options_of(_signed)
"""As `on_bus`, for a command that changes something, and so says who asks."""
