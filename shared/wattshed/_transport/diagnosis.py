"""Lets a caller that got no answer learn why, from a service that is running but stuck."""

from wattshed import subjects
from wattshed._transport.bus import Bus, Unanswered
from wattshed.errors import Unavailable, WattshedError
from wattshed.messages import Diagnose

_PATIENCE_SECONDS = 0.5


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
