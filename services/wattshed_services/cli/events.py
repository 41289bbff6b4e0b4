"""`wattshed events`."""

import contextlib
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from wattshed.messages import Event
from wattshed_services.cli.output import Output, Styled, print_json, say
from wattshed_services.cli.remote import Remote, on_bus

if TYPE_CHECKING:
    from wattshed import Client

_TROUBLE = ("refused", "lost", "conflict", "stale", "held", "preempted", "timed_out", "gap")


@on_bus
def events(
    remote: Remote,
    kind: Annotated[
        list[str] | None,
        Option("--kind", metavar="KIND", help="Only these, as in node or workload.refused."),
    ] = None,
    count: Annotated[int | None, Option(metavar="N", min=1, help="Exit after so many.")] = None,
    output: Output = "table",
) -> None:
    """Follow decisions and changes as they happen, one a line."""
    wanted = tuple(f"{word.lower().rstrip('.')}." for word in kind or ()) or ("",)

    async def follow(client: "Client") -> None:
        shown = 0
        async with contextlib.aclosing(client.events()) as stream:
            async for event in stream:
                if f"{event.kind}.".startswith(wanted):
                    _print(event, output)
                    shown += 1
                if shown == count:
                    return

    remote.call(follow)


def style_of(kind: str) -> Literal["notable"] | None:
    return "notable" if kind.endswith(_TROUBLE) else None


def _print(event: Event, output: str) -> None:
    if output == "json":
        print_json(event, one_line=True)
        return
    say(
        Styled(f"{event.time.astimezone():%H:%M:%S}  ", "faint"),
        Styled(f"{event.kind:19}", style_of(event.kind)),
        f" {event.message}",
    )
