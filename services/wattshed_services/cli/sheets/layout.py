"""Finds a sheet's header, and settles what each column means beside the others."""

import contextlib
import itertools
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from wattshed import limits
from wattshed._input.strict import suggest
from wattshed.errors import InvalidRequest
from wattshed.messages._base import check_range, checked
from wattshed.names import BASE_WATTS, LEVELS, LOCATION, label_key
from wattshed_services.cli.sheets import netbox
from wattshed_services.cli.sheets.headings import (
    CAP,
    FEED_RANK,
    IGNORE,
    LABEL,
    NODE,
    Column,
    names_a_maximum,
    plain,
    read_heading,
    with_meaning,
)
from wattshed_services.cli.sheets.rows import Row, possible_delimiters, read_rows

_TITLE_ROWS = 100
_TITLE_CHARACTERS = 1 << 18
_AMOUNT = re.compile(r"[\d.,' ]*\d ?(k?w|k?va|a)?", re.IGNORECASE)


def find_header(text: str, given: Mapping[str, str]) -> tuple[str, Row]:
    """The delimiter and the header. A title may say "node" too, but names fewer levels."""
    for heading, meaning in given.items():
        checked("--column", partial(with_meaning, heading), meaning)
    found, best = None, 0
    for delimiter in possible_delimiters(text):
        # With the wrong delimiter, or past the cut, a quote may seem to be left open.
        with contextlib.suppress(InvalidRequest):
            for row in itertools.islice(
                read_rows(text[:_TITLE_CHARACTERS], delimiter), _TITLE_ROWS
            ):
                if (score := _score(row.cells, given)) > best:
                    found, best = (delimiter, row), score
    if found is None:
        raise InvalidRequest(
            "has no header; start it with a node column and one per label, as in node,rack,pdu, "
            "or name the column of the nodes with --column HEADING=node"
        )
    return found


def settle_columns(
    header: Sequence[str], rows: Sequence[Row], given: Mapping[str, str], notes: list[str]
) -> list[Column]:
    """`given` has meanings by heading. What the operator should know is added to `notes`."""
    check_range("the number of headings", sum(map(bool, header)), 0, limits.SHEET_COLUMNS)
    headings = {plain(heading): heading for heading in header if heading}
    for heading in given:
        if plain(heading) not in headings:
            hint = suggest(heading, headings.values())
            raise InvalidRequest(f"--column: no heading is {heading[:60]!r}; {hint}")
    columns = _keep_best(_read_headings(header, {**netbox.meanings(header), **given}))
    named = [column for column in columns if column.meaning in LEVELS]
    columns = [_with_level(column, named) for column in columns]
    _check_distinct(columns)
    has_nodes = any(column.meaning == NODE for column in columns)
    cells: dict[int, list[str]] = {i: [] for i, column in enumerate(columns) if column.resembles}
    for row in rows if cells else ():
        for index, cell in enumerate(row.cells):
            if cell and index in cells:
                cells[index].append(cell)
    fate = "a free label" if has_nodes else "left out"
    for index, its_cells in cells.items():
        if its_cells:
            _question(columns[index], its_cells, columns, fate, notes)
    return columns


def _read_headings(header: Sequence[str], given: Mapping[str, str]) -> list[Column]:
    meanings = {plain(heading): meaning for heading, meaning in given.items()}
    return [
        with_meaning(heading, meanings[plain(heading)])
        if plain(heading) in meanings
        else read_heading(heading)
        for heading in (" ".join(cell.split()) for cell in header)
    ]


def _score(cells: Sequence[str], given: Mapping[str, str]) -> int:
    """How much a row looks like a header: 0 if it cannot be one."""
    columns = _read_headings([cell for cell in cells if cell], given)
    meanings = {column.meaning for column in columns}
    of_watts = CAP in meanings or any(column.unit for column in columns)
    if len(columns) < 2 or not (NODE in meanings or (of_watts and meanings & set(LOCATION))):
        return 0
    return len(meanings - {LABEL, IGNORE})


