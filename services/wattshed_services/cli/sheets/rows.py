"""Splits CSV text into rows of clean cells, however a spreadsheet saved it."""

import csv
import io
import re
from collections.abc import Iterator
from typing import NamedTuple

from wattshed import limits
from wattshed.errors import InvalidRequest

_DELIMITERS = ",;\t|"
_DECLARED_DELIMITER = re.compile(r'"?sep=(.)"?[,;\t ]*$', re.IGNORECASE | re.MULTILINE)
_TEXT_FORMULA = re.compile(r'="(.*)"')  # how Excel is kept from reading the rack 07 as 7
_END = "\0"  # in no file, so a cell that holds it began with a quote that was never closed


class Row(NamedTuple):
    line: int
    cells: list[str]


def possible_delimiters(text: str) -> str:
    declared = _DECLARED_DELIMITER.match(text)
    return declared[1].strip('"') if declared else _DELIMITERS


def check_size(text: str, delimiter: str) -> None:
    lines = text.count("\n")
    if lines > limits.SHEET_LINES:
        raise InvalidRequest(f"has over {limits.SHEET_LINES:,} lines; split it")
    if lines + text.count(delimiter) > limits.FILE_VALUES:
        raise InvalidRequest(f"has over {limits.FILE_VALUES:,} cells; split it")


def read_rows(text: str, delimiter: str) -> Iterator[Row]:
    """The rows that are not blank, each with the line that it starts on."""
    lines = io.StringIO(f"{text}\n{_END}", newline="")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for row in reader:
            if row == [_END]:
                return
            if row and row[-1].endswith(_END):
                raise InvalidRequest(f"line {line}: a quote is left open; close it")
            if any(row) and any(cells := [_clean(cell) for cell in row]):
                yield Row(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        raise InvalidRequest(f"line {line}: {error}; is a quote left open?") from None


def _clean(cell: str) -> str:
    if not cell.isascii():
        cell = cell.replace("\ufeff", "").replace("\u200b", "")
        cell = cell.replace("\xa0", " ").replace("\u202f", " ")
    cell = cell.strip()
    formula = cell.startswith("=") and _TEXT_FORMULA.fullmatch(cell)
    return formula[1].strip() if formula else cell
