"""Which copy of the front end acts. Two that each opened nodes could pass a cap together."""

import asyncio
import math
import secrets
import time

from wattshed import subjects
from wattshed._transport.bus import Bus, Delivery
from wattshed.messages import Presence
from wattshed_services.runtime.logs import get_logger

log = get_logger(__name__)

_BEAT_SECONDS = 0.5
_TRUSTED_SECONDS = 2
_SILENCE_SECONDS = 3


class Election:
    """Each copy repeats its presence on the bus, without which it could not act in any case.

    One that does not hear itself, because it is cut off or was frozen, stops leading before the
    others have waited out its silence.
    """

    def __init__(self, bus: Bus, name: str) -> None:
        self._bus, self._name, self._id = bus, name, secrets.token_hex(8)
        self._others: dict[str, tuple[float, bool]] = {}
        self._echoed = -math.inf
        self._unbroken_since = math.inf
        self._leads = False

    @property
    def is_leader(self) -> bool:
        return self._leads and time.monotonic() - self._echoed < _TRUSTED_SECONDS

    async def run(self) -> None:
        async with self._bus.listen(subjects.PRESENCE, self._hear):
            await self._bus.check_subscribed(subjects.PRESENCE)
            while True:
                self._decide(now := time.monotonic())
                presence = Presence(self._name, self._id, self._leads, now)
                await self._bus.publish(subjects.PRESENCE, presence, self._name)
                await asyncio.sleep(_BEAT_SECONDS)

    def _decide(self, now: float) -> None:
        self._others = {i: o for i, o in self._others.items() if now - o[0] < _SILENCE_SECONDS}
        leaders = [other for other, (_, leads) in self._others.items() if leads]
        has_listened = now - self._unbroken_since >= _SILENCE_SECONDS
        if now - self._echoed >= _TRUSTED_SECONDS or not has_listened:
            leads = False
        elif self._leads:
            leads = all(self._id < other for other in leaders)
        else:
            leads = not leaders and all(self._id < other for other in self._others)
        if leads != self._leads:
            self._leads = leads
            log.info("leading" if leads else "standing by", identity=self._id)

    async def _hear(self, delivery: Delivery[Presence]) -> None:
        heard, now = delivery.message, time.monotonic()
        if heard.id == self._id:
            if now - self._echoed >= _TRUSTED_SECONDS:
                self._unbroken_since, self._leads = now, False
            self._echoed = heard.clock
        elif heard.front_end == self._name:
            self._others[heard.id] = now, heard.leading
