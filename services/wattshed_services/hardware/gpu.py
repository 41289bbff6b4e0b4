"""One physical card, in the same terms for every vendor, and the sources that report cards."""

import math
import re
from collections import Counter
from dataclasses import dataclass, replace
from typing import Protocol

from wattshed.errors import WattshedError

KINDS = {"nvidia": "cuda", "amd": "rocm"}
"""What each vendor's cards are called, as in `cuda0`."""

_PCI = re.compile(r"([0-9a-f]{1,8}):([0-9a-f]{2}:[0-9a-f]{2}\.[0-9a-f])")
_QUANTITY = re.compile(r"(\d{1,20}(?:\.\d{1,20})?) ?([a-z]*)")
_UNKNOWN = re.compile(r"\[?(n/a|none|unknown( error)?|not supported|gpu is lost)?\]?", re.I)
_WATTS = {"": 1, "w": 1}
# amd-smi writes MB for 2**20 bytes.
_BYTES = {"": 1, "b": 1, "mb": 1 << 20, "mib": 1 << 20, "gb": 1 << 30, "gib": 1 << 30}
_MOST_WATTS = 20_000  # below 65535, which firmware writes for no reading
_MOST_BYTES = 1 << 44


@dataclass(frozen=True, kw_only=True)
class MigSlice:
    """`profile` is such as `1g.10gb`, or None where the source does not say."""

    id: str
    profile: str | None = None
    memory_bytes: int | None = None
    busy: bool = False


@dataclass(frozen=True, kw_only=True)
class Gpu:
    """None is unknown, never zero.

    `slices` is None unless the card is in MIG mode. `nvlink` holds the PCI addresses of its peers.
    `fault` says why it should take no new work. The partitions or dies of one `board` each carry
    the whole board's limit and draw. `visible_as` is what the runtime calls the card, where that is
    not `uuid`. With `in_runtime_order`, `index` is the runtime's, and not only the tool's.
    """

    vendor: str
    index: int
    uuid: str | None = None
    pci: str | None = None
    model: str = ""
    memory_bytes: int | None = None
    limit_watts: float | None = None
    draw_watts: float | None = None
    numa: int | None = None
    nvlink: tuple[str, ...] = ()
    fault: str | None = None
    busy: bool = False
    slices: tuple[MigSlice, ...] | None = None
    board: str | None = None
    visible_as: str | None = None
    in_runtime_order: bool = False

    @property
    def id(self) -> str:
        """The UUID, else the PCI address. Only output that has neither leaves the index."""
        return self.uuid or self.pci or f"{KINDS[self.vendor]}{self.index}"

    @property
    def healthy(self) -> bool:
        return self.fault is None


class ScanFailed(WattshedError):
    """A driver or tool is there, but it failed or hung: its cards are unknown, not absent."""

    default_code = "scan_failed"


class Source(Protocol):
    """One way to ask for one vendor's cards."""

    def __call__(self, timeout_seconds: float, /) -> list[Gpu] | None:
        """None where it is not installed or has no driver. It may block, or raise `ScanFailed`."""


def known_text(value: object) -> str | None:
    """Printable text, or None for the ways in which tools say that they do not know."""
    if not isinstance(value, str):
        return None
    text = " ".join("".join(c if c.isprintable() else " " for c in value[:100]).split())
    return None if _UNKNOWN.fullmatch(text) else text


def pci_address(value: object) -> str | None:
    """In the kernel's form: `00000000:1E:00.0` becomes `0000:1e:00.0`."""
    match = _PCI.fullmatch(str(value).strip().lower())
    return f"{int(match[1], 16):04x}:{match[2]}" if match else None


def watts(value: object) -> float | None:
    """A draw or a limit. No card draws nothing, so under a watt is a missing sensor."""
    return _quantity(value, _WATTS, 1, _MOST_WATTS)


def size_bytes(value: object) -> int | None:
    size = _quantity(value, _BYTES, 1, _MOST_BYTES)
    return None if size is None else math.floor(size)


def whole_number(value: object, most: int = 1023) -> int | None:
    """An index or a NUMA node. Tools write -1, or 2**32 - 1, for none."""
    number = _quantity(value, {"": 1}, 0, most)
    return None if number is None else int(number)


def _quantity(value: object, units: dict[str, int], least: int, most: int) -> float | None:
    match = _QUANTITY.fullmatch(str(value).strip().lower())
    if not match or match[2] not in units:
        return None
    amount = float(match[1]) * units[match[2]]
    return amount if least <= amount <= most else None


def distinct(gpus: list[Gpu]) -> list[Gpu]:
    """Drop each UUID, and then each PCI address, that several cards claim: it names none."""
    uuids = Counter(gpu.uuid for gpu in gpus)
    gpus = [gpu if uuids[gpu.uuid] == 1 else replace(gpu, uuid=None) for gpu in gpus]
    ids = Counter(gpu.id for gpu in gpus)
    return [gpu if ids[gpu.id] == 1 else replace(gpu, pci=None) for gpu in gpus]
