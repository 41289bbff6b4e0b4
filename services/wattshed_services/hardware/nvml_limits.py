"""NVIDIA's power limits, through NVML. It counts in milliwatts."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pynvml

from wattshed.units import MILLI
from wattshed_services.hardware.gpu import watts
from wattshed_services.hardware.limit_driver import Board, BoardPower, LimitDenied, LimitFailed

_UNSUPPORTED = "the card or its driver takes no power limit, as is so for a virtual GPU"
_DENIALS = {
    pynvml.NVML_ERROR_NO_PERMISSION: "NVML gave no permission; give discovery CAP_SYS_ADMIN",
    pynvml.NVML_ERROR_NOT_SUPPORTED: _UNSUPPORTED,
    pynvml.NVML_ERROR_FUNCTION_NOT_FOUND: _UNSUPPORTED,
}


class NvmlLimits:
    def read(self, boards: Sequence[Board]) -> dict[str, BoardPower]:
        found = {}
        with _library():
            for board in boards:
                with contextlib.suppress(pynvml.NVMLError):  # one lost card leaves the others
                    if power := _power(pynvml.nvmlDeviceGetHandleByUUID(board.id)):
                        found[board.id] = power
        return found

    def set(self, board: Board, watts: float) -> None:
        with _library():
            handle = pynvml.nvmlDeviceGetHandleByUUID(board.id)
            pynvml.nvmlDeviceSetPowerManagementLimit(handle, round(watts * MILLI))


@contextlib.contextmanager
def _library() -> Iterator[None]:
    """Open only for the call, since an open library keeps the driver from being reloaded."""
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        raise LimitFailed(f"NVML did not start: {error}") from None
    try:
        yield
    except pynvml.NVMLError as error:
        if error.value in _DENIALS:
            raise LimitDenied(_DENIALS[error.value]) from None
        raise LimitFailed(f"NVML failed: {error}") from None
    finally:
        with contextlib.suppress(pynvml.NVMLError):
            pynvml.nvmlShutdown()


def _power(handle: Any) -> BoardPower | None:
    def optional(query: Callable[[Any], Any]) -> Any:
        with contextlib.suppress(pynvml.NVMLError):
            return query(handle)

    # The enforced limit is lower while another limiter, such as the BMC, holds the card down.
    # That one may let go at any moment, so only the higher of the two bounds the draw.
    setting = pynvml.nvmlDeviceGetPowerManagementLimit(handle)
    limit = watts(max(setting, optional(pynvml.nvmlDeviceGetEnforcedPowerLimit) or 0) / MILLI)
    least, most = optional(pynvml.nvmlDeviceGetPowerManagementLimitConstraints) or (0, 0)
    accepted = (max(least / MILLI, 1), most / MILLI) if watts(most / MILLI) else None
    draw = watts((optional(pynvml.nvmlDeviceGetPowerUsage) or 0) / MILLI)
    return None if limit is None else BoardPower(limit, accepted, draw)
