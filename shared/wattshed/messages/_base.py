"""The two kinds of message, and the checks that their fields share."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

import msgspec

from wattshed import limits
from wattshed.errors import InvalidRequest
from wattshed.names import BASE_WATTS, check_name, clean_labels
from wattshed.units import MILLI, as_text, parse_milli, parse_watts

T = TypeVar("T")
U = TypeVar("U")


class Request(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    """What users write, in a file or on the bus: an unknown key is a mistake to report."""


class Report(msgspec.Struct):
    """A reply or an event: unknown keys are ignored, so that versions can mix."""


def checked(field: str, check: Callable[[T], U], value: T) -> U:
    """Run a check, and name the field if it fails."""
    try:
        return check(value)
    except InvalidRequest as error:
        raise InvalidRequest(f"{field}: {error}") from None


def check_given(message: object, check: Callable[[T], object], *fields: str) -> None:
    """Check each of the optional fields that is set."""
    for field in fields:
        if (value := getattr(message, field)) is not None:
            checked(field, check, value)


def check_range(field: str, value: float, least: float, most: float) -> None:
    if not least <= value <= most:
        shown = as_text(value)[:40]
        raise InvalidRequest(f"{field}: {shown} is out of range; use {least:,} to {most:,}")


def check_shares(field: str, shares: float) -> None:
    if shares <= limits.CARD_SHARES:  # past that, the parser would name its own, higher limit
        checked(field, parse_milli, shares)
    check_range(field, shares, 1 / MILLI, limits.CARD_SHARES)


def check_names(field: str, names: Sequence[str], most: int) -> None:
    if len(names) > most:
        raise InvalidRequest(f"{field}: {len(names):,} are over the limit of {most:,}; give fewer")
    for name in names:
        checked(field, check_name, name)


def node_labels(labels: Mapping[str, str]) -> dict[str, str]:
    clean = clean_labels(labels)
    if clean.get(BASE_WATTS):
        checked(BASE_WATTS, parse_watts, clean[BASE_WATTS])
    return clean
