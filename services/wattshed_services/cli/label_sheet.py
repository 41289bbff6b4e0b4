"""Reads node labels and caps from a CSV file, as facilities teams and NetBox really write one."""

import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from wattshed import limits
from wattshed._input.text import read_text
from wattshed.errors import InvalidRequest
from wattshed.messages import Budget
from wattshed.messages._base import check_range, checked, node_labels
from wattshed.names import BASE_WATTS, LOCATION, check_name, clean_domain, pdus
from wattshed.units import counted
from wattshed_services.cli.sheets import netbox
from wattshed_services.cli.sheets.headings import CAP, IGNORE, LABEL, NODE, WATTS_IN, Column, plain
from wattshed_services.cli.sheets.layout import caps, find_header, settle_columns
from wattshed_services.cli.sheets.rows import Row, check_size, read_rows
from wattshed_services.cli.sheets.watts import WattsReader

_TOTAL = re.compile(r"(grand[ _-]|sub[ _-]?)?(totals?|sum):?", re.IGNORECASE)
_NOTHING = ("-", "--", "\u2013", "\u2014", "n/a", "#n/a", "none", "null", "tbd", "?")
_SPREADSHEET_ERROR = re.compile(r"#(ref!|value!|name\?|div/0!|num!|#+)", re.IGNORECASE)
_PROSE = ("comment", "comments", "description", "note", "notes", "remarks")


@dataclass
class Sheet:
    """Labels by node, caps in watts by domain, and what its reader should be told."""

    labels: dict[str, dict[str, str]] = field(default_factory=dict)
    caps: dict[str, float] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def load_sheet(path: Path, meanings: Mapping[str, str] | None = None) -> Sheet:
    return checked(str(path), lambda text: read_sheet(text, meanings), read_text(path))


def read_sheet(text: str, meanings: Mapping[str, str] | None = None) -> Sheet:
    """`meanings` are by heading. An empty cell says nothing, so it leaves a label as it is."""
    meanings = meanings or {}
    delimiter, header = find_header(text, meanings)
    check_size(text, delimiter)
    rows = [row for row in read_rows(text, delimiter) if _is_data(row, header)]
    if rows and _has_only_units(rows[0]):
        units = itertools.chain(rows.pop(0).cells, itertools.repeat(""))
        header.cells[:] = map(_with_unit, header.cells, units)
    sheet = Sheet()
    if netbox.lists_power_feeds(header.cells) and "name" not in map(plain, meanings):
        if meanings:
            raise InvalidRequest(
                "lists NetBox's power feeds, whose columns are known; drop --column"
            )
        sheet.caps = netbox.rack_caps(header.cells, rows, sheet.warnings)
    else:
        columns = checked(
            f"line {header.line}",
            lambda cells: settle_columns(cells, rows, meanings, sheet.warnings),
            header.cells,
        )
        _Reader(sheet, columns, netbox.lists_devices(header.cells)).read(rows)
    if netbox.lists_racks(header.cells) and not sheet.caps:
        raise InvalidRequest(
            "lists racks, with no nodes and no caps; export NetBox's devices for labels, "
            "and its power feeds for caps"
        )
    if not sheet.labels and not sheet.caps:
        raise InvalidRequest("has no labels below its header, and no caps; add a row for each node")
    return sheet


def _is_data(row: Row, header: Row) -> bool:
    first = row.cells[0]
    comment = first.startswith("#") and not (first[1:].isdigit() and any(row.cells[1:]))
    return row.line > header.line and row.cells != header.cells and not comment


def _has_only_units(row: Row) -> bool:
    return all(plain(cell) in WATTS_IN for cell in row.cells if cell.strip("-"))


def _with_unit(heading: str, unit: str) -> str:
    return f"{heading} ({plain(unit)})" if heading and unit.strip("-") else heading


