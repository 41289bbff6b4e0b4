"""The async client for controllers, agents and operators' tools."""

import asyncio
import contextlib
import uuid
from collections import OrderedDict
from collections.abc import (
    AsyncGenerator,
    AsyncIterator,
    Iterable,
    Mapping,
    Sequence,
)
from typing import TypeVar

from msgspec.structs import asdict, replace

from wattshed import _starts, _watch, subjects
from wattshed import messages as m
from wattshed._calls import ATTEMPT_SECONDS, Fields
from wattshed._history import HistoryCalls
from wattshed._input.arguments import as_adoption, as_message, name_and_uid
from wattshed._transport.bus import Delivery
from wattshed.errors import InvalidRequest, Unavailable
from wattshed.options import BusOptions
from wattshed.subjects import Route

Ref = TypeVar("Ref", bound=m.ReplicaRef)

Placed = str | m.Decision | Fields
"""A workload by its name, or by a decision, which also pins its uid."""

_REMEMBERED_UIDS = 100_000
_LABELLED_AT_ONCE = 500
_UNREAD_EVENTS = 10_000


class Client(HistoryCalls):
    """Use as `async with Client() as client`. A refusal is a `Decision`; errors are raised.

    Each call retries for up to `timeout` seconds and then raises `Unavailable`. Retries are safe:
    `place` carries a request id, and later calls carry the uid that it returned. Any message can
    be given as a plain dict. The history keeps `who` with each change that the client asks for.
    """

    def __init__(
        self, nats: str | BusOptions | None = None, *, timeout: float = 10, who: str | None = None
    ) -> None:
        super().__init__(nats, timeout, who)
        self._uids: OrderedDict[str, str] = OrderedDict()

    async def place(self, workload: m.Workload | Fields, *, dry_run: bool = False) -> m.Decision:
        """Place a workload whole or not at all. The same spec again gets the same placement.

        With `queue`, one that does not fit is `waiting`: see `wait_for_start`.
        """
        workload = as_message(workload, m.Workload)
        if dry_run:
            return await self._call(subjects.DRY_RUN, workload)
        request = replace(workload, request_id=workload.request_id or _new_id())
        return self._remember(await self._call(subjects.PLACE, request))

    async def wait_for_start(self, workload: Placed) -> m.Decision:
        """The workload once it has left the line. This renews its lease, and outlasts any outage.

        It raises `not_found` if the workload is released first. Cancelling it leaves it waiting.
        """
        (decision,) = [decision async for decision in self.starts([workload])]
        if decision.released or (decision.orphaned and not decision.replicas):
            raise InvalidRequest(
                f"{decision.workload!r} was released, or its lease ran out, before it started; "
                "place it again",
                "not_found",
            )
        return decision

    async def starts(self, workloads: Iterable[Placed]) -> AsyncGenerator[m.Decision, None]:
        """As `wait_for_start` for many: each as it starts, or else as it is `released`."""
        uids = dict([await self._pin(workload) for workload in workloads])
        async with self._listening() as events:
            async for decision in _starts.Starts(uids, events, self._call).follow():
                yield decision

    async def adopt(self, adoption: m.Adoption | m.Decision | Fields) -> m.Decision:
        """Record what runs, or a workload as it was listed. Only a double booking is refused."""
        adoption = as_adoption(adoption)
        request = replace(adoption, request_id=adoption.request_id or _new_id())
        return self._remember(await self._call(subjects.ADOPT, request))

    async def update(self, spec: m.Workload | Fields, *, dry_run: bool = False) -> m.Decision:
        """Give a workload a whole new spec. Its replicas then move to it, make before break."""
        if type(spec) is m.Workload:
            spec = m.Update(**asdict(spec))
        request = as_message(spec, m.Update)
        request = replace(request, uid=request.uid or (await self._pin(request.name))[1])
        if dry_run:
            return await self._call(subjects.TRY_UPDATE, request)
        request = replace(request, request_id=request.request_id or _new_id())
        return await self._call(subjects.UPDATE, request)

    async def scale(self, workload: Placed, replicas: int, stop: Sequence[str] = ()) -> m.Decision:
        name, uid = await self._pin(workload)
        request = m.Scale(name, uid, replicas=replicas, stop=tuple(stop))
        return await self._call(subjects.SCALE, request)

    async def ready(
        self, workload: Placed, replica: str | None = None, *, brief: bool = False
    ) -> m.Decision:
        """Report one replica as serving, or all that are `placed`.

        With `brief` the answer is `partial`, so that it costs the same however many there are.
        """
        request = m.Ready(*await self._pin(workload), replica, brief=brief)
        return await self._report(subjects.READY, request, "placed")

    async def stopped(
        self,
        workload: Placed,
        replica: str | None = None,
        *,
        force: bool = False,
        brief: bool = False,
    ) -> m.Decision:
        """Free one replica, or all that are `stopping`, or with `force` all."""
        request = m.Stopped(*await self._pin(workload), replica, force, brief)
        return await self._report(subjects.STOPPED, request, None if force else "stopping")

    async def replace(self, workload: Placed, replica: str | None = None) -> m.Decision:
        """Move one replica, by default the oldest, make before break."""
        name, uid = await self._pin(workload)
        if replica is None:
            # Chosen here, so that a retry does not move a second one.
            replicas = (await self._call(subjects.EXPLAIN, m.ReplicaRef(name, uid))).replicas
            replica = next((r.id for r in replicas if r.state != "stopping"), None)
        return await self._call(subjects.REPLACE, m.Replace(name, uid, replica))

    async def renew(self, workload: Placed) -> m.Decision:
        return await self._call(subjects.RENEW, m.WorkloadRef(*await self._pin(workload)))

    async def release(self, workload: Placed) -> m.Released:
        """Free a workload's cards and watts at once, or its place in line. Stop it first."""
        try:
            name, uid = await self._pin(workload)
        except InvalidRequest as error:
            if error.code != "not_found" or not isinstance(workload, str):
                raise
            return m.Released(workload, released=False)
        released = await self._call(subjects.RELEASE, m.WorkloadRef(name, uid))
        if self._uids.get(name) == uid:
            del self._uids[name]
        return released

    async def explain(self, name: str, replica: str | None = None) -> m.Decision:
        """A placement with its rejections, or else the name's last refusal if that is recent."""
        return await self._call(subjects.EXPLAIN, m.ReplicaRef(name, replica=replica))

    async def workloads(
        self, owner: str | None = None, *, while_paused: bool = False
    ) -> list[m.Decision]:
        """A cell that is paused after a restore lists only `while_paused`."""
        query = m.WorkloadListing(owner=owner, while_paused=while_paused)
        return await self._all(subjects.WORKLOADS, query)

    async def workload_page(self, query: m.WorkloadListing | Fields) -> m.Page[m.Decision]:
        """One page of the workloads, for a display that shows no more."""
        return await self._call(subjects.WORKLOADS, as_message(query, m.WorkloadListing))

    async def queue_page(self, query: m.QueueListing | Fields) -> m.Page[m.Decision]:
        return await self._call(subjects.QUEUE, as_message(query, m.QueueListing))

    async def queue(self, team: str | None = None) -> list[m.Decision]:
        """The workloads that wait, first in line first."""
        listed = await self._all(subjects.QUEUE, m.QueueListing(team=team))
        # The line may move between two pages, and show a workload on both.
        return list({decision.workload: decision for decision in listed}.values())

    async def teams(self) -> m.QuotaStatus:
        """Every team's use against its quotas, and what is wrong with those."""
        pages = [page async for page in self._pages(subjects.TEAMS, m.Listing())]
        return m.QuotaStatus(tuple(t for page in pages for t in page.items), pages[0].warnings)

    async def recent(self, limit: int = 50) -> list[m.Event]:
        """The leader's last decisions, newest first."""
        return list((await self._call(subjects.RECENT, m.Listing(limit=limit))).items)

    def watch(self, owner: str | None = None) -> AsyncGenerator[dict[str, m.Decision], None]:
        """The owner's workloads by name: at the start, after each change and after any gap.

        It raises `LedgerRewound` rather than show a restored state that lacks what it has shown.
        """
        return self._watcher(owner).states()

    def changes(self, owner: str | None = None) -> AsyncGenerator[list[m.Decision], None]:
        """As `watch`, but only what has changed: first every workload, and then each change.

        A decision may be `partial`, or say that its workload is `released`. Its size does not
        depend on the workload's.
        """
        return self._watcher(owner).changes()

    async def events(self) -> AsyncGenerator[m.Event, None]:
        """Events as they happen. They are hints, and some may be missed: see `watch`."""
        async with self._listening() as events:
            while True:
                if (event := await events.get()).kind != "beat":
                    yield event

    async def nodes(self, domain: str | None = None) -> list[m.NodeStatus]:
        return await self._all(subjects.NODES, m.NodeListing(domain=domain))

    async def node_page(self, query: m.NodeListing | Fields) -> m.Page[m.NodeStatus]:
        return await self._call(subjects.NODES, as_message(query, m.NodeListing))

    async def remove_node(self, node: str, *, force: bool = False) -> m.Removed:
        return await self._call(subjects.REMOVE_NODE, m.NodeRef(node, force))

    async def push(self, reading: m.Reading | Fields) -> m.Pushed:
        """Send one reading. Its age grows while the call retries."""
        reading = as_message(reading, m.Reading)
        route = subjects.NODE_READING if reading.node else subjects.DOMAIN_READING
        draw, clock = reading.draw(), asyncio.get_running_loop().time
        taken = clock() - draw.age_seconds
        return await self._retry(
            lambda timeout: self._bus.request(
                route,
                replace(reading, watts=draw.watts, age=round(clock() - taken, 3)),
                reading.node or draw.domain,
                timeout,
            )
        )

    async def meters(self) -> list[m.MeterStatus]:
        return await self._all(subjects.METERS, m.Listing())

    async def remove_meter(self, domain: str, meter: str | None = None) -> m.Removed:
        return await self._call(subjects.REMOVE_METER, m.MeterRef(domain, meter))

    async def facility(self) -> m.FacilityStatus:
        """Every domain with its watts and holds, and what would silently defeat a cap."""
        pages = [page async for page in self._pages(subjects.DOMAINS, m.Listing())]
        return m.FacilityStatus(tuple(d for page in pages for d in page.items), pages[0].warnings)

    async def apply(
        self, facility: m.Facility | Fields, *, dry_run: bool = False, request_id: str | None = None
    ) -> m.Receipt:
        """Replace the policy, all budgets and the holds that a file made. See `changes`."""
        facility = as_message(facility, m.Facility)
        if dry_run:
            return await self._call(subjects.DIFF, facility)
        fields = asdict(facility)
        fields["request_id"] = request_id or _new_id()
        return await self._call(subjects.APPLY, m.Apply(**fields))

    async def export(self) -> m.Facility:
        """What is applied. Applying it again changes nothing."""
        return (await self._call(subjects.EXPORT, m.Export())).facility

    async def set_caps(
        self, caps: Mapping[str, float | str], *, request_id: str | None = None
    ) -> m.Receipt:
        """Set the caps of some domains, and leave everything else as it is."""
        request = as_message({"caps": caps, "request_id": request_id or _new_id()}, m.Caps)
        return await self._call(subjects.CAP, request)

    async def hold(self, hold: m.Hold | Fields) -> m.Receipt:
        """Once the receipt is `confirmed`, nothing more is placed in the domain."""
        hold = as_message(hold, m.Hold)
        return await self._call(subjects.HOLD, replace(hold, id=hold.id or _new_id()[:12]))

    async def preview(self, hold: m.Hold | Fields) -> m.HoldPreview:
        """What a hold or a drain would do now. Nothing changes."""
        return await self._call(subjects.PREVIEW, as_message(hold, m.Hold))

    async def cap(self, timed_cap: m.TimedCap | Fields) -> m.Receipt:
        """Lower a domain's cap for a time. `lift` ends it early, by the id on the receipt."""
        cap = as_message(timed_cap, m.TimedCap)
        return await self._call(subjects.TIMED_CAP, replace(cap, id=cap.id or _new_id()[:12]))

    async def preview_cap(self, timed_cap: m.TimedCap | Fields) -> m.CapPreview:
        """How a timed cap would be met by what runs now. Nothing changes."""
        return await self._call(subjects.PREVIEW_CAP, as_message(timed_cap, m.TimedCap))

    async def capacity(self, query: m.CapacityQuery | Fields) -> m.CapacityReport:
        """How many more of a workload would fit, and which caps to raise. Nothing is booked."""
        return await self._call(subjects.CAPACITY, as_message(query, m.CapacityQuery))

    async def lift(
        self,
        domain: str,
        hold_id: str | None = None,
        *,
        active: bool = False,
        request_id: str | None = None,
    ) -> m.Receipt:
        """Lift a domain's holds and timed caps, or one. `active` spares those still to come."""
        ref = m.HoldRef(domain, hold_id, active, request_id or _new_id())
        return await self._call(subjects.LIFT, ref)

    async def label(self, nodes: Mapping[str, Mapping[str, str]]) -> m.Receipt:
        """Set operator labels by node. An empty value takes a label away."""
        rows = list(as_message({"nodes": nodes}, m.Labels).nodes.items())
        warnings: dict[str, None] = {}
        for start in range(0, len(rows) or 1, _LABELLED_AT_ONCE):
            some = m.Labels(dict(rows[start : start + _LABELLED_AT_ONCE]))
            receipt = await self._call(subjects.LABEL, some)
            # What else an earlier batch warned of, a later one may have mended.
            warnings.update(dict.fromkeys(receipt.caused))
        caused = tuple(warnings)
        return replace(
            receipt, caused=caused, warnings=(*(warnings | dict.fromkeys(receipt.warnings)),)
        )

    async def resume(self) -> m.Resumed:
        """End the pause that follows `restore --paused` or `recover`."""
        return await self._call(subjects.RESUME, m.Resume())

    def _watcher(self, owner: str | None) -> _watch.Watcher:
        return _watch.Watcher(
            self._listening, lambda paused: self.workloads(owner, while_paused=paused), owner
        )

    def _remember(self, decision: m.Decision) -> m.Decision:
        if decision.uid:
            self._uids[decision.workload] = decision.uid
            if len(self._uids) > _REMEMBERED_UIDS:
                self._uids.popitem(last=False)
        return decision

    async def _pin(self, workload: Placed) -> tuple[str, str]:
        """The name and uid that a call, and each retry of it, is about."""
        if isinstance(workload, str):
            if workload in self._uids:
                return workload, self._uids[workload]
            workload = await self.explain(workload)
        name, uid = name_and_uid(workload)
        if uid is None:
            raise InvalidRequest(f"{name!r} is not placed; place it first", "not_found")
        return name, uid

    async def _report(
        self, route: Route[Ref, m.Decision], request: Ref, state: str | None
    ) -> m.Decision:
        """A report on one replica, or on all that are now in `state`, or with None in any."""
        if request.replica is not None:
            return await self._call(route, request)
        decision = await self._call(subjects.EXPLAIN, m.ReplicaRef(request.name, request.uid))
        try:
            return await self._bus.request(route, request, "", min(ATTEMPT_SECONDS, self._timeout))
        except Unavailable:
            # Said again, "all" would take in replicas that the caller has yet to start or stop.
            for meant in [r.id for r in decision.replicas if state in (None, r.state)]:
                decision = await self._call(route, replace(request, replica=meant))
            return decision

    @contextlib.asynccontextmanager
    async def _listening(self) -> AsyncIterator[asyncio.Queue[m.Event]]:
        events: asyncio.Queue[m.Event] = asyncio.Queue(_UNREAD_EVENTS)

        async def enqueue(delivery: Delivery[m.Event]) -> None:
            with contextlib.suppress(asyncio.QueueFull):
                events.put_nowait(delivery.message)

        async with self._bus.listen(subjects.EVENT, enqueue):
            await self._bus.check_subscribed(subjects.EVENT)
            yield events


def _new_id() -> str:
    return uuid.uuid4().hex