def _keep_best(columns: list[Column]) -> list[Column]:
    """Of `Hostname` and `Name`, or of `Rack` and `Rack ID`, the second is a free label."""
    best: dict[tuple[str, str], float] = {}
    for column in columns:
        kind = column.meaning, column.side
        best[kind] = min(column.rank, best.get(kind, column.rank))
    # "Feed A" beside "PDU 1" is what that PDU is plugged into, and not one more PDU.
    has_pdus = any(column.meaning == "pdu" and column.rank < FEED_RANK for column in columns)

    def is_beaten(column: Column) -> bool:
        if column.meaning == "pdu" and has_pdus and column.rank >= FEED_RANK:
            return True
        only_one = column.meaning in (*LEVELS, BASE_WATTS)
        return only_one and column.rank > best[column.meaning, column.side]

    return [column.as_label() if is_beaten(column) else column for column in columns]


def _with_level(column: Column, columns: Sequence[Column]) -> Column:
    """A cap that names no level is on what each row is about, in a sheet with no nodes."""
    levels = [other.meaning for other in columns if not other.side]
    if column.meaning == CAP and column.level is None:
        if NODE in levels or not levels:
            return replace(column, meaning=LABEL, resembles="rack_cap", doubtful=True)
        return replace(column, level=max(levels, key=LEVELS.index))
    if column.meaning == CAP and not any(caps(column, other) for other in columns):
        raise InvalidRequest(
            f"the column {column.heading!r} has caps, but no column names their {column.level}; "
            f"add one, or point it out with --column HEADING={column.level}"
        )
    if column.resembles == BASE_WATTS and NODE not in levels and levels:
        innermost = max(levels, key=LEVELS.index)
        if names_a_maximum(column.heading):
            return Column(column.heading, CAP, innermost, unit=column.unit)
        return replace(column, resembles=f"{innermost}_cap", doubtful=True)
    return column


def caps(cap: Column, other: Column) -> bool:
    """Whether `other` names the domains that `cap` has the caps of."""
    return other.meaning == cap.level and cap.side in ("", other.side)


def _check_distinct(columns: Sequence[Column]) -> None:
    def holds(column: Column) -> str:
        if column.meaning == LABEL:
            if (key := label_key(column.heading)) in (*LOCATION, BASE_WATTS):
                raise InvalidRequest(
                    f"a label named {key} is never a free one; "
                    f"rename that column, or use --column '{column.heading}=ignore'"
                )
            return key
        given_pdu = column.meaning == "pdu" and column.rank < 0
        return f"{column.spelled} {column.heading if given_pdu else column.side}".strip()

    counts = Counter(holds(column) for column in columns if column.meaning != IGNORE)
    for name, count in counts.most_common(1):
        if count > 1:
            raise InvalidRequest(
                f"the column {name} is given twice; keep one, or use --column HEADING=ignore"
            )


def _question(
    column: Column, cells: Sequence[str], columns: Sequence[Column], fate: str, notes: list[str]
) -> None:
    """Refuse a column that may be the only one to say where nodes are, or what they may draw."""
    resembles = column.resembles
    of_watts = resembles not in (*LOCATION, "location")
    if of_watts and not column.unit and not any(map(_AMOUNT.fullmatch, cells)):
        return  # as "Power state", with on and off
    wanted = LOCATION if resembles == "location" else (resembles,)
    kind = "watts" if of_watts else "a location"
    heading = column.heading[:60]
    example = "room" if resembles == "location" else resembles
    if column.doubtful and not any(other.spelled in wanted for other in columns):
        raise InvalidRequest(
            f"the column {heading!r} looks like {kind}, but its meaning is not clear; give it, "
            f"as in --column '{heading}={example}', or say =label or =ignore"
        )
    notes.append(
        f"the column {heading!r} looks like {kind}, but is {fate}; "
        f"--column '{heading}=MEANING' gives it a meaning"
    )
