"""What counts as a reading. Anything else is unknown, never zero."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from wattshed import limits

_MARKERS = frozenset(
    {0x7FFF, 0xFFFE, 0xFFFF}
    | {raw / per_watt for raw in (0x7FFF_FFFF, 0xFFFF_FFFF) for per_watt in (1, 1e3, 1e6)}
)
"""The largest integers, which firmware writes for "no reading", and the same in mW and µW."""


class NoReading(Exception):
    """The draw is unknown. The message says why, and holds no secret."""


class Raw(NamedTuple):
    """A value as a meter wrote it. Times `scale`, it is in watts."""

    value: object
    scale: float = 1


@dataclass(frozen=True)
class Load:
    """A kind of thing that is metered, and the draws that can be true of it."""

    name: str
    most_watts: float
    may_be_off: bool = False

    def watts(self, source: str, raw: Raw) -> float:
        """Raises `NoReading`, with a message that names `source`."""
        if (amount := number(raw.value)) is None:
            raise NoReading(f"no draw is reported by {source}")
        if amount in _MARKERS:
            raise NoReading(f"{source} reads {amount:.12g}, which is a marker for no reading")
        if (watts := amount * raw.scale) > self.most_watts:
            raise NoReading(f"{source} reads {watts:.6g} W, more than any {self.name} draws")
        if not watts and not self.may_be_off:
            raise NoReading(f"{source} reads 0 W, which no running {self.name} draws")
        return round(watts, 6)

    def total(self, parts: Mapping[str, Raw]) -> float:
        """The sum of named parts. With one unknown it is unknown: the rest would pass for all."""
        watts = sum(self.watts(name, raw) for name, raw in parts.items())
        if watts > limits.WATTS:
            raise NoReading(f"the sum is {watts:.3g} W, past belief; check the meter and its scale")
        return round(watts, 6)


CARD = Load("card", 10_000)
SERVER = Load("server", 1_000_000)  # a Redfish chassis can be a whole rack
CIRCUIT = Load("circuit", 1_000_000_000, may_be_off=True)


def number(value: object, most: float = math.inf) -> float | None:
    """A number as a meter writes it, or None where it is missing, negative or not a number."""
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return None
    try:
        amount = float(value)
    except (ValueError, OverflowError):
        return None
    return abs(amount) if 0 <= amount <= most and math.isfinite(amount) else None
