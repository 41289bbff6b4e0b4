"""The socket and the token of a local cell's console."""

import contextlib
import os
import secrets
import socket
from urllib.parse import quote

from wattshed.errors import InvalidRequest
from wattshed_services.console.settings import DEFAULT_PORT, TOKEN_VARIABLE
from wattshed_services.runtime.listening import listen_on, url_of


class ConsoleSocket:
    """Held by `up` and lent to the console: no other cell can take it, even across a restart."""

    def __init__(self, port: int | None, bus_port: int) -> None:
        if port == bus_port:
            raise InvalidRequest(f"--console-port: {port} is the bus's port; give another")
        self.listener = _any_but(bus_port) if port is None else listen_on(str(port))
        token = os.environ.get(TOKEN_VARIABLE, "").strip() or secrets.token_hex(16)
        self.environment = {TOKEN_VARIABLE: token}
        self.url = f"{url_of(self.listener)}#token={quote(token, safe='')}"


def _any_but(bus_port: int) -> socket.socket:
    """The default port, or else a free one."""
    with listen_on(str(bus_port)):  # kept out of reach, as the bus has yet to start
        with contextlib.suppress(InvalidRequest):
            return listen_on(str(DEFAULT_PORT))
        return listen_on("0")
