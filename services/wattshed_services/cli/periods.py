"""`--since` and `--until`, for the commands that look back."""

from datetime import UTC, datetime
from typing import Annotated

from typer import Option

from wattshed.errors import InvalidRequest
from wattshed_services.files.words import read_past

_HELP = "An ISO time or date, how long ago, yesterday, or 09:00."

Since = Annotated[str, Option(metavar="TIME", help=_HELP)]
OptionalSince = Annotated[str | None, Option(metavar="TIME", help=_HELP)]
Until = Annotated[str | None, Option(metavar="TIME", help=f"{_HELP} By default, now.")]


def read_since(text: str) -> datetime:
    now = datetime.now(UTC)
    if (time := read_past("--since", text, now)) > now:
        raise InvalidRequest(f"--since: {text[:40]!r} is yet to come; give a past time, or 7d")
    return time


def read_until(text: str | None) -> datetime | None:
    return None if text is None else read_past("--until", text, datetime.now(UTC))
