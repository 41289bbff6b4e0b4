"""The draw of this host's own cards, through NVML or AMD's tools."""

from pathlib import Path

from wattshed_services.hardware.gpus import Gpu, ScanFailed, scan_gpus
from wattshed_services.telemetry.meters.settings import MeterSettings, Read, Shared
from wattshed_services.telemetry.meters.values import CARD, NoReading, Raw


class CardsSettings(MeterSettings, kw_only=True):
    cards_only: bool = True

    @property
    def is_local(self) -> bool:
        return True

    def prepare(self, folder: Path) -> Read:
        async def read(_: Shared) -> float:
            try:
                return watts_of(await scan_gpus(self.timeout_seconds))
            except ScanFailed as failure:
                raise NoReading(str(failure)) from None

        return read


def watts_of(gpus: list[Gpu]) -> float:
    if not gpus:
        raise NoReading("no cards were found; check the driver")
    # Partitions, and an MI250's two dies, each carry the draw of their whole board.
    names = (f"card {gpu.board or index}" for index, gpu in enumerate(gpus))
    return CARD.total({name: Raw(gpu.draw_watts) for name, gpu in zip(names, gpus, strict=True)})
