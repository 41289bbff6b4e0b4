"""Reads a file as text, however it was saved."""

import codecs
import sys
from pathlib import Path

from wattshed import limits
from wattshed.errors import InvalidRequest


def read_text(path: Path) -> str:
    """A file's text whatever its encoding and line ends. `-` is standard input."""
    try:
        if str(path) == "-":
            data = sys.stdin.buffer.read(limits.FILE_BYTES + 1)
        else:
            with path.open("rb") as file:
                data = file.read(limits.FILE_BYTES + 1)
    except OSError as error:
        raise InvalidRequest(f"{path}: cannot be read ({error.strerror}); check the path") from None
    if len(data) > limits.FILE_BYTES:
        raise InvalidRequest(f"{path}: is over {limits.FILE_BYTES >> 20} MiB; split it")
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")
    if "\0" in text:
        raise InvalidRequest(f"{path}: is not text; save it as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")
