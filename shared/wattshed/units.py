"""Quantities as people write them (`80GiB`, `30 kW`, `2m`), to numbers and back."""

import re
from collections.abc import Mapping
from decimal import ROUND_CEILING, Decimal
from functools import lru_cache

from wattshed import limits
from wattshed.errors import InvalidRequest

Size = int | float | str
"""Bytes, or text with a unit: `GiB`, `Gi` and `G` are 2**30, `GB` is 10**9."""
Power = float | str
"""Watts, or text with a unit: `700W`, `30 kW`."""
Duration = float | str
"""Seconds, or text with units: `30s`, `2m`, `1h30m`."""

MILLI = 1000

_NUMBER = r"[+-]?(?:\d{1,30}\.?\d{0,30}|\.\d{1,30})(?:[eE][+-]?\d{1,3})?"
_QUANTITY = re.compile(rf"({_NUMBER})\s*([A-Za-z]*)\s*")
_DOT_OR_THOUSANDS = re.compile(r"([1-9]\d?)\.(\d{3}) ?(?:w|watts?)?", re.IGNORECASE)
_BYTES = {"": 1, "b": 1} | {
    letter + suffix: base ** (power + 1)
    for power, letter in enumerate("kmgtp")
    for suffix, base in (("", 1024), ("i", 1024), ("ib", 1024), ("b", 1000))
}
_WATTS = {"": 1, "w": 1, "watt": 1, "watts": 1, "kw": 10**3, "mw": 10**6}
_SECONDS = {"": Decimal(1), "ms": Decimal("0.001")} | {
    name: Decimal(seconds)
    for seconds, names in (
        (1, "s sec secs second seconds"),
        (60, "m min mins minute minutes"),
        (3_600, "h hr hour hours"),
        (86_400, "d day days"),
    )
    for name in names.split()
}


def as_text(value: object) -> str:
    """`str`, but for an integer so long that Python refuses to write it."""
    return "1e999" if isinstance(value, int) and value.bit_length() > 4_000 else str(value)


def _amount(
    value: float | str,
    units: Mapping[str, int | Decimal],
    most: int,
    most_in_words: str,
    example: str,
) -> Decimal:
    written = as_text(value)
    text = written.strip()
    shown = repr(text[:40])
    if len(written) > limits.QUANTITY_CHARACTERS:
        raise InvalidRequest(
            f"{shown}... is too long for a quantity, at over {limits.QUANTITY_CHARACTERS} "
            f"characters; write it like {example}"
        )
    if "," in text:
        raise InvalidRequest(f"{shown} has a comma, which is ambiguous; write it like {example}")
    total, position, terms = Decimal(0), 0, 0
    while (term := _QUANTITY.match(text, position)) and term[2].lower() in units:
        # Only a duration has several terms, and then each needs its unit.
        if terms and not (units is _SECONDS and term[2] and term[1][0].isdigit()):
            break
        if term[1].startswith("-") and Decimal(term[1]):
            raise InvalidRequest(f"{shown} is negative; write it like {example}")
        total += Decimal(term[1]) * units[term[2].lower()]
        position, terms = term.end(), terms + 1
        if not term[2]:
            break
    if not terms or position < len(text):
        raise InvalidRequest(f"cannot read {shown}; write it like {example}")
    if total > most:
        raise InvalidRequest(f"{shown} is past the limit of {most_in_words}; give less")
    return total


@lru_cache(maxsize=4096)
def parse_bytes(value: Size) -> int:
    """Bytes, rounded up. A small bare number is refused: its writer meant some unit."""
    amount = _amount(value, _BYTES, limits.BYTES, f"{limits.BYTES >> 50} PiB", "512MiB or 80GiB")
    if 0 < amount < 1 << 20 and not str(value).strip()[-1].isalpha():
        raise InvalidRequest(f"{value} would be bytes; add a unit, as in {value}GiB or {value}MiB")
    return int(amount.to_integral_value(ROUND_CEILING))


@lru_cache(maxsize=4096)
def parse_watts(value: Power) -> float:
    return float(_amount(value, _WATTS, limits.WATTS, f"{limits.WATTS:,} W", "700, 700W or 30kW"))


def check_decimal_point(watts: str) -> str:
    """Refuse `1.250`, which much of the world writes for 1,250.

    This is for what people type. `parse_watts` also reads meters, and what was stored before.
    """
    if found := _DOT_OR_THOUSANDS.fullmatch(watts.strip()):
        raise InvalidRequest(
            f"{found[0]!r} could be {found[1]}{found[2]} W or about {found[1]} W; "
            f"write {found[1]}{found[2]}, or use fewer decimals"
        )
    return watts


@lru_cache(maxsize=4096)
def parse_seconds(value: Duration) -> float:
    most = f"{limits.SECONDS // 86_400:,} days"
    return float(_amount(value, _SECONDS, limits.SECONDS, most, "30s, 2m or 1h30m"))


@lru_cache(maxsize=4096)
def parse_thousandths(value: float | str) -> float:
    """Thousandths of a card or a core, which need not be a whole number of them."""
    exact = _amount(value, {"": MILLI}, limits.CPUS * MILLI, f"{limits.CPUS:,}", "2 or 0.25")
    nearest = round(exact)
    # The tolerance forgives only binary floats, such as 0.1 + 0.2.
    return float(nearest if nearest and abs(exact - nearest) <= Decimal("1e-6") else exact)


@lru_cache(maxsize=4096)
def parse_milli(value: float | str) -> int:
    """Whole thousandths. Anything finer is refused, never rounded."""
    milli = parse_thousandths(value)
    if not milli.is_integer():
        nearest = " or ".join(format_milli(m) for m in (int(milli), int(milli) + 1) if m)
        raise InvalidRequest(f"{value} is finer than 0.001; use {nearest}")
    return int(milli)


def milliwatts(value: Power) -> int:
    return round(parse_watts(value) * MILLI)


@lru_cache(maxsize=4096)
def format_milli(milli: int) -> str:
    whole, part = divmod(milli, MILLI)
    return f"{whole}.{part:03}".rstrip("0") if part else str(whole)


@lru_cache(maxsize=4096)
def format_bytes(amount: int) -> str:
    for shift, unit in ((40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")):
        if amount >> shift:
            return f"{round(amount / (1 << shift), 2):g} {unit}"
    return f"{amount} B"


def format_watts(watts: float) -> str:
    return f"{watts / 1000:.1f} kW" if abs(watts) >= 1000 else f"{round(watts, 1):g} W"


def format_seconds(seconds: float) -> str:
    for size, unit in ((86_400, "days"), (3_600, "h"), (60, "min")):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.0f} s"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "s")
