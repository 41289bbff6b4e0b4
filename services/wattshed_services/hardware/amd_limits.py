"""AMD's power limits, through `amd-smi`. It takes whole watts."""

import math
import os
from collections.abc import Sequence

from wattshed_services.hardware import amd
from wattshed_services.hardware.amd_devices import Device
from wattshed_services.hardware.gpu import ScanFailed
from wattshed_services.hardware.limit_driver import Board, BoardPower, LimitDenied, LimitFailed
from wattshed_services.hardware.tools import run_tool

_SPELLINGS = ("ppt0 {}", "{} ppt0", "{}")
"""`--power-cap` in ROCm 7.2, after it and before it. A release rejects those listed before
its own. The bare one comes last, since after 7.2 it would also set the short-term limit, ppt1."""
_MISSPELT = ("invalid", "unrecognized", "not of valid", "expected 2 arguments")
_UNSUPPORTED = "amd-smi sets no power cap on this card, as is so in a virtual machine"
_NOT_ROOT = "amd-smi sets power caps only for root; run discovery as root"


class AmdSmiLimits:
    def __init__(self, timeout_seconds: float) -> None:
        self._timeout_seconds = timeout_seconds
        self._spellings: Sequence[str] = _SPELLINGS
        self._addresses: dict[str, str] = {}

    def read(self, boards: Sequence[Board]) -> dict[str, BoardPower]:
        asked = (("metric", "--power", "--json"), ("static", "--bus", "--limit", "--json"))
        devices = amd.devices_in("\n".join(self._run(*words)[1] for words in asked))
        found = {}
        for board in boards:
            parts = [d for d in devices if d.gpu.pci in board.addresses and d.gpu.limit_watts]
            if parts and (main := min(parts, key=_rank)).gpu.pci and main.gpu.limit_watts:
                self._addresses[board.id] = main.gpu.pci
                found[board.id] = BoardPower(
                    main.gpu.limit_watts, main.limit_range_watts, main.gpu.draw_watts
                )
        return found

    def set(self, board: Board, watts: float) -> None:
        # AMD's library asks for this user, and the tool does not find out while nothing changes.
        if os.geteuid():
            raise LimitDenied(_NOT_ROOT)
        for spelling in self._spellings:
            cap = spelling.format(math.floor(watts)).split()
            status, output, errors = self._run(
                "set", "--gpu", self._addresses[board.id], "--power-cap", *cap
            )
            said = " ".join(f"{output} {errors}".split())
            words = said.lower().replace("_", " ")
            if "requires elevation" in words:
                raise LimitDenied("amd-smi gave no permission; let discovery write to /sys/devices")
            if "not supported" in words:
                raise LimitDenied(_UNSUPPORTED)
            if not any(sign in words for sign in _MISSPELT):
                if status or "unable to" in words:  # newer releases fail with status 0
                    raise LimitFailed(f"amd-smi said {said[-300:]!r}")
                self._spellings = (spelling,)
                return
        if len(self._spellings) == 1:  # it worked before, so ROCm may have been upgraded
            self._spellings = _SPELLINGS
            raise LimitFailed(f"amd-smi said {said[-300:]!r}")
        raise LimitDenied(_UNSUPPORTED)

    def _run(self, *words: str) -> tuple[int, str, str]:
        try:
            done = run_tool(["amd-smi", *words], self._timeout_seconds)
        except ScanFailed as error:
            raise LimitFailed(error.message) from None
        if done is None:
            raise LimitFailed("amd-smi is not installed; install it, as rocm-smi will not do")
        return done


def _rank(device: Device) -> tuple[bool, bool, str]:
    """A board's limit belongs to its first partition, or to the die that has the sensor."""
    return device.limit_range_watts is None, device.gpu.draw_watts is None, device.gpu.pci or ""
