"""NVIDIA cards from the driver's own library."""

import ctypes
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import pynvml

from wattshed_services.hardware.gpu import (
    Gpu,
    MigSlice,
    ScanFailed,
    known_text,
    pci_address,
    size_bytes,
    watts,
    whole_number,
)
from wattshed_services.hardware.nvidia_health import Symptoms

_NO_DRIVER = (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED)
_RECOVERY_ACTIONS = {
    1: "reset",
    2: "reboot",
    3: "drain p2p",
    4: "drain and reset",
    5: "recover imex domain",
    6: "bus reset",
    7: "system reboot",
}
_UNCORRECTED = (pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, pynvml.NVML_VOLATILE_ECC)
_PROFILE = re.compile(r"MIG (\S+)$")


def read(_timeout_seconds: float) -> list[Gpu] | None:
    """A call into the library cannot be timed out; the caller stops waiting for it instead."""
    try:
        pynvml.nvmlInit()
        try:
            return _cards()
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError as error:
        if error.value in _NO_DRIVER:
            return None
        raise ScanFailed(f"NVML failed: {error}") from None


class _Device:
    """A handle that answers None to what the card or the driver cannot tell."""

    def __init__(self, handle: Any) -> None:
        self._handle = handle
        self.errors: set[int] = set()

    def ask(self, query: Callable[..., Any], *arguments: object) -> Any:
        try:
            return query(self._handle, *arguments)
        except pynvml.NVMLError as error:
            self.errors.add(error.value)
            return None
        except pynvml.NVMLLibraryMismatchError:  # how the binding reports some missing functions
            return None

    def text(self, query: Callable[..., Any]) -> str | None:
        return known_text(self.ask(query))

    def watts(self, query: Callable[..., Any]) -> float | None:
        return watts((self.ask(query) or 0) / 1000)

    def pci(self, query: Callable[..., Any], *arguments: int) -> str | None:
        return pci_address(getattr(self.ask(query, *arguments), "busId", None))

    def memory_bytes(self) -> int | None:
        return size_bytes(getattr(self.ask(pynvml.nvmlDeviceGetMemoryInfo), "total", None))

    def uncorrected_in(self, location: int) -> int:
        return self.ask(pynvml.nvmlDeviceGetMemoryErrorCounter, *_UNCORRECTED, location) or 0

    def busy(self) -> bool:
        return bool(self.ask(pynvml.nvmlDeviceGetComputeRunningProcesses))


def _cards() -> list[Gpu]:
    gpus = []
    for index in range(pynvml.nvmlDeviceGetCount()):
        try:
            handle = pynvml.nvmlDeviceGetHandleByIndex(index)
        except pynvml.NVMLError as error:
            if error.value == pynvml.NVML_ERROR_FUNCTION_NOT_FOUND:
                raise
            continue  # lost, or not ours to use: it has vanished, and the others stand
        gpu = _gpu(index, _Device(handle))
        if gpu.uuid or gpu.pci:
            gpus.append(gpu)
    return _with_peers(gpus)


def _gpu(index: int, device: _Device) -> Gpu:
    parts = list(_mig_devices(device)) if _in_mig_mode(device) else None
    gpu = Gpu(
        vendor="nvidia",
        index=index,
        uuid=device.text(pynvml.nvmlDeviceGetUUID),
        pci=device.pci(pynvml.nvmlDeviceGetPciInfo),
        model=device.text(pynvml.nvmlDeviceGetName) or "",
        memory_bytes=device.memory_bytes(),
        limit_watts=device.watts(pynvml.nvmlDeviceGetEnforcedPowerLimit)
        or device.watts(pynvml.nvmlDeviceGetPowerManagementLimit),
        draw_watts=device.watts(pynvml.nvmlDeviceGetPowerUsage),
        numa=_numa(device),
        nvlink=tuple(_links(device)),
        busy=device.busy(),
        slices=None if parts is None else tuple(_slices(parts)),
    )
    return replace(gpu, fault=_symptoms(device, parts or []).fault)


def _numa(device: _Device) -> int | None:
    """The node nearest to the card. (`GetNumaNodeId` is another thing: the card's own memory.)"""
    nodes = device.ask(pynvml.nvmlDeviceGetMemoryAffinity, 1, pynvml.NVML_AFFINITY_SCOPE_NODE)
    mask: int = nodes[0] if nodes else 0
    return whole_number(mask.bit_length() - 1) if mask.bit_count() == 1 else None


