"""Who we are to the bus, and whom we trust: URLs, credentials files, nkeys and TLS.

nats-py can read these files itself, but it loops for ever on a credentials file with no JWT, and
misreads one with CRLF line ends.
"""

import base64
import contextlib
import os
import re
import ssl
from pathlib import Path
from typing import Any
from urllib.parse import SplitResult, unquote, urlsplit

import nkeys

from wattshed._input.text import read_text
from wattshed.errors import InvalidRequest
from wattshed.options import BusOptions
from wattshed.subjects import subject_token

_FILES = ("creds", "nkey", "tls_ca", "tls_cert", "tls_key")
_SEED = re.compile(r"^\s*(SU[A-D][A-Z2-7]{55})\s*$", re.MULTILINE)
_JWT = re.compile(r"^\s*(eyJ[\w-]+\.[\w-]+\.[\w-]+)\s*$", re.MULTILINE | re.ASCII)


def login(options: BusOptions) -> tuple[str, dict[str, Any]]:
    """The prefix of our inboxes, and the arguments that nats-py needs to log in."""
    urls = _urls(options)
    for name in _FILES:
        if (path := getattr(options, name)) and not os.access(path, os.R_OK):
            raise InvalidRequest(f"--{name.replace('_', '-')}: cannot read {path}; check the path")
    user, secrets = _secrets(options, urls)
    name = options.inbox or user
    return f"_INBOX.{subject_token(name)}" if name else "_INBOX", secrets | {
        "servers": [f"{url.scheme}://{url.netloc.rpartition('@')[2]}" for url in urls],
        "tls": _tls(options, required=any(url.scheme == "tls" for url in urls)),
    }


def _urls(options: BusOptions) -> list[SplitResult]:
    with contextlib.suppress(ValueError):
        urls = [urlsplit(url) for url in options.servers]
        if urls and all(map(_is_server, urls)):
            return urls
    if "@" in options.nats:  # it may hold a password, so it is not shown
        raise InvalidRequest(
            "--nats: cannot read the URL; write nats://user:password@host:4222, "
            "with any of / ? # , % in the password percent-encoded"
        )
    raise InvalidRequest(f"--nats: cannot read {options.nats[:200]!r}; write nats://host:4222")


def _is_server(url: SplitResult) -> bool:
    bare = url.path in ("", "/") and not (url.query or url.fragment)
    return bare and url.scheme in ("nats", "tls") and bool(url.hostname) and url.port != 0


def _secrets(options: BusOptions, urls: list[SplitResult]) -> tuple[str, dict[str, Any]]:
    """The user's name or public key, if we can know it, and the proof."""
    in_urls = {(url.username, url.password) for url in urls if url.username}
    if len(in_urls) + bool(options.creds) + bool(options.nkey) > 1:
        raise InvalidRequest("give only one of --creds, --nkey and a user in the --nats URL")
    if options.creds:
        creds = _CredentialsFile(options.creds)
        return _public_key(creds.seed), {"signature_cb": creds.sign, "user_jwt_cb": creds.jwt}
    if options.nkey:
        seed = _seed(read_text(options.nkey), f"--nkey: {options.nkey}")
        return _public_key(seed), {"nkeys_seed_str": seed}
    for user, password in in_urls:
        if password is None:
            return "", {"token": unquote(user)}
        return unquote(user), {"user": unquote(user), "password": unquote(password)}
    return "", {}


class _CredentialsFile:
    """Read again at each connection, since a JWT expires and its file is renewed."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._jwt, self.seed = self._read()

    def sign(self, nonce: str) -> bytes:
        with contextlib.suppress(InvalidRequest):
            self._jwt, self.seed = self._read()
        return base64.b64encode(nkeys.from_seed(self.seed.encode()).sign(nonce.encode()))

    def jwt(self) -> bytes:
        return self._jwt.encode()

    def _read(self) -> tuple[str, str]:
        text = read_text(self._path)
        if not (jwt := _JWT.search(text)):
            raise InvalidRequest(
                f"--creds: {self._path} holds no user JWT; "
                "give the file that `nsc generate creds` writes, or a bare seed with --nkey"
            )
        return jwt[1], _seed(text, f"--creds: {self._path}")


def _seed(text: str, source: str) -> str:
    if not (seed := _SEED.search(text)):
        raise InvalidRequest(
            f"{source} holds no user seed; it needs a line of 58 characters that starts with SU"
        )
    return seed[1]


def _public_key(seed: str) -> str:
    return str(nkeys.from_seed(seed.encode()).public_key.decode())


def _tls(options: BusOptions, *, required: bool) -> ssl.SSLContext | None:
    if options.tls_key and not options.tls_cert:
        raise InvalidRequest("--tls-key: needs its certificate; add --tls-cert")
    if not (required or options.tls_ca or options.tls_cert):
        return None
    try:
        context = ssl.create_default_context(cafile=options.tls_ca)
    except OSError:
        raise InvalidRequest(
            f"--tls-ca: {options.tls_ca} holds no certificate; give a PEM file"
        ) from None
    try:
        if options.tls_cert:
            # With no password given, OpenSSL would stop to ask the terminal for one.
            context.load_cert_chain(options.tls_cert, options.tls_key, password="")
    except OSError:
        raise InvalidRequest(
            f"--tls-cert: {options.tls_cert} cannot be used; give a PEM certificate, "
            "and with --tls-key its own key, unencrypted"
        ) from None
    return context