class _Reader:
    def __init__(self, sheet: Sheet, columns: Sequence[Column], may_be_unnamed: bool) -> None:
        self._sheet = sheet
        self._columns = columns
        self._has_nodes = any(column.meaning == NODE for column in columns)
        self._may_be_unnamed = may_be_unnamed
        self._unnamed = 0
        self._prose = {column.heading for column in columns if plain(column.heading) in _PROSE}

    def read(self, rows: Sequence[Row]) -> None:
        numeric = [i for i, c in enumerate(self._columns) if c.meaning in (BASE_WATTS, CAP)]
        watts = WattsReader(row.cells[i] for row in rows for i in numeric if i < len(row.cells))
        for line, cells in rows:
            try:
                self._add_row(self._filled(cells), watts)
            except InvalidRequest as error:
                raise InvalidRequest(f"line {line}: {error}") from None
        warnings = self._sheet.warnings
        warnings += [f"in the column {heading!r}, {how}" for heading, how in watts.settled.items()]
        warnings += [
            f"in the column {column.heading!r}, VA count as watts"
            for column in self._columns
            if column.meaning in (BASE_WATTS, CAP) and column.unit.endswith("va")
        ]
        if self._unnamed:
            warnings.append(f"left out {counted(self._unnamed, 'device')} with no name")

    def _filled(self, cells: Sequence[str]) -> list[tuple[Column, str]]:
        """The cells that say something, each with its column."""
        filled = []
        for column, cell in zip(
            itertools.chain(self._columns, itertools.repeat(None)), cells, strict=False
        ):
            if not cell:
                continue
            if column is None or not column.heading:
                raise InvalidRequest(
                    f"{cell[:40]!r} is in no column; give its column a heading, "
                    'or quote a cell with a comma, as in "a,b"'
                )
            if column.meaning == LABEL:
                filled.append((column, cell))
            elif column.meaning != IGNORE and cell.lower() not in _NOTHING:
                if _SPREADSHEET_ERROR.fullmatch(cell):
                    raise InvalidRequest(f"{column.heading}: is {cell}; mend its formula")
                filled.append((column, cell))
        return filled

    def _add_row(self, filled: list[tuple[Column, str]], watts: WattsReader) -> None:
        places = [cell for column, cell in filled if column.meaning in (NODE, *LOCATION)]
        if not filled or (_TOTAL.fullmatch((places or [filled[0][1]])[0]) and len(places) < 2):
            return
        labels: dict[str, str] = {}
        node, has_caps = "", False
        for column, cell in sorted(filled, key=lambda pair: pair[0].side):
            if column.meaning == NODE:
                node = cell
            elif column.meaning == LABEL:
                labels[column.heading] = _shortened(cell) if column.heading in self._prose else cell
            elif column.meaning == "pdu":
                labels["pdu"] = f"{labels.get('pdu', '')},{cell}"
            elif column.meaning in LOCATION:
                labels[column.meaning] = cell
            else:
                amount = checked(column.heading, partial(watts.read, column=column), cell)
                if column.meaning == BASE_WATTS:
                    labels[BASE_WATTS] = f"{amount:.2f}".rstrip("0").removesuffix(".")
                else:
                    self._add_cap(column, amount, filled)
                    has_caps = True
        if not node and self._may_be_unnamed:
            self._unnamed += 1
        elif node or (self._has_nodes and not has_caps):  # an empty rack has a cap and no node
            self._add_labels(checked(NODE, check_name, node), node_labels(labels))

    def _add_labels(self, node: str, labels: Mapping[str, str]) -> None:
        nodes = self._sheet.labels
        for key, value in labels.items():
            if value and nodes.setdefault(node, {}).setdefault(key, value) != value:
                raise InvalidRequest(
                    f"{node} has the {key} {value!r} here and {nodes[node][key]!r} above; keep one"
                )
        check_range("the number of nodes", len(nodes), 0, limits.NODES)

    def _add_cap(self, cap: Column, watts: float, filled: list[tuple[Column, str]]) -> None:
        Budget(watts)  # a cap of 0 is refused here, where the line is known
        names = [cell for column, cell in filled if caps(cap, column)]
        if not names:
            raise InvalidRequest(f"{cap.heading}: the row names no {cap.level} to cap; fill it in")
        for name in pdus(",".join(names)) if cap.level == "pdu" else names:
            domain = clean_domain(f"{cap.level}:{name}")
            if (above := self._sheet.caps.setdefault(domain, watts)) != watts:
                raise InvalidRequest(
                    f"{domain} has a cap of {watts:.10g} W here and {above:.10g} W above; keep one"
                )
        check_range("the number of caps", len(self._sheet.caps), 0, limits.NODES)


def _shortened(prose: str) -> str:
    """A note of several lines, or a long one, must not keep a sheet from being read."""
    return " ".join(prose.split()).encode()[: limits.NAME_BYTES].decode(errors="ignore").strip()
