"""Meters behind HTTP: verified TLS, basic authentication, one origin and a bounded reply."""

import contextlib
import ssl
import time
from dataclasses import dataclass, field
from email.utils import mktime_tz, parsedate_tz
from functools import cache
from pathlib import Path

import httpx2

from wattshed.errors import InvalidRequest
from wattshed_services.telemetry.meters.backoff import Backoff, Busy, LoginRefused
from wattshed_services.telemetry.meters.settings import MeterSettings, Shared, secret
from wattshed_services.telemetry.meters.values import NoReading, number

MOST_REPLY_BYTES = 8 << 20

_MOST_REDIRECTS = 3
_FIXES = {
    401: "; check user and its password",
    403: "; check that user may read it",
    404: "; check the path in address",
}
# Not DHE: old BMCs that offer it have keys too small for OpenSSL, and would choose it over RSA.
_LEGACY_CIPHERS = "ECDHE+AESGCM:ECDHE+CHACHA20:ECDHE+AES:kRSA+AESGCM:kRSA+AES"
_TRY_LEGACY = "if it offers only RSA key exchange or other old ciphers, set legacy_ciphers: true"


@dataclass(frozen=True)
class Site:
    """One meter's server. No error shows its URL, which may hold a token."""

    url: httpx2.URL = field(repr=False)
    tls: ssl.SSLContext
    login: tuple[str, str] | None = field(repr=False)

    async def get(self, shared: Shared, link: str = "") -> bytes:
        """The body at the meter's address, or at a link that its server gave."""
        async with Backoff.of(shared, (self.url.host, self.url.port, self.login)).attempt():
            return await self._get(link)

    async def _get(self, link: str) -> bytes:
        # A client for each request: a hall's worth of idle connections would use up descriptors.
        client = httpx2.AsyncClient(
            auth=self.login,
            verify=self.tls,
            timeout=None,  # the poll as a whole is timed
            trust_env=False,  # a proxy or .netrc meant for the internet is not meant for a BMC
            headers={"Accept-Encoding": "identity"},  # so that the bound on size is a true one
        )
        try:
            async with client:
                return await self._fetch(client, self._within(self.url, link))
        except (httpx2.HTTPError, httpx2.InvalidURL, OSError) as error:
            raise NoReading(_explain(error)) from None

    async def _fetch(self, client: httpx2.AsyncClient, url: httpx2.URL) -> bytes:
        for _ in range(_MOST_REDIRECTS + 1):
            async with client.stream("GET", url) as reply:
                if reply.status_code == httpx2.codes.OK:
                    return await _body(reply)
                if not reply.has_redirect_location:
                    raise self._failure(reply)
                url = self._within(url, reply.headers["Location"])
        raise NoReading("it redirects in a circle; check address")

    def _failure(self, reply: httpx2.Response) -> NoReading:
        status = reply.status_code
        message = f"HTTP {status} {httpx2.codes.get_reason_phrase(status)}".strip()
        message += _FIXES.get(status, "")
        if status == httpx2.codes.UNAUTHORIZED and self.login:
            return LoginRefused(message)
        seconds = _retry_seconds(reply.headers)
        return Busy(message, seconds) if seconds else NoReading(message)

    def _within(self, base: httpx2.URL, link: str) -> httpx2.URL:
        url = base.join(link)
        if (url.scheme, url.host, url.port) != (self.url.scheme, self.url.host, self.url.port):
            raise NoReading("it points to another scheme, host or port; put that in address")
        return url


class WebSettings(MeterSettings, kw_only=True):
    address: str
    user: str | None = None
    password_file: str | None = None
    password_env: str | None = None
    verify_tls: bool = True
    ca_file: str | None = None
    legacy_ciphers: bool = False

    def site(self, folder: Path, default_scheme: str, default_path: str = "") -> Site:
        password = secret(self, "password", folder)
        if bool(self.user) != bool(password):
            raise InvalidRequest("give user together with password_file or password_env")
        if self.ca_file and not self.verify_tls:
            raise InvalidRequest("ca_file has no effect with verify_tls: false; remove one")
        return Site(
            _url(self.address.strip(), default_scheme, default_path),
            _tls(
                self.verify_tls,
                folder / self.ca_file if self.ca_file else None,
                self.legacy_ciphers,
            ),
            (self.user, password) if self.user and password else None,
        )


def _url(address: str, default_scheme: str, default_path: str) -> httpx2.URL:
    unreadable = InvalidRequest(f"address: write a URL, as in {default_scheme}://host/path")
    try:
        url = httpx2.URL(address if "://" in address else f"{default_scheme}://{address}")
    except (httpx2.InvalidURL, UnicodeError):
        raise unreadable from None
    if url.userinfo:
        raise InvalidRequest("address: holds a login; use user, and password_file or password_env")
    if url.scheme not in ("http", "https") or not url.host or (url.port or 0) >> 16:
        raise unreadable
    if url.path != "/":
        return url
    if not default_path:
        raise InvalidRequest(
            "address: has no path; add the resource's, as in /redfish/v1/Chassis/1"
        )
    return url.copy_with(path=default_path)


@cache
def _tls(verify: bool, ca_file: Path | None, legacy_ciphers: bool) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise InvalidRequest(f"ca_file: cannot use {ca_file} ({error}); give a PEM file") from None
    if not verify:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    if legacy_ciphers:
        context.set_ciphers(_LEGACY_CIPHERS)
    return context


def _retry_seconds(headers: httpx2.Headers) -> float | None:
    """`Retry-After` is seconds or a date. A date goes by the server's clock, which may be wrong."""
    after = headers.get("Retry-After", "")
    if (then := _timestamp(after)) is None:
        return number(after)
    now = _timestamp(headers.get("Date", ""))
    return number(then - (time.time() if now is None else now))


def _timestamp(date: str) -> float | None:
    with contextlib.suppress(ValueError, OverflowError):
        if parts := parsedate_tz(date):
            return mktime_tz(parts)
    return None


async def _body(reply: httpx2.Response) -> bytes:
    body = bytearray()
    async for chunk in reply.aiter_raw():
        body += chunk
        if len(body) > MOST_REPLY_BYTES:
            raise NoReading(f"the reply is over {MOST_REPLY_BYTES >> 20} MiB; check address")
    return bytes(body)


def _explain(error: BaseException) -> str:
    connecting = isinstance(error, httpx2.ConnectError)
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, ssl.SSLCertVerificationError):
            return (
                f"its TLS certificate is not trusted ({cause.verify_message}); "
                "set ca_file, or verify_tls: false"
            )
        if isinstance(cause, ssl.SSLError | ConnectionResetError) and connecting:
            return _explain_handshake(getattr(cause, "reason", None))
        cause = cause.__cause__ or cause.__context__
    if connecting:
        return f"cannot connect ({error}); check address"
    # The text of other errors can quote what was sent or received.
    return f"the exchange broke off ({type(error).__name__})"


def _explain_handshake(reason: str | None) -> str:
    """A server that shares no cipher with us says so in an alert, or just hangs up."""
    if reason in ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE", "UNKNOWN_PROTOCOL"):
        return f"TLS failed ({reason}); check that address is served over https"
    if reason in ("UNSUPPORTED_PROTOCOL", "TLSV1_ALERT_PROTOCOL_VERSION"):
        return "it does not speak TLS 1.2 or newer; turn that on, or update its firmware"
    return f"the TLS handshake failed ({reason or 'it hung up'}); {_TRY_LEGACY}"
