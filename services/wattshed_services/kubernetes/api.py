"""Calls to the API server.

lightkube reads the configuration and signs in. Its own lists and watches keep whole objects, and
wait for ever on a dead connection, so the requests are made here.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator
from functools import cache
from pathlib import Path
from typing import Any, Generic, Self, TypeVar
from urllib.parse import urlsplit

import httpx2
import msgspec
import yaml
from lightkube import ConfigError, KubeConfig
from lightkube.config.client_adapter import AsyncClient, ConnectionParams
from lightkube.config.kubeconfig import SingleConfig

from wattshed.errors import InvalidRequest
from wattshed_services.kubernetes.objects import Json, Object, Part

Kind = TypeVar("Kind", bound=Object)

NOT_FOUND, CONFLICT, GONE, TOO_MANY = 404, 409, 410, 429

_CALLS_AT_ONCE = 16
_CALL_SECONDS = 10
_LIST_SECONDS = 70
_WATCH_SECONDS = 60
_PAGE = 500


class ApiError(Exception):
    """`status` is HTTP's, or 0 where no answer came, and the outcome is unknown."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status, self.message = status, message

    @property
    def is_outdated(self) -> bool:
        """The object has changed or gone since it was read."""
        return self.status in (CONFLICT, NOT_FOUND)

    @property
    def is_refusal(self) -> bool:
        """By RBAC, validation or an admission policy, which will say the same again."""
        return self.status in (400, 403, 422)


class _Status(Part):
    code: int = 0
    message: str = ""


class _ListMetadata(Part):
    resource_version: str = ""
    next: str = msgspec.field(default="", name="continue")


class _List(Part, Generic[Kind]):
    metadata: _ListMetadata
    items: list[Kind] | None = None


class _Change(Part):
    type: str
    object: msgspec.Raw


@cache
def _decoder(kind: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(kind)


def load_config(path: Path | None) -> SingleConfig:
    """That file's, or else the pod's service account's, `KUBECONFIG`'s or the user's own."""
    try:
        config = (KubeConfig.from_file(path) if path else KubeConfig.from_env()).get()
        if config is None or config.user is None:
            raise ConfigError("its context has no user")
        ConnectionParams().httpx_params(config)  # which reads the certificates
    except (ConfigError, OSError, ValueError, yaml.YAMLError) as error:
        cause = str(error)
    except (KeyError, TypeError, AttributeError):
        cause = "it lacks the cluster, the user or the context that it needs"
    else:
        return config
    raise InvalidRequest(
        f"cannot use {path or 'the default kubeconfig'}: {cause}; "
        "give --kubeconfig a file that kubectl can use"
    )


class Api:
    """Use as `async with Api(config) as api`. Every failure is an `ApiError`."""

    def __init__(self, config: SingleConfig) -> None:
        self.namespace, self.server = config.namespace, config.cluster.server
        is_local = urlsplit(self.server).hostname in ("127.0.0.1", "localhost", "::1")
        # Like kubectl, it sends nothing for this machine through a proxy.
        self._http = AsyncClient(config, ConnectionParams(trust_env=not is_local))
        self._http.headers["User-Agent"] = "wattshed"
        self._slots = asyncio.Semaphore(_CALLS_AT_ONCE)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        # A cancellation in the middle of closing would leave the other connections open.
        await asyncio.shield(self._http.aclose())

    async def call(
        self, method: str, path: str, body: object = None, seconds: float = _CALL_SECONDS
    ) -> bytes:
        """At once, however many writes are waiting their turn."""
        media = "application/merge-patch+json" if method == "PATCH" else "application/json"
        content = None if body is None else msgspec.json.encode(body)
        with self._errors():
            response = await self._http.request(
                method, path, content=content, headers={"Content-Type": media}, timeout=seconds
            )
        _check(response)
        return response.content

    async def create(self, path: str, body: Json) -> None:
        async with self._slots:
            await self.call("POST", path, body)

    async def patch(self, seen: Kind, changes: Json, subresource: str = "") -> Kind:
        """A merge patch, which is a `CONFLICT` if the object has changed since it was `seen`."""
        unchanged = {"resourceVersion": seen.metadata.resource_version}
        body = changes | {"metadata": changes.get("metadata", {}) | unchanged}
        async with self._slots:
            answer = await self.call("PATCH", seen.path + subresource, body)
        patched: Kind = _decoder(type(seen)).decode(answer)
        return patched

    async def list(self, kind: type[Kind]) -> tuple[list[Kind], str]:
        """All of them, and the version to watch from."""
        items: list[Kind] = []
        query: Json = {"limit": _PAGE}
        while True:
            path = f"{kind.api}/{kind.plural}?{httpx2.QueryParams(query)}"
            answer = await self.call("GET", path, seconds=_LIST_SECONDS)
            with self._errors():
                page: _List[Kind] = _decoder(_List[kind]).decode(answer)  # type: ignore[valid-type]
            items += page.items or ()
            if not page.metadata.next:
                return items, page.metadata.resource_version
            query["continue"] = page.metadata.next

    async def watch(self, kind: type[Kind], version: str) -> AsyncIterator[tuple[str, Any]]:
        """Each change's type and object, until the server ends it. A bookmark is an `Object`."""
        query: Json = {
            "watch": True,
            "resourceVersion": version,
            "allowWatchBookmarks": True,
            "timeoutSeconds": _WATCH_SECONDS,
        }
        timeout = httpx2.Timeout(_CALL_SECONDS, read=_WATCH_SECONDS + _CALL_SECONDS)
        path, rest = f"{kind.api}/{kind.plural}", b""
        with self._errors():
            async with self._http.stream("GET", path, params=query, timeout=timeout) as response:
                if not response.is_success:
                    await response.aread()
                    _check(response)
                # `aiter_lines` would also split at characters that JSON leaves unescaped.
                async for chunk in response.aiter_bytes():
                    *lines, rest = (rest + chunk).split(b"\n")
                    for change in map(_decoder(_Change).decode, lines):
                        if change.type == "ERROR":
                            status = _decoder(_Status).decode(change.object)
                            raise ApiError(status.code, status.message)
                        shape = Object if change.type == "BOOKMARK" else kind
                        yield change.type, _decoder(shape).decode(change.object)

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (httpx2.HTTPError, OSError, ConfigError, msgspec.DecodeError) as error:
            cause = str(error) or type(error).__name__
            raise ApiError(0, f"no answer from the API server at {self.server}: {cause}") from None


def _check(response: httpx2.Response) -> None:
    if not response.is_success:
        try:
            message = _decoder(_Status).decode(response.content).message
        except msgspec.DecodeError:
            message = response.text[:200]
        raise ApiError(response.status_code, message or response.reason_phrase)
