"""Lets a caller that got no answer learn why, from a service that is running but stuck."""

from collections.abc import Callable

from wattshed import subjects
from wattshed._runtime.bus import Bus, Delivery, Unanswered
from wattshed.errors import Unavailable, WattshedError
from wattshed.messages import Diagnose

_PATIENCE_SECONDS = 0.5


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


async def explain(bus: Bus, error: Unavailable, timeout: float = _PATIENCE_SECONDS) -> Unavailable:
    """The cause that the silent service gives, or else the error as it is."""
    if isinstance(error, Unanswered):
        try:
            await bus.request(subjects.DIAGNOSE, Diagnose(error.service), timeout=timeout)
        except WattshedError as cause:
            # Anything else is a failure to ask: silence, a lost connection or an older role.
            if type(cause) is Unavailable:
                return Unavailable(f"the {error.service} service says: {cause}", cause.code)
    return error
