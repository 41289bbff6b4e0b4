"""Opens the index's file. It holds nothing that the streams do not, so a bad one is replaced."""

import sqlite3
from pathlib import Path

from wattshed.errors import InvalidRequest
from wattshed_services.runtime.logs import get_logger

log = get_logger(__name__)

_VERSION = 1
_SCHEMA = f"""
BEGIN;
CREATE TABLE saved (key TEXT PRIMARY KEY, value BLOB);

-- A place is a node or a domain, with all the domains that it lay in at some time.
CREATE TABLE places (id INTEGER PRIMARY KEY, domains BLOB NOT NULL);

CREATE TABLE events (
    id INTEGER PRIMARY KEY, time REAL NOT NULL, kind TEXT NOT NULL, message TEXT NOT NULL,
    who TEXT, request TEXT, asked BLOB, trace_id TEXT, workload TEXT, uid TEXT, team TEXT,
    user TEXT, domains BLOB, request_id TEXT,
    detail BLOB,  -- of a refusal, or of a change to the facility
    decision_in INTEGER  -- the number of the stream's message that has its decision
);
CREATE INDEX events_by_time ON events (time);
CREATE INDEX events_by_kind ON events (kind, time);
CREATE INDEX events_by_workload ON events (workload, time) WHERE workload IS NOT NULL;
CREATE INDEX events_by_team ON events (team, time) WHERE team IS NOT NULL;
CREATE INDEX events_by_request ON events (request_id, time) WHERE request_id IS NOT NULL;
CREATE TABLE event_places (
    place INTEGER, time REAL, event INTEGER, PRIMARY KEY (place, time, event)
) WITHOUT ROWID;

CREATE TABLE spans (
    start REAL, end REAL, load TEXT, team TEXT, user TEXT, workload TEXT, place INTEGER,
    gpus REAL, measured_joules REAL, planned_joules REAL
);
CREATE INDEX spans_by_end ON spans (end);

CREATE TABLE power (
    step INTEGER, domain TEXT, start REAL, end REAL, seconds REAL, planned REAL, peak_planned REAL,
    measured_seconds REAL, measured REAL, peak_measured REAL, limit_watts REAL, headroom REAL
);
CREATE INDEX power_by_domain ON power (domain, end);
CREATE INDEX power_by_step ON power (step, start);

PRAGMA user_version = {_VERSION};
COMMIT;
"""


def open_database(path: Path | None, *, afresh: bool = False) -> sqlite3.Connection:
    """With no path, a temporary file that goes with the process."""
    try:
        if path and not afresh and path.exists():
            database = _connect(path)
            if _is_usable(database):
                return database
            database.close()
            log.warning("the index is damaged or of another release; rebuilding it", file=str(path))
        for stale in (path, Path(f"{path}-wal")) if path else ():
            stale.unlink(missing_ok=True)
        database = _connect(path)
        _lock(database)
        database.executescript(_SCHEMA)
    except (OSError, sqlite3.OperationalError) as error:
        is_locked = getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_BUSY
        cause = "another history service has it" if is_locked else str(error)
        raise InvalidRequest(
            f"cannot use {path or 'a temporary file'} for the index ({cause}); "
            "give --data a writable folder of its own"
        ) from None
    return database


def is_damage(error: sqlite3.Error) -> bool:
    return error.sqlite_errorcode & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def _connect(path: Path | None) -> sqlite3.Connection:
    return sqlite3.connect(path or "", timeout=1, check_same_thread=False)


def _lock(database: sqlite3.Connection) -> None:
    database.executescript(
        "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
        "PRAGMA cache_size = -65536; BEGIN IMMEDIATE; COMMIT;"
    )


def _is_usable(database: sqlite3.Connection) -> bool:
    try:
        _lock(database)
        return bool(database.execute("PRAGMA user_version").fetchone() == (_VERSION,))
    except sqlite3.DatabaseError as error:
        if is_damage(error):
            return False
        database.close()
        raise
