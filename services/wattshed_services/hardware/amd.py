"""AMD cards from the JSON of `amd-smi`, or of the older `rocm-smi`."""

import json
import re
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from wattshed_services.hardware.amd_devices import Device, assemble, with_kernel_uuid
from wattshed_services.hardware.gpu import (
    Gpu,
    known_text,
    pci_address,
    size_bytes,
    watts,
    whole_number,
)
from wattshed_services.hardware.tools import ask_tool

T = TypeVar("T")

_ROCM_SMI = (
    "rocm-smi --json --showuniqueid --showbus --showproductname --showmaxpower --showpower "
    "--showuse --showtoponuma --showmeminfo vram"
)
_DOCUMENT = re.compile(r"^[ \t]*(?=[{\[])", re.MULTILINE)
_MOST_TRIES = 16
_CARD = re.compile(r"card(\d{1,3})")
_SECTIONS = {"asic", "bus", "bdf", "limit", "vram", "power", "mem_usage", "usage"}
_HEX = re.compile(r"(?:0x|GPU-(?:0x)?)([0-9a-f]{1,16})", re.IGNORECASE)
_UNCORRECTED = "it has uncorrectable ECC errors; reset it"


def read_rocm_smi(timeout_seconds: float) -> list[Gpu] | None:
    return ask_tool(_ROCM_SMI.split(), _on_this_host, timeout_seconds)


def read_amd_smi(timeout_seconds: float) -> list[Gpu] | None:
    """`static` says what the cards are, `metric` what they do, and `list` how they are called."""
    deadline = time.monotonic() + timeout_seconds
    outputs: list[str] = []

    def with_earlier(output: str) -> list[Gpu] | None:
        outputs.append(output)
        return _on_this_host("\n".join(outputs))

    def ask(*words: str) -> list[Gpu] | None:
        return ask_tool(["amd-smi", *words, "--json"], with_earlier, deadline - time.monotonic())

    if ask("static") is None:
        return None
    ask("metric")
    gpus = ask("list", "-e")
    # Before ROCm 6.4 there is no `-e`, but the plain list may give each card's node.
    return gpus if gpus and gpus[0].in_runtime_order else ask("list")


def parse(text: str) -> list[Gpu] | None:
    """None if the text is neither tool's. Several outputs of amd-smi in a row are merged."""
    return assemble(devices_in(text)) or None


def _on_this_host(text: str) -> list[Gpu] | None:
    return assemble([with_kernel_uuid(device) for device in devices_in(text)]) or None


def devices_in(text: str) -> list[Device]:
    """The entries of either tool, before they are grouped into boards."""
    merged: dict[int, dict[str, Any]] = {}
    for document in _documents(text):
        if devices := list(_rocm_smi_devices(document)):
            return devices
        for index, sections in _amd_smi_entries(document):
            merged[index] = sections | merged.get(index, {})
    return [_amd_smi_device(index, sections) for index, sections in merged.items()]


def _documents(text: str) -> Iterator[Any]:
    """The JSON values that start a line: both tools print notices around them."""
    position = 0
    for _ in range(_MOST_TRIES):
        if not (start := _DOCUMENT.search(text, position)):
            return
        try:
            document, position = json.JSONDecoder().raw_decode(text, start.end())
        except json.JSONDecodeError as error:
            # Past the fault, so that a part of a cut-off list is not taken for all the cards.
            position = max(error.pos, start.end()) + 1
        except (ValueError, RecursionError):
            return
        else:
            yield document


def _rocm_smi_devices(document: Any) -> Iterator[Device]:
    entries = document.items() if isinstance(document, dict) else ()
    cards = {int(card[1]): entry for key, entry in entries if (card := _CARD.fullmatch(key))}
    for number, entry in cards.items():
        if not isinstance(entry, dict):
            continue
        field = {key.lower(): value for key, value in entry.items()}.get
        average = field("average graphics package power (w)")
        gpu = Gpu(
            vendor="amd",
            index=number,
            uuid=_uuid(field("unique id")),
            pci=pci_address(field("pci bus")),
            model=_model(field("card series"), field("device name")),
            memory_bytes=size_bytes(field("vram total memory (b)")),
            limit_watts=watts(field("max graphics package power (w)")),
            draw_watts=watts(average) or watts(field("current socket graphics package power (w)")),
            numa=whole_number(field("(topology) numa node")),
            busy=bool(whole_number(field("gpu use (%)"))),
        )
        yield Device(
            gpu=gpu,
            runtime_uuid=gpu.uuid,
            node=whole_number(field("node id")),
            mode=known_text(field("compute partition")),
            secondary_die="secondary die" in str(average).lower(),
        )


