"""Reads jobs from the output of Slurm's `sacct -P` or `sacct -p`."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime

from wattshed.errors import InvalidRequest
from wattshed.messages import Workload
from wattshed.messages._base import checked
from wattshed.units import counted, parse_seconds
from wattshed_services.cli.decisions import word_some
from wattshed_services.cli.jobs.entries import Entry, Listed, read_moment, read_span
from wattshed_services.cli.jobs.tres import Shapes
from wattshed_services.cli.sheets.rows import Row
from wattshed_services.files.cluster import Cluster

COMMAND = (
    "TZ=UTC sacct -a -X -D -P -S now-30days "
    "-o JobID,User,Account,Submit,Eligible,Start,End,Elapsed,Timelimit,ReqTRES,AllocTRES"
)

_NO_TIME = ("", "unknown", "none", "n/a")
_NO_LIMIT = ("", "unlimited", "partition_limit", "invalid")
_MINUTES_AND_SECONDS = re.compile(r"\d\d?:\d\d(\.\d+)?")
_FREE_TEXT = ("jobname", "comment", "constraints", "submitline", "workdir")
_NEEDED = {
    "Submit": ({"submit"},),
    "Elapsed": ({"elapsed"}, {"elapsedraw"}, {"start", "end"}),
    "AllocTRES": ({"alloctres"}, {"reqtres"}),
}

_Record = dict[str, str]


def is_header(cells: Sequence[str]) -> bool:
    fields = {cell.lower() for cell in cells}
    return len(fields) > 1 and bool(fields & {"jobid", "jobidraw"}) and "runs" not in fields


def split_rows(text: str) -> Iterator[Row]:
    """sacct quotes nothing, so a quote in a job's name is just a character."""
    for line, written in enumerate(text.split("\n"), 1):
        if written.strip("| \t"):
            yield Row(line, [cell.strip() for cell in written.split("|")])


def read_sacct(header: Row, rows: Iterable[Row], cluster: Cluster) -> Listed:
    fields = [cell.lower() for cell in header.cells]
    for name, ways in _NEEDED.items():
        if not any(way <= set(fields) for way in ways):
            raise InvalidRequest(f"line {header.line}: no field is {name}; run `{COMMAND}`")
    log = _Log(cluster)
    for line, cells in rows:
        if cells != header.cells:
            try:
                log.add(_record(fields, cells), line)
            except InvalidRequest as error:
                raise InvalidRequest(f"line {line}: {error}") from None
    return log.listed()


class _Log:
    def __init__(self, cluster: Cluster) -> None:
        self._shapes = Shapes(cluster)
        teams = cluster.facility.teams if cluster.facility else {}
        self._teams = {team.lower(): team for team in teams}  # Slurm keeps accounts in lower case
        self._listed = Listed()
        self._seen: dict[tuple[str, ...], int] = {}
        self._runs_of: Counter[str] = Counter()
        self._other_accounts: Counter[str] = Counter()
        self._unfinished = 0

    def add(self, record: _Record, line: int) -> None:
        job_id = record.get("jobid") or record.get("jobidraw", "")
        if "." in job_id:  # a step, which runs within its job's allocation
            return
        if not (runs := _run_time(record)):
            self._listed.skip("never ran", _tasks(job_id))
            return
        allocated, requested = record.get("alloctres", ""), record.get("reqtres")
        keys = self._shapes.keys_of(allocated, requested, record.get("nnodes", ""))
        if not keys:
            self._listed.skip("used nothing that the cluster file describes")
            return
        entries = self._listed.entries
        run = job_id, record.get("cluster", ""), record["submit"], record.get("start", "")
        if (index := self._seen.setdefault(run, len(entries))) < len(entries):
            # Exports of two periods both list a job that spans them, the later with more of it.
            entries[index] = entries[index]._replace(runs=max(runs, entries[index].runs))
            self._listed.skip("listed twice")
            return
        self._runs_of[job_id] += 1
        self._unfinished += record.get("end") == "Unknown" or record.get("state") == "RUNNING"
        workload = Workload(
            job_id if self._runs_of[job_id] == 1 else f"{job_id}#{self._runs_of[job_id]}",
            team=self._team(record.get("account", "")),
            user=record.get("user") or None,
            time_limit=_time_limit(record),
            **keys,
        )
        # A job that depends on another does not compete for room until it is eligible.
        submit = _time(record, "Eligible") or _time(record, "Submit")
        if submit is None:
            raise InvalidRequest("Submit: is not known; give a time, or remove the line")
        entries.append(Entry(workload, submit, runs, line))

    def listed(self) -> Listed:
        notes = self._listed.notes
        if self._unfinished:
            notes.append(
                f"{counted(self._unfinished, 'job')} had not ended; the time so far counts"
            )
        if accounts := self._other_accounts:
            notes.append(
                f"the team default gets {counted(accounts.total(), 'job')} of accounts that are "
                f"no team in the cluster file: {_commonest(accounts)}"
            )
        if types := self._shapes.unknown_types:
            notes.append(
                f"any model will do for {counted(types.total(), 'job')} with a type of GPU that "
                f"the cluster file lacks: {_commonest(types)}"
            )
        return self._listed

    def _team(self, account: str) -> str | None:
        team = self._teams.get(account.lower())
        if self._teams and account and not team:
            self._other_accounts[account] += 1
        return team


