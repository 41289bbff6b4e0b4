"""Runs one service as a process: it waits for the bus, outlasts it, and stops on a signal."""

import asyncio
import contextlib
import gc
import signal
from collections.abc import Callable
from typing import Protocol, runtime_checkable

from wattshed._transport.bus import Bus
from wattshed.errors import Unavailable
from wattshed.options import BusOptions
from wattshed_services.runtime import exporters, logs
from wattshed_services.runtime.monitor import Monitor, Service
from wattshed_services.runtime.tasks import race

log = logs.get_logger(__name__)


@runtime_checkable
class WorksOffline(Protocol):
    """A maker of a service that has work to do while it waits for the bus."""

    async def work_offline(self) -> None:
        """Work until cancelled."""


def run_service(
    name: str, options: BusOptions, make: Callable[[Bus], Service], monitor_at: str | None = None
) -> None:
    """The body of `wattshed serve NAME`. Health and metrics are served at `monitor_at`."""
    logs.configure(name)
    exporters.configure(name)
    # Messages make many short-lived objects and few cycles, and what is imported lives for ever.
    gc.freeze()
    gc.set_threshold(20_000)
    asyncio.run(_until_signalled(name, options, make, monitor_at))


async def _until_signalled(
    name: str, options: BusOptions, make: Callable[[Bus], Service], monitor_at: str | None
) -> None:
    signalled, monitor = asyncio.Event(), Monitor()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, signalled.set)
    async with contextlib.AsyncExitStack() as stack:
        if monitor_at is not None:
            from wattshed_services.runtime import endpoints  # a web server is slow to import

            await stack.enter_async_context(endpoints.serving(monitor, monitor_at))
        await race(
            _for_ever(name, options, make, monitor),
            exporters.push_metrics(name, monitor.gather),
            signalled.wait(),
        )
    log.info("stopped")


async def _for_ever(
    name: str, options: BusOptions, make: Callable[[Bus], Service], monitor: Monitor
) -> None:
    while True:
        bus = monitor.bus = Bus(options, name)
        monitor.service = None
        try:
            if isinstance(make, WorksOffline):
                await race(bus.open(wait=True), make.work_offline())
            else:
                await bus.open(wait=True)
            log.info("started", bus=options.address, prefix=options.prefix)
            service = monitor.service = make(bus)
            # After a protocol error nats-py closes for good, so the service starts afresh.
            await race(service.run(), bus.closed.wait())
        except Unavailable as error:
            log.warning("starting again", cause=error.message)
        finally:
            await bus.close()
        await asyncio.sleep(1)
