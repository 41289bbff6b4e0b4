"""The header in which a request says who makes it. Nothing verifies that."""

from collections.abc import Mapping
from urllib.parse import quote, unquote

from wattshed.errors import InvalidRequest
from wattshed.names import check_name

HEADER = "wattshed-who"

_MOST_BYTES = 256


def check_who(who: str) -> str:
    if len(check_name(who).encode()) > _MOST_BYTES:
        raise InvalidRequest(f"{who[:40]!r}... is over {_MOST_BYTES} bytes; shorten it")
    return who


def as_headers(who: str | None) -> dict[str, str]:
    return {HEADER: quote(who, safe="@")} if who else {}


def who_in(headers: Mapping[str, str] | None) -> str | None:
    """A request is never refused for this header: what cannot be a name is cut to one."""
    for key, value in headers.items() if headers else ():
        if key.lower() == HEADER:
            text = unquote(value[: 3 * _MOST_BYTES])[:_MOST_BYTES]
            return "".join(c if c.isprintable() else " " for c in text).strip() or None
    return None
