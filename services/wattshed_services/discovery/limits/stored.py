"""The last command that a host accepted, as it is kept on disk."""

from pathlib import Path
from typing import Annotated

import msgspec

from wattshed.messages.power_limits import MOST_REVISION

Watts = Annotated[float, msgspec.Meta(ge=1, le=100_000)]


class StoredLimit(msgspec.Struct, frozen=True):
    """`full_watts` is the limit that the board had before it was first set."""

    limit_watts: Watts
    full_watts: Watts


class StoredLimits(msgspec.Struct, frozen=True):
    revision: Annotated[int, msgspec.Meta(ge=0, le=MOST_REVISION)]
    boards: dict[str, StoredLimit]


def load_limits(path: Path) -> StoredLimits:
    """Raises `OSError`, `UnicodeError` or `msgspec.DecodeError`."""
    try:
        return msgspec.json.decode(path.read_bytes(), type=StoredLimits)
    except (FileNotFoundError, NotADirectoryError):
        return StoredLimits(0, {})