def _symptoms(card: _Device, parts: list[_Device]) -> Symptoms:
    """Asked last, since any query may be the one that finds the card lost."""
    _, remapped, pending, failed = card.ask(pynvml.nvmlDeviceGetRemappedRows) or (0, 0, 0, 0)
    retired = card.ask(
        pynvml.nvmlDeviceGetRetiredPages, pynvml.NVML_PAGE_RETIREMENT_CAUSE_DOUBLE_BIT_ECC_ERROR
    )
    sram = pynvml.c_nvmlEccSramErrorStatus_v1_t()
    card.ask(pynvml.nvmlDeviceGetSramEccErrorStatus, ctypes.byref(sram))
    # In MIG mode the card counts no errors, and each slice counts those in its own SRAM.
    in_slices = sum(part.uncorrected_in(pynvml.NVML_MEMORY_LOCATION_SRAM) for part in parts)
    return Symptoms(
        repair_failed=bool(failed),
        repair_pending=bool(pending or card.ask(pynvml.nvmlDeviceGetRetiredPagesPendingStatus)),
        sram_threshold=bool(sram.bThresholdExceeded),
        uncorrected=card.ask(pynvml.nvmlDeviceGetTotalEccErrors, *_UNCORRECTED) or in_slices,
        in_dram=card.uncorrected_in(pynvml.NVML_MEMORY_LOCATION_DEVICE_MEMORY),
        replaced=remapped + len(retired or ()),
        recovery=_recovery(card),
        lost=pynvml.NVML_ERROR_GPU_IS_LOST in card.errors,
    )


def _recovery(card: _Device) -> str | None:
    wanted = [pynvml.NVML_FI_DEV_GET_GPU_RECOVERY_ACTION]
    for field in card.ask(pynvml.nvmlDeviceGetFieldValues, wanted) or ():
        # A driver that lacks the field fails it alone, and leaves its value undefined.
        if field.nvmlReturn == pynvml.NVML_SUCCESS and (action := field.value.uiVal):
            return _RECOVERY_ACTIONS.get(action, f"number {action}")
    return "reset" if pynvml.NVML_ERROR_RESET_REQUIRED in card.errors else None


def _links(device: _Device) -> Iterator[str]:
    """What is at the far end of each live link: another card, or a switch."""
    for link in range(pynvml.NVML_NVLINK_MAX_LINKS):
        if device.ask(pynvml.nvmlDeviceGetNvLinkState, link) and (
            far_end := device.pci(pynvml.nvmlDeviceGetNvLinkRemotePciInfo, link)
        ):
            yield far_end


def _with_peers(gpus: list[Gpu]) -> list[Gpu]:
    """Cards are peers if a link joins them, or if both have a link to one switch."""
    cards = {gpu.pci for gpu in gpus}

    def peers(gpu: Gpu) -> Iterator[str]:
        switches = set(gpu.nvlink) - cards
        for other in gpus:
            joined = other.pci in gpu.nvlink or switches.intersection(other.nvlink)
            if joined and other.pci and other is not gpu:
                yield other.pci

    return [replace(gpu, nvlink=tuple(sorted(peers(gpu)))) for gpu in gpus]


def _in_mig_mode(device: _Device) -> bool:
    current, _pending = device.ask(pynvml.nvmlDeviceGetMigMode) or (None, None)
    return bool(current == pynvml.NVML_DEVICE_MIG_ENABLE)


def _mig_devices(card: _Device) -> Iterator[_Device]:
    for index in range(card.ask(pynvml.nvmlDeviceGetMaxMigDeviceCount) or 0):
        if (handle := card.ask(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, index)) is not None:
            yield _Device(handle)


def _slices(parts: list[_Device]) -> Iterator[MigSlice]:
    for device in parts:
        if uuid := device.text(pynvml.nvmlDeviceGetUUID):
            profile = _PROFILE.search(device.text(pynvml.nvmlDeviceGetName) or "")
            yield MigSlice(
                id=uuid,
                profile=profile[1] if profile else None,
                memory_bytes=device.memory_bytes(),
                busy=device.busy(),
            )
