"""Moves a connection off a NATS server that is cut off from the rest of its cluster.

Such a server still answers pings, so nats-py stays with it. A connection that fails its test
therefore opens scouts to the other servers, and moves only to one where the test passes. While
the whole cell is down, or holds an election, nobody moves.
"""

import asyncio
import contextlib
import dataclasses
from collections.abc import Awaitable, Callable
from urllib.parse import urlsplit

import nats.errors
from nats.aio.msg import Msg

from wattshed import subjects
from wattshed._transport.connection import Connection
from wattshed._transport.jitter import jittered
from wattshed._transport.logs import guest_logger
from wattshed.errors import WattshedError

Test = Callable[[Connection], Awaitable[bool]]
"""Whether a connection's server is with the majority. It answers within a few seconds."""

_BEAT_PATIENCE_SECONDS = 2.0
_PAUSE_SECONDS = 0.5
_LONGEST_PAUSE_SECONDS = 5.0
_SEARCH_SECONDS = 30.0


async def hears_the_leader(bus: Connection) -> bool:
    """The leader's beat is sent only after an append, so it shows a quorum behind this server."""
    subject, heard = subjects.EVENT.subject(bus.options.prefix, "beat"), asyncio.Event()
    if bus.denial(subject):
        return True  # it cannot tell, and stays where it is

    async def hear(_: Msg) -> None:
        heard.set()

    bus.expect_denial(subject)
    with contextlib.suppress(OSError, nats.errors.Error):  # a timeout is an OSError
        subscription = await bus.nats.subscribe(subject, cb=hear)
        try:
            async with asyncio.timeout(_BEAT_PATIENCE_SECONDS):
                await heard.wait()
        finally:
            await subscription.unsubscribe()
    return heard.is_set() or bus.denial(subject) is not None


async def stay_with_quorum(bus: Connection, test: Callable[[], Test]) -> None:
    """Until cancelled. With one server it does nothing."""
    pause = _PAUSE_SECONDS
    while True:
        if not (bus.nats.is_connected and bus.nats.other_servers) or await _passes(test(), bus):
            pause = _PAUSE_SECONDS
        elif (address := await _search(bus, test())) is None:
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
        elif address:
            guest_logger("wattshed").warning("moving to a NATS server with a quorum", to=address)
            bus.faults["no_quorum"] += 1
            await bus.nats.move_to(address)
        await asyncio.sleep(jittered(pause))


async def _search(bus: Connection, test: Test) -> str | None:
    """The address to move to, "" if the present server is well again, or None if none is."""
    searches = [asyncio.create_task(_scout(bus, a, test)) for a in bus.nats.other_servers]
    searches.append(home := asyncio.create_task(_until_it_passes(test, bus)))
    try:
        done, _ = await asyncio.wait(
            searches, timeout=_SEARCH_SECONDS, return_when=asyncio.FIRST_COMPLETED
        )
        # When an outage ends, every server passes at about the same time.
        if done and (await asyncio.wait([home], timeout=_PAUSE_SECONDS))[0]:
            return ""
        return done.pop().result() if done else None
    finally:
        for search in searches:
            search.cancel()
        await asyncio.wait(searches)


async def _scout(bus: Connection, address: str, test: Test) -> str:
    """Returns the address once that server passes."""
    given = [urlsplit(url) for url in bus.options.servers]
    user = next((url.netloc.rpartition("@")[0] + "@" for url in given if url.username), "")
    scheme = "tls" if any(url.scheme == "tls" for url in given) else "nats"
    options = dataclasses.replace(bus.options, nats=f"{scheme}://{user}{address}")
    while True:
        scout = Connection(options, f"{bus.name}-scout")
        try:
            with contextlib.suppress(WattshedError):
                await scout.open(wait=False)
                scout.nats.options["allow_reconnect"] = False  # it might land on another server
                while scout.nats.is_connected:
                    if await _passes(test, scout):
                        return address
                    await asyncio.sleep(_PAUSE_SECONDS / 2)
        finally:
            await scout.close()
        await asyncio.sleep(_LONGEST_PAUSE_SECONDS / 2)


async def _until_it_passes(test: Test, bus: Connection) -> str:
    while not await _passes(test, bus):  # noqa: ASYNC110 - no event tells of a quorum
        await asyncio.sleep(_PAUSE_SECONDS / 2)
    return ""


async def _passes(test: Test, bus: Connection) -> bool:
    try:
        return await test(bus)
    except WattshedError:
        return False
