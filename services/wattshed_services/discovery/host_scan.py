"""One look at a host: at its real hardware, or at a file in its place."""

import math
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

from wattshed._input.strict import convert
from wattshed._input.text import read_text
from wattshed.errors import InvalidRequest
from wattshed.messages import Inventory
from wattshed.messages._base import checked
from wattshed.units import MILLI, parse_milli
from wattshed_services.discovery.machine import Machine, this_machine
from wattshed_services.files.cluster import Cluster
from wattshed_services.files.documents import parse_document
from wattshed_services.hardware.gpus import Gpu, Scanner, parse_gpus

_FAILED_SCANS_FORGIVEN = 2
_UNSCANNED = "its driver no longer answers; see discovery's log"


@dataclass(frozen=True)
class HostScan:
    """`simulated` is a cluster file's node. `failures` says by vendor why a scan failed."""

    machine: Machine
    gpus: list[Gpu] = field(default_factory=list)
    simulated: Inventory | None = None
    failures: dict[str, str] = field(default_factory=dict)


class Hardware:
    """This host. A failed scan does not mean that cards are gone, so the last ones stand."""

    def __init__(self, scanner: Scanner, timeout_seconds: float) -> None:
        self._scanner, self._timeout_seconds = scanner, timeout_seconds
        self._gpus: list[Gpu] = []
        self._failed_scans: Counter[str] = Counter()

    def look(self) -> HostScan:
        scan = self._scanner.scan(self._timeout_seconds)
        self._failed_scans = Counter({v: self._failed_scans[v] + 1 for v in scan.failures})
        self._gpus = scan.gpus + [
            # A driver that keeps failing us would fail a new workload too.
            gpu if failed <= _FAILED_SCANS_FORGIVEN else replace(gpu, fault=gpu.fault or _UNSCANNED)
            for gpu in self._gpus
            if (failed := self._failed_scans[gpu.vendor])
        ]
        return HostScan(this_machine(), self._gpus, failures=scan.failures)


def read_saved(path: Path) -> HostScan:
    """Saved vendor output, with this host's cores and memory, or a one-node cluster file."""
    text = read_text(path)
    if (gpus := checked(str(path), parse_gpus, text)) is not None:
        return HostScan(this_machine(), gpus)
    wanted = (
        "give the output of `nvidia-smi -q -x`, `amd-smi static --json` or "
        "`rocm-smi -a --showmeminfo vram --json`, or a cluster file with one node"
    )
    try:
        data = parse_document(text, path.suffix.lower())
    except InvalidRequest as error:
        raise InvalidRequest(f"{path}: {error}; {wanted}") from None
    if not isinstance(data, dict) or "nodes" not in map(str.lower, data):
        raise InvalidRequest(f"{path}: describes no host; {wanted}")
    nodes = convert(data, Cluster, str(path)).nodes
    if len(nodes) != 1:
        raise InvalidRequest(f"{path}: has {len(nodes)} nodes; keep only the one to look at")
    inventory = nodes[0].inventory()
    millicores = parse_milli(nodes[0].cpus)
    cores = tuple(range(math.ceil(millicores / MILLI)))
    return HostScan(
        Machine(cores, millicores, inventory.agents[0].memory_bytes), simulated=inventory
    )
