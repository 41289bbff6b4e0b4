"""The backup file: a line with its version, a SHA-256 of the rest, and the records in msgpack."""

import hashlib
import os
import re
import tempfile
from datetime import datetime
from pathlib import Path

import msgspec

from wattshed.errors import InvalidRequest
from wattshed_services.store.entries import FORMAT

_FIRST_LINE = re.compile(rb"wattshed backup (\d{1,9})\n")
_DIGEST_BYTES = 32


class Archive(msgspec.Struct, frozen=True):
    """The records that rebuild each of a cell's journals. They are never looked into."""

    cell: str
    taken: datetime
    ledger: list[msgspec.Raw]
    facility: list[msgspec.Raw]
    history: list[list[bytes]] = []
    """By lane: the messages of its stream, if they were asked for."""


def check_target(path: Path) -> None:
    """A backup replaces only another backup."""
    try:
        if not path.parent.is_dir():
            raise InvalidRequest(f"{path}: its folder does not exist; make it first")
        if path.exists() and not (path.is_file() and _is_replaceable(path)):
            raise InvalidRequest(f"{path}: exists and is no Wattshed backup; choose another name")
    except OSError as error:
        raise _unwritable(path, error) from None


def write_archive(path: Path, archive: Archive) -> None:
    """Whatever happens, the file is either the old one or the whole new one."""
    body = msgspec.msgpack.encode(archive)
    try:
        _replace(
            path.resolve(), b"wattshed backup %d\n" % FORMAT, hashlib.sha256(body).digest(), body
        )
    except OSError as error:
        raise _unwritable(path, error) from None


def read_archive(path: Path) -> Archive:
    try:
        with path.open("rb") as file:
            _check_version(path, file.readline(32))
            digest, body = file.read(_DIGEST_BYTES), file.read()
    except OSError as error:
        raise InvalidRequest(f"{path}: cannot be read ({error.strerror}); check the path") from None
    damaged = InvalidRequest(f"{path}: is damaged or cut short; use another backup")
    if hashlib.sha256(body).digest() != digest:
        raise damaged
    try:
        return msgspec.msgpack.decode(body, type=Archive)
    except (ValueError, OverflowError, RecursionError, msgspec.DecodeError):
        raise damaged from None


def _check_version(path: Path, line: bytes) -> None:
    version = int(match[1]) if (match := _FIRST_LINE.fullmatch(line)) else 0
    if not version:
        raise InvalidRequest(f"{path}: is no Wattshed backup; give a file from `wattshed backup`")
    if version > FORMAT:
        raise InvalidRequest(
            f"{path}: has format {version}, and this release reads up to {FORMAT}; "
            "restore it with the newer Wattshed that wrote it"
        )


def _is_replaceable(path: Path) -> bool:
    with path.open("rb") as file:
        line = file.readline(32)
    return not line or bool(_FIRST_LINE.fullmatch(line))


def _replace(path: Path, *pieces: bytes) -> None:
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=".wattshed-backup-")
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.writelines(pieces)
            file.flush()
            os.fsync(descriptor)
        Path(name).replace(path)
    finally:
        Path(name).unlink(missing_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def _unwritable(path: Path, error: OSError) -> InvalidRequest:
    return InvalidRequest(f"{path}: cannot be written ({error.strerror}); choose another place")
