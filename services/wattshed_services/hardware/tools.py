"""Runs a vendor's command-line tool within a time limit."""

import atexit
import contextlib
import os
import shutil
import signal
import subprocess
from collections.abc import Callable

from wattshed.errors import InvalidRequest
from wattshed_services.hardware.gpu import Gpu, ScanFailed

_ROCM_BIN = "/opt/rocm/bin"  # where ROCm installs its tools, off the PATH
_NO_CARDS = (
    "couldn't communicate with the nvidia driver",
    "couldn't find libnvidia-ml",
    "no devices were found",
    "driver not initialized",
    "drivers not loaded",
    "no amd gpus",
)


def ask_tool(
    argv: list[str], parse: Callable[[str], list[Gpu] | None], timeout_seconds: float
) -> list[Gpu] | None:
    """The cards in a tool's output, or None where the tool or its driver is not installed."""
    if (done := run_tool(argv, timeout_seconds)) is None:
        return None
    # The exit status is no guide: one lost card fails a run that still lists the others.
    _, output, errors = done
    try:
        gpus = parse(output)
    except (OSError, InvalidRequest) as error:
        raise ScanFailed(f"{argv[0]} failed: {error}") from None
    said = " ".join(f"{errors} {output}".split())
    if gpus is None and not any(words in said.lower() for words in _NO_CARDS):
        raise ScanFailed(f"{argv[0]} listed no cards, and said {said[:300]!r}")
    return gpus


def run_tool(argv: list[str], timeout_seconds: float) -> tuple[int, str, str] | None:
    """A tool's exit status, output and errors, or None where it is not installed."""
    path = shutil.which(argv[0]) or shutil.which(argv[0], path=_ROCM_BIN)
    if path is None:
        return None
    try:
        return _run([path, *argv[1:]], timeout_seconds)
    except subprocess.TimeoutExpired:
        raise ScanFailed(f"{argv[0]} gave no answer in {timeout_seconds:.3g} s") from None
    except OSError as error:
        raise ScanFailed(f"{argv[0]} failed: {error}") from None


def _run(argv: list[str], timeout_seconds: float) -> tuple[int, str, str]:
    with subprocess.Popen(
        argv,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        errors="replace",
        start_new_session=True,
    ) as tool:

        def kill() -> None:
            # The whole group, since some tools are wrapper scripts.
            if tool.returncode is None:
                with contextlib.suppress(OSError):
                    os.killpg(tool.pid, signal.SIGKILL)

        atexit.register(kill)
        try:
            output, errors = tool.communicate(timeout=timeout_seconds)
            return tool.returncode, output, errors
        finally:
            kill()
            atexit.unregister(kill)
