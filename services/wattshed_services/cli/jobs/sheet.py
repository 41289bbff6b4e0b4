"""Reads jobs from a CSV whose headings are a job's keys."""

import difflib
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from msgspec.structs import fields

from wattshed import limits
from wattshed._input.strict import plain_key
from wattshed.errors import InvalidRequest
from wattshed.messages._base import check_range, checked
from wattshed.units import check_decimal_point
from wattshed_services.cli.arguments import read_pairs
from wattshed_services.cli.jobs.entries import Listed, WrittenJob, read_entry
from wattshed_services.cli.sheets.rows import Row

_KEYS = [key for key in WrittenJob.__struct_fields__ if key != "groups"]
_SPELLINGS = {key.replace("_", ""): key for key in _KEYS} | {
    "job": "name",
    "jobname": "name",
    "submitted": "submit",
    "submittime": "submit",
    "runtime": "runs",
    "duration": "runs",
    "nodes": "shards",
}
_WITH_UNITS = ("submit", "runs", "time_limit", "lease", "memory", "gpu_memory", "watts")
_NUMBERS = (*_WITH_UNITS, "gpus", "gpu_shares", "cpus")
_SWITCHES = {field.name for field in fields(WrittenJob) if field.type is bool}
_TOTALS = ("total", "totals", "grand total", "sum")
_UNIT = re.compile(r"(.*?)\s*[(\[]([A-Za-z]+)[)\]]")
_DECIMAL_COMMA = re.compile(r"(0,\d+|\d+,(?:\d{1,2}|\d{4,}))( ?[A-Za-z]*)")
_DOT_OR_THOUSANDS = re.compile(r"([1-9]\d{0,2})\.(\d{3})")


class _Column(NamedTuple):
    key: str
    unit: str


def is_header(cells: Sequence[str]) -> bool:
    return sum(_column(cell) is not None for cell in cells[: limits.SHEET_COLUMNS]) >= 2


def read_sheet(header: Row, rows: Iterable[Row], delimiter: str) -> Listed:
    listed = Listed()
    columns = checked(f"line {header.line}", lambda cells: _columns(cells, listed), header.cells)
    width = max(index for index, cell in enumerate(header.cells) if cell) + 1
    body = list(rows)
    if body and body[-1].cells[0].lower().rstrip(":") in _TOTALS:
        listed.notes.append(f"line {body.pop().line} is taken for a row of totals, and is ignored")
    for line, cells in body:
        if cells == header.cells or (cells[0].startswith("#") and not any(cells[1:])):
            continue
        try:
            if any(cells[width:]):
                raise InvalidRequest(
                    f"has more cells than the header; put a value with {delimiter!r} in quotes"
                )
            item = {
                column.key: _value(column, cell, delimiter)
                for column, cell in zip(columns, cells, strict=False)
                if column and cell
            }
            listed.entries.append(read_entry(item, line))
        except InvalidRequest as error:
            raise InvalidRequest(f"line {line}: {error}") from None
    return listed


def _column(heading: str) -> _Column | None:
    """`Run time (min)` is `runs`, whose bare numbers are minutes."""
    with_unit = _UNIT.fullmatch(heading[:100])
    name, unit = with_unit.groups() if with_unit else (heading, "")
    key = _SPELLINGS.get(plain_key(name).replace("_", ""))
    return _Column(key, unit if key in _WITH_UNITS else "") if key else None


def _columns(headings: Sequence[str], listed: Listed) -> list[_Column | None]:
    check_range("the number of headings", sum(map(bool, headings)), 0, limits.SHEET_COLUMNS)
    columns = [_column(heading) for heading in headings]
    keys = [column.key for column in columns if column]
    unused = [key for key in _KEYS if key not in keys]
    for heading, column in zip(headings, columns, strict=True):
        if column and keys.count(column.key) > 1:
            raise InvalidRequest(f"two columns give {column.key}; keep one")
        if heading and not column:
            if near := difflib.get_close_matches(plain_key(heading), unused, n=1, cutoff=0.75):
                raise InvalidRequest(
                    f"unknown column {heading[:60]!r}; did you mean {near[0]}? If not, remove it"
                )
            listed.notes.append(f"the column {heading[:60]!r} is no key of a job, and is ignored")
    for key in ("name", "submit", "runs"):
        if key not in keys:
            raise InvalidRequest(f"no column is {key}; add it, as in name,submit,runs,gpus")
    return columns


def _value(column: _Column, cell: str, delimiter: str) -> Any:
    key = column.key
    if key in _NUMBERS:
        number = cell if cell.isdigit() else checked(key, lambda c: _number(c, delimiter), cell)
        if key == "watts" and not column.unit.lower().startswith("k"):
            checked(key, check_decimal_point, number)
        return number + column.unit if number[-1].isdigit() and ":" not in number else number
    if key in _SWITCHES:
        return {"1": True, "0": False, "y": True, "n": False}.get(cell.lower(), cell)
    if key == "selector":
        return checked(key, read_pairs, re.split(r"[,;]\s*(?=[^,;=]+=)", cell))
    return cell


def _number(cell: str, delimiter: str) -> str:
    """A comma that can only be a decimal point is read as one."""
    if _DECIMAL_COMMA.fullmatch(cell):
        return cell.replace(",", ".")
    # Spreadsheets write semicolons where the decimal point is a comma, and a dot groups thousands.
    if delimiter == ";" and (found := _DOT_OR_THOUSANDS.fullmatch(cell)):
        raise InvalidRequest(
            f"{cell!r} could be {found[1]}{found[2]} or about {found[1]}; "
            f"write {found[1]}{found[2]}, or use fewer decimals"
        )
    return cell
