"""Making a facility change, and saying whether it is in force."""

import contextlib
import time
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from msgspec.structs import replace

from wattshed.errors import Unavailable
from wattshed.messages import Receipt
from wattshed_services.cli.differences import print_changes
from wattshed_services.cli.output import Styled, say, show, warn
from wattshed_services.cli.remote import Remote

if TYPE_CHECKING:
    from wattshed import Client

Send = Callable[["Client"], Awaitable[Receipt]]

_STARTING_SECONDS = 4.0
_PAUSE_SECONDS = 0.25


def make_change(remote: Remote, send: Send, word: Callable[[Receipt], str], output: str) -> None:
    report(send_change(remote, send), word, output)


def send_change(remote: Remote, send: Send) -> Receipt:
    """`send` must be safe to repeat: it is, for a while, in case an allocator is starting."""
    patience_seconds = min(remote.timeout_seconds, _STARTING_SECONDS)
    return remote.call(lambda client: _until_confirmed(client, send, patience_seconds))


def report(receipt: Receipt, word: Callable[[Receipt], str], output: str) -> None:
    """Print what changed, and then the line that `word` gives."""

    def for_people(_: Receipt) -> None:
        print_changes(receipt)
        unconfirmed = "" if receipt.confirmed else "; stored, not yet confirmed"
        say(word(receipt), Styled(unconfirmed, "notable"))

    show(output, receipt, for_people)
    warn(*receipt.warnings)
    if not receipt.confirmed:
        raise Unavailable(
            "stored, not yet confirmed: no allocator has answered; "
            "the change takes effect once one reads it"
        )


async def _until_confirmed(client: "Client", send: Send, patience_seconds: float) -> Receipt:
    import asyncio

    deadline = time.monotonic() + patience_seconds
    first = last = await send(client)
    # Whatever becomes of a repeat, the change is stored.
    with contextlib.suppress(Unavailable):
        while not last.confirmed and time.monotonic() + _PAUSE_SECONDS < deadline:
            await asyncio.sleep(_PAUSE_SECONDS)
            last = await send(client)
    if not (first.holds or first.changes):
        return last
    # The service may have forgotten the details by the time of a repeat.
    return replace(first, revision=last.revision, confirmed=last.confirmed, warnings=last.warnings)
