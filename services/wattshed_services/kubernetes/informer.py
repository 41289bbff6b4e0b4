"""A copy of all the objects of one kind, kept true by a list and a watch."""

import asyncio
from collections.abc import Callable, Iterable
from typing import Generic

from wattshed._transport.jitter import jittered
from wattshed_services.kubernetes.api import GONE, NOT_FOUND, Api, ApiError, Kind
from wattshed_services.kubernetes.objects import Json
from wattshed_services.runtime.logs import get_logger

log = get_logger(__name__)

_LONGEST_PAUSE_SECONDS = 4
_ABSENT_SECONDS = 300


class Informer(Generic[Kind]):
    """`on_change` is given the old and the new object, of which one may be None.

    After any failure it lists again, and until then it is not `synced`.
    """

    def __init__(
        self, api: Api, kind: type[Kind], on_change: Callable[[Kind | None, Kind | None], None]
    ) -> None:
        self.items: dict[str, Kind] = {}
        self.synced = False
        self._api, self._kind, self._on_change = api, kind, on_change
        self._written: dict[str, str] = {}
        """The versions of our own writes that the watch has yet to show."""

    async def run(self) -> None:
        pause = 0.1
        while True:
            try:
                version = await self._list()
                while True:
                    version = await self._follow(version)
                    pause = 0.1
            except ApiError as error:
                # DRA's kinds are not served before Kubernetes 1.34.
                is_absent = error.status == NOT_FOUND and self._kind.api != "/api/v1"
                self.synced = is_absent and not self.items
                if self.synced:
                    await asyncio.sleep(_ABSENT_SECONDS)
                    continue
                tell = log.info if error.status == GONE else log.warning
                tell("listing again", kind=self._kind.plural, cause=error.message)
            await asyncio.sleep(jittered(pause))
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)

    async def patch(self, seen: Kind, changes: Json, subresource: str = "") -> Kind:
        """The copy has the change at once, so nothing is decided on what it was before."""
        patched = await self._api.patch(seen, changes, subresource)
        known, version = self.items.get(seen.key), patched.metadata.resource_version
        if known and known.metadata.resource_version == seen.metadata.resource_version != version:
            self._written[seen.key] = version
            self._put(seen.key, patched)
        return patched

    async def _list(self) -> str:
        items, version = await self._api.list(self._kind)
        self._written.clear()
        self._replace(items)
        self.synced = True
        return version

    def _replace(self, items: Iterable[Kind]) -> None:
        listed = {item.key: item for item in items}
        for key in self.items.keys() - listed.keys():
            self._put(key, None)
        for key, item in listed.items():
            self._put(key, item)

    async def _follow(self, version: str) -> str:
        async for change, item in self._api.watch(self._kind, version):
            version = item.metadata.resource_version
            if change == "BOOKMARK":
                continue
            # A patch names the version before it, so until it shows, only our older ones can.
            if self._written.get(item.key, version) != version and change != "DELETED":
                continue
            self._written.pop(item.key, None)
            self._put(item.key, None if change == "DELETED" else item)
        return version

    def _put(self, key: str, item: Kind | None) -> None:
        old = self.items.get(key)
        if item == old:
            return
        if item is None:
            del self.items[key]
        else:
            self.items[key] = item
        self._on_change(old, item)
