"""`--since` and `--until`, for the commands that look back."""

from datetime import UTC, datetime
from typing import Annotated

from typer import Option

from wattshed.errors import InvalidRequest
from wattshed_services.cli.arguments import read_time

_HELP = "An ISO time or date, or how long ago."

Since = Annotated[str, Option(metavar="TIME", help=_HELP)]
OptionalSince = Annotated[str | None, Option(metavar="TIME", help=_HELP)]
Until = Annotated[str | None, Option(metavar="TIME", help=f"{_HELP} By default, now.")]


def read_past(option: str, text: str) -> datetime:
    """As `read_time`, but a duration counts back from now."""
    now = datetime.now(UTC)
    time, is_a_duration = read_time(option, text, now), text.strip()[-1:] not in "0123456789zZ"
    try:
        time = now - (time - now) if is_a_duration else time
    except OverflowError:
        raise InvalidRequest(f"{option}: {text[:40]!r} is too long ago; give less") from None
    if option == "--since" and time > now:
        raise InvalidRequest(f"{option}: {text[:40]!r} is yet to come; give a past time, or 7d")
    return time


def read_until(text: str | None) -> datetime | None:
    return None if text is None else read_past("--until", text)
