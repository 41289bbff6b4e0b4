"""A service's health, readiness and metrics."""

import asyncio
from typing import Protocol

from prometheus_client import PROCESS_COLLECTOR, Metric

from wattshed._transport.bus import Bus
from wattshed_services.runtime import metrics
from wattshed_services.runtime.logs import get_logger

log = get_logger(__name__)


class Service(Protocol):
    ready: asyncio.Event
    """Set while the service can do its work."""

    async def run(self) -> None:
        """Work until cancelled."""


class Monitor:
    """Outlives the `bus` and the `service` that it looks at, as those may start afresh."""

    def __init__(self) -> None:
        self.bus: Bus | None = None
        self.service: Service | None = None

    @property
    def connected(self) -> bool:
        return self.bus is not None and self.bus.nats.is_connected

    @property
    def ready(self) -> bool:
        return self.connected and self.service is not None and self.service.ready.is_set()

    async def gather(self) -> list[Metric]:
        faults = self.bus.faults.items() if self.bus else ()
        families = [
            metrics.gauge("ready", "1 while the service can do its work.", self.ready),
            metrics.gauge("bus_connected", "1 while it is connected to NATS.", self.connected),
            metrics.counters(
                "message_faults",
                "Messages that were malformed, dropped, denied or turned away.",
                ["cause"],
                (([cause], count) for cause, count in faults),
            ),
            *PROCESS_COLLECTOR.collect(),
        ]
        if isinstance(self.service, metrics.Measured):
            try:
                families += await self.service.metrics()
            except Exception:
                log.exception("the service's own metrics are left out")  # it must not stop for them
        return families
