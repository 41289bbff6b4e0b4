"""The facility service: it stores operators' changes, and has the allocator confirm them."""

import asyncio
import contextlib
import random
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from wattshed import subjects
from wattshed._transport import diagnosis, traces
from wattshed._transport.bus import Bus, Delivery, Unanswered
from wattshed._transport.who import who_in
from wattshed.errors import Unavailable, WattshedError
from wattshed.messages import (
    Confirm,
    Event,
    Export,
    Exported,
    Facility,
    Receipt,
)
from wattshed.subjects import Route
from wattshed_services.facility.changes import Draft, Outcome
from wattshed_services.facility.events import AnyRequest, as_event, as_history
from wattshed_services.facility.repeats import StateWithReceipts
from wattshed_services.facility.revisions import Revisions
from wattshed_services.runtime.diagnosis import answer_diagnoses
from wattshed_services.runtime.logs import get_logger
from wattshed_services.runtime.tasks import race
from wattshed_services.store.jetstream import FACILITY, JetStreamStore, reaches_the_store
from wattshed_services.store.scrub import SCRUB_SECONDS

log = get_logger(__name__)

Request = TypeVar("Request", bound=AnyRequest)

# A client's attempt waits 2.5 s, and should hear "stored" before it gives up.
_ANSWER_SECONDS = 2.0
_LEAST_CONFIRM_SECONDS = 0.25
_RETRY_SECONDS = 0.1


class FacilityService:
    """Any number of these may run at once."""

    def __init__(self, bus: Bus) -> None:
        self.ready = asyncio.Event()
        self._bus = bus
        self._state = StateWithReceipts()
        self._revisions = Revisions(JetStreamStore(bus, FACILITY), self._state)
        self._confirmed = 0

    async def run(self) -> None:
        self._bus.quorum_test = reaches_the_store
        diagnoses = answer_diagnoses(self._bus, "facility", lambda: self._revisions.trouble)
        await race(self._serve(), diagnoses)

    async def _serve(self) -> None:
        await self._load()
        async with (
            self._serving(subjects.APPLY, Draft.apply),
            self._bus.serve(subjects.DIFF, self._diff, queue="facility"),
            self._bus.serve(subjects.EXPORT, self._export, queue="facility"),
            self._serving(subjects.CAP, Draft.cap),
            self._serving(subjects.HOLD, Draft.hold),
            self._serving(subjects.TIMED_CAP, Draft.timed_cap),
            self._serving(subjects.LIFT, Draft.lift),
            self._serving(subjects.LABEL, Draft.label),
        ):
            await self._bus.check_subscribed(subjects.LABEL)
            self.ready.set()
            try:
                await self._keep_up()
            finally:
                self.ready.clear()

    async def _load(self) -> None:
        told = ""
        while True:
            try:
                return await self._revisions.load()
            except Unavailable as error:
                if error.message != told:
                    log.warning("waiting for the store", cause=error.message)
                    told = error.message
            await asyncio.sleep(_RETRY_SECONDS)

    async def _keep_up(self) -> None:
        while True:
            await asyncio.sleep(SCRUB_SECONDS * random.uniform(0.5, 1))
            with contextlib.suppress(Unavailable):  # a request will hear of the cause
                await self._revisions.keep_up()

    def _serving(
        self, route: Route[Request, Receipt], work_out: Callable[[Draft, Request], Outcome]
    ) -> contextlib.AbstractAsyncContextManager[None]:
        async def handle(delivery: Delivery[Request]) -> Receipt:
            request, traceparent = delivery.message, traces.traceparent()
            deadline = asyncio.get_running_loop().time() + _ANSWER_SECONDS
            event = as_event(request, datetime.now(UTC), traces.current_trace_id())

            def with_its_event(_: object) -> Outcome:
                outcome = self._state.once(request, partial(work_out, self._draft(traceparent)))
                if outcome.change:
                    event.time, room = datetime.now(UTC), self._revisions.room
                    who, outcome.change.confirmed = who_in(delivery.headers), self._confirmed
                    outcome.change.event = as_history(
                        event, request, route.path, who, outcome, room
                    )
                return outcome

            revision, outcome = await self._revisions.write(with_its_event)
            if outcome.change:
                await self._announce(event, revision)
            receipt = await self._confirm(revision, deadline)
            if receipt.confirmed:
                self._confirmed = revision
            return replace(receipt, revision=revision, **vars(outcome.summary))

        return self._bus.serve(route, handle, queue="facility")

    async def _diff(self, delivery: Delivery[Facility]) -> Receipt:
        summary = (await self._newest()).apply(delivery.message).summary
        return Receipt(self._state.revision, confirmed=False, **vars(summary))

    async def _export(self, _: Delivery[Export]) -> Exported:
        facility = (await self._newest()).export()
        return Exported(self._state.revision, facility)

    async def _newest(self) -> Draft:
        await self._revisions.load()
        return self._draft(None)

    def _draft(self, traceparent: str | None) -> Draft:
        return Draft(self._state, datetime.now(UTC), traceparent)

    async def _announce(self, event: Event, revision: int) -> None:
        log.info(event.kind, revision=revision, domain=event.domain, change=event.message)
        await self._bus.publish(subjects.EVENT, event, event.kind)

    async def _confirm(self, revision: int, deadline: float) -> Receipt:
        """The allocator's receipt. Only one that is there but busy is asked again."""
        clock = asyncio.get_running_loop().time
        while True:
            timeout = max(deadline - clock(), _LEAST_CONFIRM_SECONDS)
            try:
                return await self._bus.request(subjects.CONFIRM, Confirm(revision), "", timeout)
            except WattshedError as error:
                busy = error.code in ("starting", "overloaded")
                if not busy or clock() + _LEAST_CONFIRM_SECONDS > deadline:
                    log.info("stored, not yet confirmed", revision=revision, cause=error.message)
                    return Receipt(revision, confirmed=False, warnings=await self._why(error))
            await asyncio.sleep(_RETRY_SECONDS)

    async def _why(self, error: WattshedError) -> tuple[str, ...]:
        """What a running allocator says of its silence."""
        if isinstance(error, Unavailable):
            error = await diagnosis.explain(self._bus, error, _RETRY_SECONDS)
        return () if isinstance(error, Unanswered) else (error.message,)
