"""nats-py's client, with faults of 2.16 and 2.17 mended, and a way to choose its server."""

import asyncio
import re
from types import FunctionType
from typing import Any

from nats.aio.client import Client
from nats.protocol import parser

from wattshed.errors import InvalidRequest


def _split_as_the_server_does(line: re.Pattern[bytes]) -> re.Pattern[bytes]:
    """To the server a form feed is part of a subject. nats-py would drop the connection over it."""
    return re.compile(line.pattern.replace(rb"[^\s]", rb"[^ \t\r\n]").replace(rb"\s+", rb"[ \t]+"))


class _Parser(parser.Parser):
    # nats-py's own method, run with other patterns. They are globals of its module, and changing
    # them there would change every other NATS client in the process.
    parse = FunctionType(
        parser.Parser.parse.__code__,
        vars(parser)
        | {name: _split_as_the_server_does(vars(parser)[name]) for name in ("MSG_RE", "HMSG_RE")},
        argdefs=parser.Parser.parse.__defaults__,
    )


class SturdyClient(Client):
    def __init__(self) -> None:
        super().__init__()
        self._ps = _Parser(self)

    @property
    def is_clustered(self) -> bool:
        return bool(self._server_info.get("cluster"))

    @property
    def checks_certificates(self) -> bool:
        return bool(self._server_info.get("tls_verify"))

    @property
    def other_servers(self) -> list[str]:
        """The `host:port` of each that was given or that the cluster told of, but the present."""
        return [s.uri.netloc for s in self._server_pool if s is not self._current_server]

    async def move_to(self, address: str) -> None:
        """Reconnect, to this server first. Subscriptions come along."""
        self._server_pool.sort(key=lambda server: server.uri.netloc != address)
        self.options["dont_randomize"] = True
        try:
            await self.force_reconnect()
            if self._reconnection_task:
                await asyncio.wait([self._reconnection_task])
        finally:
            self.options["dont_randomize"] = False

    async def close(self) -> None:
        # It would write its buffer to the lost socket, fail, and leave its tasks running.
        if not self.is_connected:
            self._pending_data_size = 0
        try:
            await super().close()
        finally:
            # It leaves the socket open if connecting was cancelled, or if closing is.
            if writer := getattr(self._transport, "_io_writer", None):
                writer.close()

    async def _connect_to_server(self, *server: Any) -> None:
        # Python 3.11's `wait_for` drops a cancellation that comes as a connection is refused, and
        # a closed client would then go on reconnecting for ever.
        try:
            await super()._connect_to_server(*server)
        finally:
            task = asyncio.current_task()
            if task and task is self._reconnection_task and task.cancelling():
                raise asyncio.CancelledError

    async def _process_msg(self, *message: Any, **named: Any) -> None:
        # It would stop reading its socket at a header or subject that it cannot decode.
        try:
            await super()._process_msg(*message, **named)
        except (UnicodeError, IndexError):
            await self._error_cb(InvalidRequest("a header or subject cannot be decoded"))
