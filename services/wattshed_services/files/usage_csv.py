"""Usage as a CSV file that a spreadsheet opens as it is meant."""

import csv
import io
import re
from collections.abc import Iterable

from wattshed.messages import UsageRow

_AMOUNTS = ("gpu_hours", "kwh", "measured_kwh", "planned_kwh")
_NOT_TEXT = re.compile(
    r"[=+\-@'].*|[\d\s.,:/%$()-]+|[\d.]+e[+-]?\d+|true|false"
    r"|(\d+[ /-]?)?(jan|feb|mar|apr|may|jun|jul|aug|sept?|oct|nov|dec)[ /-]?\d*(?<=\d)"
    r"|\d+[ /-]?(jan|feb|mar|apr|may|jun|jul|aug|sept?|oct|nov|dec)",
    re.IGNORECASE,
)
"""What a spreadsheet would take for a formula, a number or a date."""


def names_of(by: str) -> tuple[str, ...]:
    """The columns that name a row."""
    return (by, "team") if by in ("user", "workload") else (by,)


def usage_csv(rows: Iterable[UsageRow], by: str) -> bytes:
    """UTF-8. It has a byte order mark only where Excel needs one to read a name."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow([*names_of(by), "load", *_AMOUNTS])
    for row in rows:
        names = (_as_text(getattr(row, column) or "") for column in names_of(by))
        writer.writerow([*names, row.load, *(f"{getattr(row, one):.6f}" for one in _AMOUNTS)])
    return text.getvalue().encode("utf-8" if text.getvalue().isascii() else "utf-8-sig")


def _as_text(name: str) -> str:
    return f"'{name}" if _NOT_TEXT.fullmatch(name) else name
