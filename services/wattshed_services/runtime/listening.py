"""A listening socket for an address as users write it."""

import os
import re
import socket

from wattshed.errors import InvalidRequest

LOOPBACK = "127.0.0.1"

_ADDRESS = re.compile(r"(?:(?P<host>\[[0-9A-Fa-f:.]+\]|[\w.-]*):)?(?P<port>[0-9]{1,5})", re.ASCII)


def listen_on(address: str) -> socket.socket:
    """A listening socket for `HOST:PORT`. With no host it is on loopback; port 0 is any."""
    parts = _ADDRESS.fullmatch(address.strip())
    if not parts or int(parts["port"]) > 65_535:
        raise InvalidRequest(
            f"{address[:80]!r} is no address; write HOST:PORT, as in {LOOPBACK}:8080"
        )
    host = (parts["host"] or LOOPBACK).strip("[]")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, int(parts["port"])), family=family)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such host"
        raise InvalidRequest(
            f"cannot listen on {address} ({cause.lower()}); give another address"
        ) from None
    # asyncio does not do this for a socket that it is given, and replies would lag by 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    return f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"