def _record(fields: Sequence[str], cells: list[str]) -> _Record:
    extra = len(cells) - len(fields)
    free = [index for index, name in enumerate(fields) if name in _FREE_TEXT] if extra > 0 else []
    if free and free[-1] - free[0] < len(free):
        # The delimiter is in a job's name or the like, which is not used.
        cells = cells[: free[0]] + cells[free[0] + extra :]
    if any(cells[len(fields) :]) or any(fields[len(cells) :]):
        raise InvalidRequest(
            f"has {counted(len(cells), 'field')}, and the header {len(fields)}; "
            f"remove the line, or run `{COMMAND}`"
        )
    return dict(zip(fields, cells, strict=False))


def _run_time(record: _Record) -> float:
    if record.get("start", "no field").lower() in _NO_TIME:
        return 0
    if record.get("elapsedraw"):
        return checked("ElapsedRaw", parse_seconds, record["elapsedraw"])
    if record.get("elapsed"):
        return checked("Elapsed", _span, record["elapsed"])
    start, end = _time(record, "Start"), _time(record, "End")
    return max(0, (end - start).total_seconds()) if start and end else 0


def _time_limit(record: _Record) -> float | None:
    if (minutes := record.get("timelimitraw", "")).lower() not in _NO_LIMIT:
        if not (minutes.isascii() and minutes.isdigit()):
            raise InvalidRequest(f"TimelimitRaw: got {minutes[:40]!r}; give whole minutes")
        return checked("TimelimitRaw", parse_seconds, f"{minutes}m") or None
    if (limit := record.get("timelimit", "")).lower() not in _NO_LIMIT:
        return checked("Timelimit", _span, limit) or None
    return None


def _span(text: str) -> float:
    if ":" not in text:
        raise InvalidRequest(f"cannot read {text[:40]!r}; write it like 1-12:30:00")
    return read_span(f"0:{text.zfill(5)}" if _MINUTES_AND_SECONDS.fullmatch(text) else text)


def _time(record: _Record, field: str) -> datetime | None:
    text = record.get(field.lower(), "")
    if text.lower() in _NO_TIME:
        return None
    if re.fullmatch(r"[0-9]{9,10}", text):  # SLURM_TIME_FORMAT=%s
        return datetime.fromtimestamp(int(text), UTC)
    try:
        return read_moment(text)
    except InvalidRequest as error:
        raise InvalidRequest(f"{field}: {error}, as sacct does with no SLURM_TIME_FORMAT") from None


def _tasks(job_id: str) -> int:
    """The tasks of an array that never ran share a line, as in `7_[1-9,12%4]`."""
    ranges = job_id.partition("[")[2].partition("%")[0]
    found = re.findall(r"(\d{1,9})(?:-(\d{1,9})(?::([1-9]\d{0,8}))?)?", ranges)
    return sum(len(range(int(a), int(b or a) + 1, int(step or 1))) for a, b, step in found) or 1


def _commonest(counts: Counter[str]) -> str:
    return word_some([name[:60] for name, _ in counts.most_common()])
