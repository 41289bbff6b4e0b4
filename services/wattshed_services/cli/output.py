"""What commands print: results on standard output, warnings on standard error.

Nothing here reads markup, and nothing is ever cut off: users' text stays text.
"""

import contextlib
import json
import os
import shutil
import sys
import textwrap
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Annotated, Literal, NamedTuple, TypeVar

import msgspec
import typer
from rich.cells import cell_len

from wattshed_services.cli.statuses import CLOSED_PIPE

T = TypeVar("T")

Output = Annotated[
    Literal["table", "json"],
    typer.Option("--output", "-o", case_sensitive=False, help="For people, or for programs."),
]

_WARNINGS_SHOWN = 20
_GAP = "  "
_LEAST_WRAP_COLUMNS = 30


class Styled(NamedTuple):
    """Text that is coloured on a terminal."""

    text: str
    style: Literal["good", "bad", "notable", "strong", "faint"] | None


Cell = Styled | str | int | None
"""None and empty text show as a dash."""


def show(output: str, result: T, for_people: Callable[[T], None]) -> None:
    """Print a command's result as `-o` asks."""
    if output == "json":
        print_json(result)
    else:
        for_people(result)


def print_json(result: object, *, one_line: bool = False) -> None:
    data = msgspec.json.encode(result)
    text = (data if one_line else msgspec.json.format(data)).decode()
    if not text.isascii() and (sys.stdout.encoding or "").lower() != "utf-8":
        # Escapes read the same in every encoding.
        text = json.dumps(json.loads(text), indent=None if one_line else 2)
    _write(text)


def print_document(text: str) -> None:
    """A file's text, whose writer has escaped what is not printable."""
    _write(text.removesuffix("\n"))


def print_bytes(data: bytes) -> None:
    """A file whose encoding must not follow the terminal's."""
    with _until_the_pipe_closes():
        sys.stdout.flush()
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()


def say(*parts: Styled | str) -> None:
    """One line."""
    _write("".join(_paint(_styled(part)) for part in parts))


def warn(*warnings: str) -> None:
    for warning in warnings:
        print(f"warning: {printable(warning)}", file=sys.stderr, flush=True)


def note(text: str) -> None:
    """News for a person, which is neither a result nor a warning."""
    print(f"wattshed: {printable(text)}", file=sys.stderr, flush=True)


def warn_briefly(warnings: Sequence[str]) -> None:
    warn(*warnings[:_WARNINGS_SHOWN])
    if more := len(warnings[_WARNINGS_SHOWN:]):
        warn(f"and {more:,} more")


def print_table(
    headers: Sequence[str],
    rows: Iterable[Sequence[Cell]],
    *,
    right: Collection[str] = (),
    indent: int = 0,
) -> None:
    """Columns named in `right` are right-aligned. On a terminal the last column wraps."""
    lines = [[Styled(header, "faint") for header in headers]]
    lines += [[_styled("-" if cell in (None, "") else cell) for cell in row] for row in rows]
    widths = [max(cell_len(cell.text) for cell in column) for column in zip(*lines, strict=True)]
    if headers[-1] not in right:
        widths[-1] = 0
    margin = indent + sum(width + len(_GAP) for width in widths[:-1])

    def padded(cell: Styled, width: int, header: str) -> str:
        space = " " * (width - cell_len(cell.text))
        return space + _paint(cell) if header in right else _paint(cell) + space

    printed = []
    for *cells, last in lines:
        first, *more = (Styled(text, last.style) for text in _wrapped(last.text, margin))
        printed.append(" " * indent + _GAP.join(map(padded, [*cells, first], widths, headers)))
        printed += [" " * margin + _paint(rest) for rest in more]
    _write("\n".join(line.rstrip() for line in printed))


def printable(text: str) -> str:
    """Text for one line, in which no control character can drive the terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else " " if c.isspace() else repr(c)[1:-1] for c in text)


def _styled(cell: Cell) -> Styled:
    text, style = cell if isinstance(cell, Styled) else (str(cell), None)
    return Styled(printable(text), style)


def _paint(cell: Styled) -> str:
    if not cell.style or not sys.stdout.isatty() or os.environ.get("NO_COLOR"):
        return cell.text
    return typer.style(
        cell.text,
        fg={"good": "green", "bad": "red", "notable": "yellow"}.get(cell.style),
        bold=cell.style == "strong" or None,
        dim=cell.style == "faint" or None,
    )


def _wrapped(text: str, margin: int) -> list[str]:
    room = shutil.get_terminal_size().columns - margin if sys.stdout.isatty() else 0
    if room < _LEAST_WRAP_COLUMNS:
        return [text]
    return textwrap.wrap(text, room, break_long_words=False, break_on_hyphens=False) or [""]


def _write(text: str) -> None:
    with _until_the_pipe_closes():
        print(text, flush=True)


@contextlib.contextmanager
def _until_the_pipe_closes() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        # Python flushes once more as it exits, and would complain then.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise typer.Exit(CLOSED_PIPE) from None
