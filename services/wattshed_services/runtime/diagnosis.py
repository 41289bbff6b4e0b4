"""Tells a caller that got no answer why this service, though running, is stuck."""

from collections.abc import Callable

from wattshed import subjects
from wattshed._transport.bus import Bus, Delivery
from wattshed.errors import Unavailable
from wattshed.messages import Diagnose


async def answer_diagnoses(
    bus: Bus, service: str, trouble: Callable[[], Unavailable | None]
) -> None:
    """Until cancelled. Only an instance that is in trouble answers, so that it is the one heard.

    It uses a connection of its own: a nats-server that hangs on a write stops reading from the
    connection that sent it.
    """
    line = Bus(bus.options, f"{bus.name}-diagnosis")

    async def answer(delivery: Delivery[Diagnose]) -> None:
        if delivery.message.service == service and (cause := trouble()):
            await line.answer(delivery.inbox, cause)

    try:
        await line.open(wait=True)
        async with line.listen(subjects.DIAGNOSE, answer):
            await line.closed.wait()
    finally:
        await line.close()
