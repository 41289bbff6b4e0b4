"""Watts as spreadsheets write them: `1,250`, `1.250`, `1 250`, `17,3 kW`."""

import re
from collections.abc import Iterable
from decimal import Decimal

from wattshed import limits
from wattshed.errors import InvalidRequest
from wattshed.names import BASE_WATTS
from wattshed.units import format_watts, parse_watts
from wattshed_services.cli.sheets.headings import WATTS_IN, Column

_CELL = re.compile(r"\+?([\d.,][\d.,' \u2019]{0,40}?)([eE][+-]?\d{1,2})? ?([A-Za-z]*)", re.ASCII)
_SPACERS = " '\u2019"
_NUMBERS = {
    mark: re.compile(
        rf"(?:\d*|[1-9]\d{{0,2}}(?:[{other}{_SPACERS}]\d{{3}})+)(?:[{mark}]\d*)?", re.ASCII
    )
    for mark, other in (".,", ",.")
}
"""A number by its decimal mark. The other mark may group thousands."""
_PLAUSIBLE = {
    BASE_WATTS: (10, 100_000),
    "node_cap": (100, 500_000),
    "pdu_cap": (500, 2_000_000),
    "rack_cap": (500, 2_000_000),
}
_PLAUSIBLE_OTHERWISE = (1_000, limits.WATTS)


class WattsReader:
    """`1.250` has two readings. What is plausible settles it, or else the sheet's other cells."""

    def __init__(self, cells: Iterable[str]) -> None:
        marks = (_readings(cell)[0].keys() for cell in set(cells))
        self._marks = {mark for only in marks if len(only) == 1 for mark in only}
        self.settled: dict[str, str] = {}
        """By heading, the first cell that had two readings, and which was taken."""

    def read(self, cell: str, column: Column) -> float:
        readings, unit = _readings(cell)
        if not readings or (unit and unit not in WATTS_IN):
            parse_watts(cell.replace(",", "."))  # names what is wrong, where it can
            raise InvalidRequest(f"cannot read {cell[:40]!r}; write it like 950 or 17.3 kW")
        scale = WATTS_IN[unit or column.unit or "w"]
        watts = {mark: float(number * scale) for mark, number in readings.items()}
        least, most = _PLAUSIBLE.get(column.spelled, _PLAUSIBLE_OTHERWISE)
        plausible = {mark: value for mark, value in watts.items() if least <= value <= most}
        if len(values := set(watts.values())) == 1:
            (value,) = values
            if not (plausible or unit or value == 0):
                raise InvalidRequest(
                    f"{cell!r} would be {format_watts(value)}; if that is meant, write the unit "
                    "in the cell, and if not, put the right one in the heading, as in (kW)"
                )
            return parse_watts(value)
        agreed = [value for mark, value in plausible.items() if self._marks != {_other(mark)}]
        if len(agreed) != 1:
            small, large = sorted(values)
            raise InvalidRequest(
                f"{cell!r} could be {small:.10g} W or {large:.10g} W; "
                f"write it with no separator and with its unit, as in {large:.10g} W"
            )
        self.settled.setdefault(column.heading, f"{cell!r} is read as {agreed[0]:.10g} W")
        return agreed[0]


def _readings(cell: str) -> tuple[dict[str, Decimal], str]:
    """The cell's number under each decimal mark that makes sense of it, and its unit."""
    found = _CELL.fullmatch(cell)
    if not found or not any(map(str.isdigit, found[1])):
        return {}, ""
    digits, exponent, unit = found[1].strip(), found[2] or "", found[3].lower()
    return {
        mark: Decimal(re.sub(rf"[^\d{mark}]", "", digits).replace(mark, ".") + exponent)
        for mark, pattern in _NUMBERS.items()
        if pattern.fullmatch(digits)
    }, unit


def _other(mark: str) -> str:
    return "," if mark == "." else "."
