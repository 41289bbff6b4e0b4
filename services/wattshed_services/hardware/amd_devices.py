"""From the devices that AMD's tools list to cards: their runtime's names, and their boards."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from wattshed_services.hardware.gpu import Gpu, distinct

_KFD_NODES = Path("/sys/class/kfd/kfd/topology/nodes")
_PARTITIONS = re.compile(r"MI[3-9]\d\d", re.IGNORECASE)
_TWO_DIES = re.compile(r"MI250", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class Device:
    """One entry of a tool. `node` is its number in the kernel driver, KFD.

    `mode` is the board's compute partitioning, of which SPX is the whole card.
    """

    gpu: Gpu
    runtime_uuid: str | None = None
    node: int | None = None
    hip_id: int | None = None
    mode: str | None = None
    partition: int | None = None
    secondary_die: bool = False
    limit_range_watts: tuple[float, float] | None = None


def with_kernel_uuid(device: Device) -> Device:
    """The runtime takes its UUIDs from KFD. Many releases of amd-smi give the serial instead."""
    try:
        properties = (_KFD_NODES / str(device.node) / "properties").read_text()
    except OSError:
        return device
    unique = re.search(r"^unique_id ([1-9]\d*)$", properties, re.MULTILINE)
    return replace(device, runtime_uuid=f"GPU-{int(unique[1]):016x}" if unique else None)


def assemble(devices: list[Device]) -> list[Gpu]:
    devices = _in_runtime_order(devices)
    claims = Counter(device.runtime_uuid for device in devices)
    gpus = []
    for name, board in _boards(devices):
        # Some partitions report no UUID, and then the first one's may stand for them all.
        named = all(d.runtime_uuid and claims[d.runtime_uuid] == 1 for d in board)
        for device, gpu in zip(board, _sharing(name, [d.gpu for d in board]), strict=True):
            called = device.runtime_uuid if named else gpu.uuid and str(gpu.index)
            gpus.append(replace(gpu, visible_as=None if called == gpu.uuid else called))
    return distinct(sorted(gpus, key=lambda gpu: gpu.index))


def _in_runtime_order(devices: list[Device]) -> list[Device]:
    """The tools count cards by PCI address or DRM card, and the runtime by node."""
    devices = sorted(devices, key=lambda device: device.gpu.index)
    for numbers in ([d.node for d in devices], [d.hip_id for d in devices]):
        numbered = {n: d for n, d in zip(numbers, devices, strict=True) if n is not None}
        if len(numbered) == len(devices):
            return [
                replace(device, gpu=replace(device.gpu, index=index, in_runtime_order=True))
                for index, (_, device) in enumerate(sorted(numbered.items()))
            ]
    return devices


def _boards(devices: list[Device]) -> Iterator[tuple[str | None, list[Device]]]:
    """The devices that draw power as one, with their board's name if there are several."""
    # A partition's address is its card's, with the partition's number as the PCI function.
    slots: dict[str, list[Device]] = {}
    for device in devices:
        gpu = device.gpu
        slots.setdefault(gpu.pci.partition(".")[0] if gpu.pci else gpu.id, []).append(device)
    whole = []
    for slot, together in slots.items():
        if _are_partitions(together):
            yield slot, together
        else:
            whole += together
    # An MI250's dies are neighbours on the bus, and either may be the one with the sensor.
    whole.sort(key=lambda device: device.gpu.pci or "")
    while whole:
        pair = whole[:2]
        if len(pair) == 2 and _are_one_module(*pair):
            yield f"{pair[0].gpu.id}-module", pair
            del whole[:2]
        else:
            yield None, [whole.pop(0)]


def _are_partitions(devices: list[Device]) -> bool:
    """A virtual machine may also put whole cards in one slot, each with its own serial."""
    if len(devices) < 2 or any((device.mode or "").upper() == "SPX" for device in devices):
        return False
    shared_serial = len({device.gpu.uuid for device in devices} - {None}) < len(devices)
    divided = any(d.mode or d.partition or _PARTITIONS.search(d.gpu.model) for d in devices)
    return divided or (shared_serial and any(device.gpu.uuid for device in devices))


def _are_one_module(one: Device, other: Device) -> bool:
    """Only rocm-smi names a secondary die. Else it is the MI250 without a draw, or a limit."""
    a, b = one.gpu, other.gpu
    if one.secondary_die or other.secondary_die:
        return one.secondary_die != other.secondary_die and a.model == b.model
    draws, limits = (a.draw_watts, b.draw_watts), (a.limit_watts, b.limit_watts)
    sensors = draws if any(draws) else limits
    return sensors.count(None) == 1 and all(_TWO_DIES.search(gpu.model) for gpu in (a, b))


def _sharing(board: str | None, gpus: list[Gpu]) -> list[Gpu]:
    """Each part with what the board reports, whichever of its parts the tool reported that for."""
    if board is None:
        return gpus
    serials = {gpu.uuid for gpu in gpus} - {None}
    own_serials = len(serials) == len(gpus)
    # The board keeps the id that it had undivided, so that a booking on that id still covers it.
    if len(serials) == 1:
        board = serials.pop()
    return [
        replace(
            gpu,
            uuid=gpu.uuid if own_serials else None,
            board=board,
            model=next((g.model for g in gpus if g.model), ""),
            limit_watts=max((g.limit_watts for g in gpus if g.limit_watts), default=None),
            draw_watts=max((g.draw_watts for g in gpus if g.draw_watts), default=None),
            numa=next((g.numa for g in (gpu, *gpus) if g.numa is not None), None),
            fault=next((g.fault for g in gpus if g.fault), None),
        )
        for gpu in gpus
    ]
