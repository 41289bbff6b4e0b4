"""The GPUs of this host, or of a saved output, whoever made them."""

import asyncio
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

from wattshed_services.hardware import amd, nvidia_smi, nvml
from wattshed_services.hardware.gpu import Gpu, MigSlice, ScanFailed, Source, whole_number

__all__ = ["Gpu", "MigSlice", "Scan", "ScanFailed", "Scanner", "parse_gpus", "scan_gpus"]

T = TypeVar("T")

SOURCES: Mapping[str, Sequence[Source]] = {
    "nvidia": (nvml.read, nvidia_smi.read),
    "amd": (amd.read_amd_smi, amd.read_rocm_smi),
}
"""Each vendor's sources, best first."""

_GRACE_SECONDS = 0.5  # lets a tool's own timeout, which says more, come first


def parse_gpus(text: str) -> list[Gpu] | None:
    """The cards in saved nvidia-smi XML, or rocm-smi or amd-smi JSON. None for any other text."""
    gpus = nvidia_smi.parse(text)
    return amd.parse(text) if gpus is None else gpus


async def scan_gpus(timeout_seconds: float) -> list[Gpu]:
    """All this host's cards: none where it has no driver. Raises `ScanFailed`."""
    scan = await off_loop(lambda: scanner.scan(timeout_seconds))
    if scan.failures:
        raise ScanFailed("; ".join(scan.failures.values()))
    return scan.gpus


@dataclass
class Scan:
    """The cards that were found, and by vendor why some could not be asked for."""

    gpus: list[Gpu] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)


class Scanner:
    """Asks each vendor in a thread, and starts no other while that one is stuck in the driver."""

    def __init__(self, sources: Mapping[str, Sequence[Source]] = SOURCES) -> None:
        self._sources = sources
        self._calls: dict[str, Future[list[Gpu]]] = {}
        self._lock = threading.Lock()

    def scan(self, timeout_seconds: float) -> Scan:
        """Blocks, for little more than the timeout."""
        deadline = time.monotonic() + timeout_seconds + _GRACE_SECONDS
        calls = {vendor: self._call(vendor, timeout_seconds) for vendor in self._sources}
        scan = Scan()
        for vendor, call in calls.items():
            try:
                scan.gpus += call.result(max(0, deadline - time.monotonic()))
            except TimeoutError:
                scan.failures[vendor] = (
                    f"the {vendor} driver gave no answer in {timeout_seconds:g} s"
                )
            except ScanFailed as error:
                scan.failures[vendor] = error.message
        return scan

    def _call(self, vendor: str, timeout_seconds: float) -> Future[list[Gpu]]:
        with self._lock:
            if vendor not in self._calls or self._calls[vendor].done():
                sources = self._sources[vendor]
                self._calls[vendor] = _in_thread(lambda: _first_answer(sources, timeout_seconds))
            return self._calls[vendor]


scanner = Scanner()
"""One for the process, since the process has one driver to get stuck in."""


async def off_loop(work: Callable[[], T]) -> T:
    """Like `asyncio.to_thread`, but the process can exit while the work is stuck."""
    return await asyncio.wrap_future(_in_thread(work))


def _in_thread(work: Callable[[], T]) -> Future[T]:
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, name="gpu-scan", daemon=True).start()
    return future


def _first_answer(sources: Sequence[Source], timeout_seconds: float) -> list[Gpu]:
    deadline, failures = time.monotonic() + timeout_seconds, []
    for source in sources:
        try:
            gpus = source(deadline - time.monotonic())
        except ScanFailed as error:
            failures.append(error.message)
        except Exception as error:  # a binding that does not fit its driver can raise anything
            failures.append(repr(error))
        else:
            if gpus is not None:
                return [_with_numa(gpu) for gpu in gpus]
        if time.monotonic() >= deadline:
            break
    if failures:
        raise ScanFailed("; ".join(failures))
    return []


def _with_numa(gpu: Gpu) -> Gpu:
    """The kernel knows a card's NUMA node where the vendor's tool does not say."""
    if gpu.numa is not None or gpu.pci is None:
        return gpu
    try:
        node = Path("/sys/bus/pci/devices", gpu.pci, "numa_node").read_text()
    except OSError:
        return gpu
    return replace(gpu, numa=whole_number(node))
