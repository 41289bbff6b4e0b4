"""When an NVIDIA card should take no new work, whichever source reports on it."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Symptoms:
    """`recovery` is the action that the driver asks for.

    `uncorrected` counts ECC errors since the driver was loaded, `in_dram` those of them in the
    card's memory, and `replaced` the rows and pages ever taken out of use for such errors.
    """

    lost: bool = False
    recovery: str | None = None
    repair_failed: bool = False
    repair_pending: bool = False
    sram_threshold: bool = False
    uncorrected: int = 0
    in_dram: int = 0
    replaced: int = 0

    @property
    def fault(self) -> str | None:
        """The gravest one. It holds no count, since each new text is a new inventory to store."""
        # A new error in DRAM leaves a repair pending or failed. SRAM cannot be remapped.
        covered = self.in_dram if self.replaced else 0
        faults = {
            "the driver cannot reach it; reset it or reboot": self.lost,
            "its memory could not be repaired; replace it": self.repair_failed,
            "its SRAM errors are past NVIDIA's threshold; replace it": self.sram_threshold,
            f"the driver asks for a recovery action: {self.recovery}": self.recovery,
            "a repair of its memory is pending; reset it": self.repair_pending,
            "it has uncorrected ECC errors; reset it": self.uncorrected > covered,
        }
        return next((fault for fault, found in faults.items() if found), None)
