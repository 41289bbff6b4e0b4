"""Where discovery keeps what must outlast a restart, and how it writes there."""

import os
from pathlib import Path

import msgspec


def default_state_dir() -> str:
    if given := os.environ.get("STATE_DIRECTORY"):  # systemd's StateDirectory=
        return given.partition(":")[0]
    state_home = os.environ.get("XDG_STATE_HOME") or f"{os.environ.get('HOME', '')}/.local/state"
    return f"{state_home}/wattshed"


def save_state(path: Path, state: msgspec.Struct) -> None:
    """Whole or not at all, and on the disk when it returns. Raises `OSError`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".new")
    with draft.open("wb") as file:
        file.write(msgspec.json.format(msgspec.json.encode(state)))
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)  # else a power cut could bring the old file back
    finally:
        os.close(folder)
