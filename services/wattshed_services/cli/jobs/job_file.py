"""Tells what kind of job file it is, reads it, and puts its jobs on one clock."""

import contextlib
import itertools
import re
from datetime import UTC, datetime
from pathlib import Path

from wattshed import limits
from wattshed._input.strict import item_name
from wattshed._input.text import read_text
from wattshed.errors import InvalidRequest
from wattshed.messages._base import checked
from wattshed_services.cli.jobs import sacct, sheet
from wattshed_services.cli.jobs.entries import Entry, Listed, read_entry
from wattshed_services.cli.sheets.rows import Row, check_size, possible_delimiters, read_rows
from wattshed_services.files.cluster import Cluster
from wattshed_services.files.documents import document_of
from wattshed_services.files.lines import where
from wattshed_services.files.loading import collector_paused

DEFAULT_START = datetime(2030, 1, 1, tzinfo=UTC)

_DOCUMENTS = (".yaml", ".yml", ".json", ".toml")
_TITLE_ROWS = 100
_TITLE_CHARACTERS = 1 << 18
_A_DOCUMENT = re.compile(r"(?:\s++|#.*+)*+(?:[\[{]|---|- |-\n)")
_KEY_AND_VALUE = re.compile(r"(?:\s++|#.*+)*+[\w\"' -]++[:=]")
_SACCT_FOR_PEOPLE = re.compile(r"^ *JobID(Raw)? +\w.*\n *-{3,} ", re.MULTILINE)


class JobFile:
    """Each entry's `submit` is read by `seconds_to`, as it may be a time or a duration."""

    def __init__(self, path: Path, cluster: Cluster, start: datetime | None = None) -> None:
        self._path, self._text = path, read_text(path)
        with collector_paused():
            table = checked(str(path), self._read_table, cluster)
            self._is_table = table is not None
            self.listed = table or self._read_document()
        self._check_names()
        self.start = self._origin = start or DEFAULT_START
        self.is_dated = self._set_clock(start)
        if not self.listed.entries:
            why = "".join(f"; {count:,} {why}" for why, count in self.listed.skipped.items())
            raise InvalidRequest(f"{path}: has no job to simulate{why}; list some")

    def seconds_to(self, entry: Entry) -> float:
        submit = entry.submit
        return (submit - self._origin).total_seconds() if isinstance(submit, datetime) else submit

    def error_at(self, name: str, message: str) -> InvalidRequest:
        entry = next(entry for entry in self.listed.entries if entry.workload.name == name)
        return InvalidRequest(f"{self._where(entry.place, message)}: {message}")

    def _where(self, place: int, message: str = "") -> str:
        if self._is_table:
            return f"{self._path}: line {place}"
        return where(self._path, self._text, (place, message.partition(":")[0]))

    def _read_table(self, cluster: Cluster) -> Listed | None:
        text, suffix = self._text, self._path.suffix.lower()
        if suffix in _DOCUMENTS or not text.strip():
            return None
        is_sheet = suffix in (".csv", ".tsv")
        if not is_sheet and _A_DOCUMENT.match(text):
            return None
        if found := _find_header(text):
            delimiter, header = found
            check_size(text, delimiter)
            is_sacct = sacct.is_header(header.cells)
            unquoted = (
                is_sacct
                and delimiter == "|"
                and '"|"' not in text.split("\n", header.line)[header.line - 1]
            )
            rows = sacct.split_rows(text) if unquoted else read_rows(text, delimiter)
            body = (row for row in rows if row.line > header.line)
            if is_sacct:
                return sacct.read_sacct(header, body, cluster)
            return sheet.read_sheet(header, body, delimiter)
        if _SACCT_FOR_PEOPLE.search(text[:_TITLE_CHARACTERS]):
            raise InvalidRequest(f"sacct cuts its fields short without -P; run `{sacct.COMMAND}`")
        if not is_sheet and _KEY_AND_VALUE.match(text):
            return None
        raise InvalidRequest(
            "line 1: there is no header; start a CSV with one like name,submit,runs,gpus, "
            f"or run `{sacct.COMMAND}`"
        )

    def _read_document(self) -> Listed:
        data = document_of(self._path, self._text)
        self._is_table, listed = False, Listed()
        for index, item in enumerate(data if isinstance(data, list) else [data]):
            try:
                listed.entries.append(read_entry(item, index))
            except InvalidRequest as error:
                keys = getattr(error, "keys", ()) or (error.message.partition(":")[0],)
                place = where(self._path, self._text, (index, *keys))
                which = item_name(item) or f"item {index + 1}"
                raise InvalidRequest(f"{place}: {which}: {error}") from None
        return listed

    def _check_names(self) -> None:
        names = set()
        for entry in self.listed.entries:
            if (name := entry.workload.name) in names:
                raise InvalidRequest(
                    f"{self._where(entry.place)}: an earlier job is named {name!r} too; rename one"
                )
            names.add(name)

    def _set_clock(self, start: datetime | None) -> bool:
        """Whether jobs are submitted at times, and not so long after the start."""
        listed = self.listed
        times = [entry.submit for entry in listed.entries if isinstance(entry.submit, datetime)]
        if not times:
            return False
        for entry in listed.entries:
            if not isinstance(entry.submit, datetime):
                raise InvalidRequest(
                    f"{self._where(entry.place, 'submit')}: submit: other jobs give a time, and "
                    "this one a duration; write them all in one way"
                )
        self.start = self._origin = start or min(times)
        if self.start > max(times):
            self._origin = min(times)
            listed.notes.append("--start is after the last submit, so the jobs are moved up to it")
        if early := sum(time < self._origin for time in times):
            listed.entries = [entry for entry in listed.entries if self.seconds_to(entry) >= 0]
            listed.skip("submitted before --start", early)
        last = max(listed.entries, key=self.seconds_to)
        if self.seconds_to(last) > limits.SECONDS:
            raise InvalidRequest(
                f"{self._where(last.place, 'submit')}: submit: is over ten years after the start, "
                f"{self._origin:%Y-%m-%d}; correct it, or give a later --start"
            )
        return True


def _find_header(text: str) -> tuple[str, Row] | None:
    """The first row that names a job's fields, with the delimiter that shows it."""
    found = []
    for delimiter in possible_delimiters(text):
        # With the wrong delimiter, or past the cut, a quote may seem to be left open.
        with contextlib.suppress(InvalidRequest):
            rows = itertools.islice(read_rows(text[:_TITLE_CHARACTERS], delimiter), _TITLE_ROWS)
            for row in rows:
                # A title may be the sacct command, with its list of fields.
                is_command = "sacct " in row.cells[0]
                if not is_command and (sacct.is_header(row.cells) or sheet.is_header(row.cells)):
                    found.append((delimiter, row))
                    break
    return min(found, key=lambda pair: pair[1].line, default=None)
