"""What people are told: Events, and the status of a pod that waits."""

import time
from collections.abc import Container
from datetime import UTC, datetime

from wattshed_services.kubernetes.api import Api, ApiError
from wattshed_services.kubernetes.informer import Informer
from wattshed_services.kubernetes.objects import Json, Object
from wattshed_services.kubernetes.pods import Pod
from wattshed_services.kubernetes.steps import Explain
from wattshed_services.runtime.logs import get_logger

log = get_logger(__name__)

WAITING, REFUSED = REASONS = "WattshedWaiting", "WattshedRefused"
CLEARED: Json = {"status": {"reason": None, "message": None}}

_MESSAGE_CHARACTERS = 1_000
_REFRESH_SECONDS = 30
_REWRITES_A_SECOND = 10
_REWRITES_AT_ONCE = 100


class Notices:
    """One start moves a whole line, so only a pod's first notice is not rationed."""

    def __init__(self, api: Api, pods: Informer[Pod], *, is_silent: bool) -> None:
        self._api, self._pods, self._is_silent = api, pods, is_silent
        self._explained: dict[str, tuple[str, float]] = {}
        self._warned: dict[str, set[str]] = {}
        self._spent_until = 0.0

    async def explain(self, step: Explain) -> None:
        pod, now = step.pod, time.monotonic()
        message, reason = step.message[:_MESSAGE_CHARACTERS], (WAITING, REFUSED)[step.is_mistake]
        if pod.status.message == message:
            return
        topic, told_at = self._explained.get(pod.uid, (None, 0))
        if step.drifts and topic == step.topic and now - told_at < _REFRESH_SECONDS:
            return
        if pod.status.reason == reason and not self._may_rewrite(now):
            return
        await self._pods.patch(pod, {"status": {"reason": reason, "message": message}}, "/status")
        self._explained[pod.uid] = step.topic, now
        if topic != step.topic:
            await self.event(pod, reason, message, is_warning=step.is_mistake)

    async def warn(self, about: Object, reason: str, message: str) -> None:
        """Once for each object and message, in the log too."""
        told = self._warned.setdefault(about.metadata.uid, set())
        if message not in told:
            told.add(message)
            log.warning(message, reason=reason, **{type(about).__name__.lower(): about.key})
            await self.event(about, reason, message, is_warning=True)

    async def event(self, about: Object, reason: str, message: str, *, is_warning: bool) -> None:
        """An Event that cannot be written holds nothing up."""
        if self._is_silent:
            return
        meta, stamp = about.metadata, datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        subject = {"apiVersion": "v1", "kind": type(about).__name__, "name": meta.name}
        body = {
            "metadata": {"name": f"{meta.name[:200].rstrip('.-')}.{time.time_ns():x}"},
            "involvedObject": subject | {"namespace": meta.namespace, "uid": meta.uid},
            "type": "Warning" if is_warning else "Normal",
            "reason": reason,
            "message": message[:_MESSAGE_CHARACTERS],
            "source": {"component": "wattshed"},
            "count": 1,
            "firstTimestamp": stamp,
            "lastTimestamp": stamp,
        }
        try:
            await self._api.create(f"/api/v1/namespaces/{meta.namespace or 'default'}/events", body)
        except ApiError as error:
            log.warning("cannot write an Event", about=about.key, cause=error.message)

    def keep_only(self, uids: Container[str]) -> None:
        self._explained = {uid: one for uid, one in self._explained.items() if uid in uids}
        self._warned = {uid: one for uid, one in self._warned.items() if uid in uids}

    def _may_rewrite(self, now: float) -> bool:
        spent_until = max(self._spent_until, now) + 1 / _REWRITES_A_SECOND
        if spent_until - now > _REWRITES_AT_ONCE / _REWRITES_A_SECOND:
            return False
        self._spent_until = spent_until
        return True
