"""A child's log, which is kept from filling the disk."""

import contextlib
import os
import shutil
from pathlib import Path
from typing import BinaryIO

MOST_BYTES = 10 << 20
OLDER_FILES = 2


class LogFile:
    """The child appends to the file itself, so that it never waits for us as it would on a pipe.

    Rotation therefore copies the file and empties it, as logrotate's `copytruncate` does.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._run_starts_at = 0

    def open_for_child(self) -> BinaryIO:
        self.rotate_if_full()
        file = self.path.open("ab")
        self._run_starts_at = file.tell()
        return file

    def tail(self, most_bytes: int) -> str:
        """The end of what the latest run has written."""
        with self.path.open("rb") as file:
            file.seek(max(self._run_starts_at, self.path.stat().st_size - most_bytes))
            return file.read().decode(errors="replace").strip()

    def rotate_if_full(self) -> None:
        # A log that was deleted, or a disk that is full, is no reason to stop the cell.
        with contextlib.suppress(OSError):
            if self.path.stat().st_size >= MOST_BYTES:
                self._rotate()

    def _rotate(self) -> None:
        for age in range(OLDER_FILES, 1, -1):
            with contextlib.suppress(FileNotFoundError):
                self._older(age - 1).replace(self._older(age))
        try:
            with self.path.open("rb") as log, self._older(1).open("wb") as copy:
                shutil.copyfileobj(log, copy)
                # Before the copy is closed, so that little can be written in between.
                os.truncate(self.path, 0)
        except OSError:
            os.truncate(self.path, 0)  # with no room for a copy, the store needs the space more
        self._run_starts_at = 0

    def _older(self, age: int) -> Path:
        return self.path.with_name(f"{self.path.name}.{age}")
