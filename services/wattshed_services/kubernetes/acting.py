"""Carries out the planner's steps, on the bus and on the API server."""

from collections import Counter
from datetime import UTC, datetime

import msgspec
from msgspec.structs import asdict

from wattshed import Client, InvalidRequest, Update, Workload
from wattshed_services.kubernetes import steps
from wattshed_services.kubernetes.api import TOO_MANY, Api, ApiError
from wattshed_services.kubernetes.dra import Consumer
from wattshed_services.kubernetes.notices import CLEARED, Notices
from wattshed_services.kubernetes.objects import PREFIX, Json
from wattshed_services.kubernetes.pods import GRANT, REQUIRED, Grant, Pod
from wattshed_services.kubernetes.view import View
from wattshed_services.runtime.logs import get_logger

log = get_logger(__name__)

_PROTECTION = "resource.kubernetes.io/delete-protection"
"""Kubernetes frees a claim's devices when its last pod has gone, if it has this finalizer."""


class Actor:
    """Each write names the version or the uid that it was planned on, so a late one is void."""

    def __init__(self, client: Client, api: Api, view: View, notices: Notices) -> None:
        self.counts: Counter[str] = Counter()
        self._client, self._api, self._view, self._notices = client, api, view, notices
        self._refused: dict[str, tuple[Workload, str]] = {}
        self._refused_at = 0.0

    async def take(self, step: steps.Step) -> None:
        view = self._view
        match step:
            case steps.Place():
                await self._place(step)
            case steps.Release(decision, cause):
                await self._client.release(decision)
                view.bookings.released(decision)
                if cause:
                    self.counts["given_back"] += 1
                    log.info("grant given back", workload=decision.workload, cause=cause)
            case steps.ReportReady(decision, replica):
                await self._client.ready(decision, replica, brief=True)
            case steps.Pin():
                await self._pin(step)
            case steps.Allocate():
                await self._allocate(step)
            case steps.Evict(pod, cause):
                await self._evict(pod, cause)
            case steps.Explain():
                await self._notices.explain(step)
            case steps.ClearExplanation(pod):
                await view.cluster.pods.patch(pod, CLEARED, "/status")
            case steps.Recheck():
                view.hall.is_stale = True

    async def _place(self, step: steps.Place) -> None:
        """What was refused is asked again only once it, or the facility, may have changed."""
        if self._refused_at != self._view.hall.asked_at:
            self._refused_at, self._refused = self._view.hall.asked_at, {}
        spec, fault = self._refused.get(step.spec.name, (None, None))
        if spec != step.spec and (fault := await self._ask(step)):
            self._refused[step.spec.name] = step.spec, fault
        for pod in step.pods:
            if fault:
                await self._notices.explain(steps.Explain(pod, fault, fault[:40], is_mistake=True))

    async def _ask(self, step: steps.Place) -> str | None:
        """Gives what is wrong with it, if anything is."""
        spec, bookings = step.spec, self._view.bookings
        try:
            if step.uid:
                decision = await self._client.update(Update(**asdict(spec), uid=step.uid))
            else:
                decision = await self._client.place(spec)
        except InvalidRequest as error:
            if step.uid:  # placing it anew will show what is wrong
                booking = bookings.by_name.get(spec.name)
                if booking and booking.decision.uid == step.uid:
                    await self.take(steps.Release(booking.decision))
                return None
            if error.code == "conflict":
                is_ours = (await self._client.explain(spec.name)).owner == spec.owner
                return None if is_ours else error.message  # the stream of changes is behind
            hint = f". A pod's team is its namespace, or its annotation {PREFIX}team"
            is_of_team = error.message.startswith("team: there is no")
            return (error.message + hint * is_of_team).replace("?. ", "? ")
        if not decision.uid:
            return "; ".join(why.message for why in decision.rejections)
        bookings.answered(decision, spec)
        return None

    async def _pin(self, step: steps.Pin) -> None:
        pod, now = step.pod, datetime.now(UTC)
        grant = Grant(pod=pod.uid, workload=step.workload, node=step.node, time=now)
        affinity = {"nodeAffinity": {REQUIRED: pod.pinned_to(step.node)}}
        changes = {
            "metadata": {"annotations": {GRANT: msgspec.json.encode(grant).decode()}},
            "spec": {"schedulingGates": None, "affinity": affinity},
        }
        try:
            await self._view.cluster.pods.patch(pod, changes)
        except ApiError as error:
            if error.is_refusal:
                message = f"Wattshed may not pin it to its node: {error.message}"
                await self._notices.warn(pod, "WattshedPinRefused", message)
            raise
        self.counts["pinned"] += 1

    async def _allocate(self, step: steps.Allocate) -> None:
        claims, claim, pod = self._view.cluster.claims, step.claim, step.pod
        finalizers = claim.metadata.finalizers
        status: Json = {"allocation": None, "reservedFor": None}
        if step.allocation:
            if _PROTECTION not in finalizers:
                protected = {"metadata": {"finalizers": [*finalizers, _PROTECTION]}}
                claim = await claims.patch(claim, protected)
            consumer = Consumer(resource="pods", name=pod.metadata.name, uid=pod.uid)
            status = {"allocation": step.allocation, "reservedFor": [consumer]}
        # Not written through: once the watch shows it, it has shown any earlier rival too.
        await self._api.patch(claim, {"status": status}, "/status")
        self.counts["allocated"] += bool(step.allocation)

    async def _evict(self, pod: Pod, cause: str) -> None:
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.metadata.name},
            "deleteOptions": {"preconditions": {"uid": pod.uid}},
        }
        try:
            await self._api.create(f"{pod.path}/eviction", eviction)
        except ApiError as error:
            if error.status == TOO_MANY or error.is_refusal:
                message = f"it is to be evicted, as {cause}, but: {error.message}"
                await self._notices.warn(pod, "WattshedEvictionBlocked", message)
                return
            raise
        self.counts["evicted"] += 1
        await self._notices.warn(pod, "WattshedEvicted", f"it is evicted, as {cause}")
