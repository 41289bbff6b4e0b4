"""Who may look and who may change, and the headers that keep other sites out.

The token travels only in a header that the page's script sets. A cookie would also go to every
other port of the same host, and along with requests that other sites make.
"""

import hmac
import ipaddress
import re
from dataclasses import dataclass, field

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from wattshed.errors import InvalidRequest
from wattshed_services.console.settings import TOKEN_VARIABLE

_PROBES = ("/healthz", "/readyz", "/metrics")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


@dataclass(frozen=True)
class Access:
    """With no `token` nothing can be changed. `hosts` are the DNS names that it answers to."""

    token: str = field(default="", repr=False)
    hosts: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[!-~]*", self.token):
            raise InvalidRequest(
                f"{TOKEN_VARIABLE}: has a space, or a character outside ASCII; "
                "make one with `openssl rand -hex 16`"
            )

    def allows_changes(self, headers: Headers) -> bool:
        given, wanted = headers.get("authorization", ""), f"Bearer {self.token}"
        return bool(self.token) and hmac.compare_digest(given.encode(), wanted.encode())

    def answers_to(self, host: str) -> bool:
        """Whoever owns a DNS name can point it at us, and their pages could then read ours."""
        name = _name_in(host)
        try:
            ipaddress.ip_address(name)
        except ValueError:
            return name == "localhost" or name in map(_name_in, self.hosts)
        return True


class Guard:
    """Turns away other hosts' names and other sites' posts, and adds the headers to every reply."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app = app
        self._access = access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                # A stored page would come back with the Back button, and claim to be new.
                keeping = "no-cache" if scope["path"].startswith("/static/") else "no-store"
                MutableHeaders(scope=message).update(_HEADERS | {"Cache-Control": keeping})
            await send(message)

        refusal = self._refusal(scope) if scope["type"] == "http" else None
        await (refusal or self._app)(scope, receive, send_with_headers)

    def _refusal(self, scope: Scope) -> PlainTextResponse | None:
        headers = Headers(scope=scope)
        if scope["path"] not in _PROBES and not self._access.answers_to(headers.get("host", "")):
            return PlainTextResponse(
                "The console does not answer to this host name. "
                "If the name is yours, start it with --allow-host NAME.\n",
                421,
            )
        if scope["method"] not in ("GET", "HEAD") and _is_cross_site(headers):
            return PlainTextResponse("Only the console's own pages may send this.\n", 403)
        return None


def _name_in(host: str) -> str:
    return re.sub(r":\d*$", "", host.strip().lower()).strip("[]").removesuffix(".")


def _is_cross_site(headers: Headers) -> bool:
    """Browsers send Sec-Fetch-Site only to HTTPS and loopback. Other programs send neither."""
    if site := headers.get("sec-fetch-site"):
        return site != "same-origin"
    origin = headers.get("origin")
    return origin is not None and origin.partition("://")[2] != headers.get("host")
