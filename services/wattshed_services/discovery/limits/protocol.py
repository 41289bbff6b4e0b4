"""Hears the allocator's limits on the bus, and reports the cards' back."""

import contextlib
import dataclasses
from collections.abc import AsyncIterator, Callable, Sequence

from wattshed import subjects
from wattshed._transport.bus import Bus, Delivery
from wattshed.errors import Denied
from wattshed.messages import CardReport, Limits
from wattshed_services.runtime.logs import get_logger

log = get_logger(__name__)


@contextlib.asynccontextmanager
async def hearing(
    bus: Bus, nodes: Sequence[str], obey: Callable[[Limits], None]
) -> AsyncIterator[None]:
    """Hand the commands for `nodes` to `obey`. A host's role lets it hear only its own."""
    if not nodes:
        yield
        return
    route, ours = subjects.LIMITS, set(nodes)
    if len(nodes) == 1:
        path = route.path.replace("*", subjects.subject_token(nodes[0]))
        route = dataclasses.replace(route, path=path)

    async def on_command(delivery: Delivery[Limits]) -> None:
        bus.check_sender(subjects.LIMITS, delivery, delivery.message.node)
        if delivery.message.node in ours:
            obey(delivery.message)

    async with bus.listen(route, on_command):
        try:
            await bus.check_subscribed(route)
        except Denied as error:  # the node is of use without limits, so discovery goes on
            log.error("no power limit will be heard", cause=error.message)
        yield


async def send_report(bus: Bus, report: CardReport) -> None:
    await bus.publish(subjects.CARDS, report, report.node)
