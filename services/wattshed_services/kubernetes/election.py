"""Which copy of the front end acts: the one that holds a Lease."""

import asyncio
import contextlib
import math
import secrets
import socket
import time
from datetime import UTC, datetime

import msgspec

from wattshed_services.kubernetes.api import CONFLICT, NOT_FOUND, Api, ApiError
from wattshed_services.kubernetes.objects import Json
from wattshed_services.runtime.logs import get_logger

log = get_logger(__name__)

_TRIES_IN_A_LEASE = 5
_TRUSTED_PART = 0.8
"""A holder stops acting this far through its lease, before another may begin."""


class Election:
    """No clocks are compared: a lease has run out once it was seen unchanged for its duration."""

    def __init__(self, api: Api, name: str, seconds: int) -> None:
        self._api, self._name, self._seconds = api, name, seconds
        self._leases = f"/apis/coordination.k8s.io/v1/namespaces/{api.namespace}/leases"
        self._identity = f"{socket.gethostname()}_{secrets.token_hex(4)}"
        self._held_until = -math.inf
        self._seen = ("", -math.inf)

    @property
    def is_leader(self) -> bool:
        return time.monotonic() < self._held_until

    async def run(self) -> None:
        was_leader = None
        try:
            while True:
                try:
                    await self._try()
                except ApiError as error:
                    if error.status != CONFLICT:
                        log.warning("cannot hold the lease", lease=self._name, cause=error.message)
                if self.is_leader != was_leader:
                    was_leader = self.is_leader
                    log.info("leading" if was_leader else "standing by", identity=self._identity)
                await asyncio.sleep(self._seconds / _TRIES_IN_A_LEASE)
        finally:
            await self._resign()

    async def _try(self) -> None:
        began = time.monotonic()
        stamp = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        ours = {
            "holderIdentity": self._identity,
            "leaseDurationSeconds": self._seconds,
            "renewTime": stamp,
        }
        try:
            lease = await self._call("GET")
        except ApiError as error:
            if error.status != NOT_FOUND:
                raise
            made = {"metadata": {"name": self._name}, "spec": ours}
            await self._api.call("POST", self._leases, made)
        else:
            if self._is_anothers(lease):
                self._held_until = -math.inf
                return
            await self._call("PUT", lease | {"spec": ours})
        self._held_until = began + self._seconds * _TRUSTED_PART

    def _is_anothers(self, lease: Json) -> bool:
        version, spec = lease["metadata"]["resourceVersion"], lease.get("spec", {})
        if version != self._seen[0]:
            self._seen = version, time.monotonic()
        has_run_out = time.monotonic() - self._seen[1] > spec.get("leaseDurationSeconds", 0)
        return (spec.get("holderIdentity") or self._identity) != self._identity and not has_run_out

    async def _resign(self) -> None:
        was_leader, self._held_until = self.is_leader, -math.inf
        with contextlib.suppress(ApiError):
            if was_leader and not self._is_anothers(lease := await self._call("GET")):
                await self._call("PUT", lease | {"spec": {}})

    async def _call(self, method: str, body: Json | None = None) -> Json:
        answer = await self._api.call(method, f"{self._leases}/{self._name}", body, self._seconds)
        return msgspec.json.decode(answer, type=Json)