def _amd_smi_entries(document: Any) -> Iterator[tuple[int, dict[str, Any]]]:
    entries = document.get("gpu_data") if isinstance(document, dict) else document
    for entry in entries if isinstance(entries, list) else ():
        if isinstance(entry, dict) and _SECTIONS & entry.keys():
            index = whole_number(entry.get("gpu"))
            if index is not None:
                yield index, entry


def _amd_smi_device(index: int, sections: dict[str, Any]) -> Device:
    def field(path: str, unit: str = "") -> Any:
        """A field is `{"value": 1, "unit": "W"}`, `"1 W"` or `1`; a section may be `"N/A"`."""
        value: Any = sections
        for key in path.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        if isinstance(value, dict):
            value, unit = value.get("value"), value.get("unit", unit)
        bare = str(value).replace(".", "", 1).isdigit()
        return f"{value} {unit}" if bare and unit else value

    def first(read: Callable[[Any], T | None], *paths: str, unit: str = "") -> T | None:
        """Releases have renamed most fields. The newest name comes first."""
        values = (read(field(path, unit)) for path in paths)
        return next((value for value in values if value is not None), None)

    in_force = first(
        watts, "limit.ppt0.socket_power_limit", "limit.socket_power", "limit.current_power"
    )
    errors = first(_count, "ecc.total_uncorrectable_count", "ecc.total_uncorrectable")
    gpu = Gpu(
        vendor="amd",
        index=index,
        uuid=_uuid(field("asic.asic_serial")),
        pci=first(pci_address, "bus.bdf", "bdf"),
        model=_model(field("asic.market_name"), field("board.product_name")),
        memory_bytes=first(
            size_bytes, "vram.size", "vram.vram_size_mb", "mem_usage.total_vram", unit="MB"
        ),
        limit_watts=in_force or first(watts, "limit.max_power"),
        draw_watts=first(
            watts, "power.socket_power", "power.average_socket_power", "power.current_power"
        ),
        numa=whole_number(field("numa.node")),
        fault=_UNCORRECTED if errors else None,
        busy=bool(first(_percent, "usage.gfx_activity", "usage.gfx_usage")),
    )
    # Many cards give 0 W as their least, which the tool does not take.
    least = first(watts, "limit.ppt0.min_power_limit", "limit.min_power") or 1
    most = first(watts, "limit.ppt0.max_power_limit", "limit.max_power")
    return Device(
        gpu=gpu,
        limit_range_watts=(least, most) if most and in_force else None,
        runtime_uuid=_uuid(field("hip_uuid")) if "hip_uuid" in sections else gpu.uuid,
        node=first(whole_number, "node_id", "hsa_id"),
        hip_id=whole_number(field("hip_id")),
        mode=first(known_text, "partition.accelerator_partition", "partition.compute_partition"),
        partition=first(whole_number, "partition_id", "partition.partition_id"),
    )


def _count(value: object) -> int | None:
    return whole_number(value, 1 << 64)


def _percent(value: object) -> int | None:
    return whole_number(str(value).rstrip(" %"), 100)


def _uuid(serial: object) -> str | None:
    """In the runtime's form. Cards with no serial number report 0."""
    match = _HEX.fullmatch(str(serial).strip())
    return f"GPU-{number:016x}" if match and (number := int(match[1], 16)) else None


def _model(*names: object) -> str:
    """The first real name: without a list of PCI ids, the tools print a number."""
    return next((name for name in map(known_text, names) if name and not _HEX.fullmatch(name)), "")
