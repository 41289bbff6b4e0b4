"""`wattshed history`, `wattshed usage` and `wattshed power history`."""

import contextlib
from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Literal, cast, get_args

from typer import Argument, Option

from wattshed import limits
from wattshed.errors import InvalidRequest
from wattshed.messages import (
    HistoryQuery,
    PastEvent,
    PowerHistory,
    PowerQuery,
    UsageQuery,
    UsageRow,
)
from wattshed.messages.history import Level, UsageKey
from wattshed.units import format_watts
from wattshed_services.cli.events import style_of
from wattshed_services.cli.output import (
    Cell,
    Output,
    Styled,
    note,
    print_bytes,
    print_table,
    say,
    show,
    warn,
)
from wattshed_services.cli.periods import OptionalSince, Since, Until, read_since, read_until
from wattshed_services.cli.remote import Remote, on_bus
from wattshed_services.files.usage_csv import names_of, usage_csv

if TYPE_CHECKING:
    from wattshed import Client

_LAST_WITH_NO_FILTER = 100

_By = Literal[UsageKey, Level]


@on_bus
def history(
    remote: Remote,
    since: OptionalSince = None,
    until: Until = None,
    workload: Annotated[str | None, Option(metavar="NAME", help="Only this one's.")] = None,
    team: Annotated[str | None, Option(metavar="NAME", help="Only its workloads'.")] = None,
    domain: Annotated[
        str | None, Option("--domain", metavar="DOMAIN", help="Only in or within it: rack:r1.")
    ] = None,
    kind: Annotated[
        list[str] | None,
        Option("--kind", metavar="KIND", help="Only these, as in facility or workload.refused."),
    ] = None,
    who: Annotated[str | None, Option(metavar="NAME", help="Only what they asked for.")] = None,
    search: Annotated[
        str | None, Option(metavar="TEXT", help="Only with this in its words or its trace id.")
    ] = None,
    last: Annotated[
        int | None, Option(metavar="N", min=1, help="Only the newest; with no filter, 100.")
    ] = None,
    output: Output = "table",
) -> None:
    """List past decisions and changes, oldest first, with who asked."""
    query = HistoryQuery(
        since=None if since is None else read_since(since),
        until=read_until(until),
        workload=workload,
        team=team,
        domain=domain,
        kinds=tuple(word for words in kind or () for word in words.split(",")),
        who=who,
        search=search,
    )
    most = last or (_LAST_WITH_NO_FILTER if query == HistoryQuery() else None)
    if most:
        query.newest_first, query.limit = True, min(most, limits.PAGE)

    async def fetch(client: "Client") -> list[PastEvent]:
        found: list[PastEvent] = []
        async with contextlib.aclosing(client.history(query)) as events:
            async for event in events:
                found.append(event)
                if len(found) == most:
                    break
        return found[::-1] if most else found

    events = remote.call(fetch)
    show(output, events, _print_events)
    if len(events) == most and not last:
        note(f"these are the last {most}; --since or --last shows more")


@on_bus
def usage(
    remote: Remote,
    since: Since,
    until: Until = None,
    by: Annotated[_By, Option(case_sensitive=False, help="What a row is of.")] = "team",
    level: Annotated[
        Level | None, Option(case_sensitive=False, help="Of the domains; by default rack.")
    ] = None,
    output: Annotated[
        Literal["table", "json", "csv"],
        Option(
            "--output", "-o", case_sensitive=False, help="For people, programs or spreadsheets."
        ),
    ] = "table",
) -> None:
    """Show GPU hours and energy over a period, measured where meters allow."""
    if level and by != "domain":
        raise InvalidRequest("--level: says which domains are rows; give --by domain as well")
    if by in get_args(Level):
        by, level = "domain", cast(Level, by)
    first, last = read_since(since), read_until(until)
    query = UsageQuery(since=first, until=last, by=cast(UsageKey, by), level=level or "rack")
    report = remote.call(lambda client: client.usage(query))
    if output == "csv":
        print_bytes(usage_csv(report.rows, by))
    else:
        show(output, report.rows, lambda rows: _print_usage(rows, by))
    warn(*report.warnings)


@on_bus
def power_history(
    remote: Remote,
    domain: Annotated[str, Argument(metavar="DOMAIN", help="level:name, as in rack:r1.")],
    since: Since = "24h",
    until: Until = None,
    points: Annotated[int, Option(metavar="N", help="At most so many rows.")] = 24,
    output: Output = "table",
) -> None:
    """Show a domain's watts over time, and how near they came to its limit."""
    query = PowerQuery(domain, read_since(since), read_until(until), points)
    show(output, remote.call(lambda client: client.power_history(query)), _print_power)


def _print_power(found: PowerHistory) -> None:
    if not found.points:
        say(
            f"nothing is recorded of {found.domain} in that period; `wattshed facility` lists the "
            "domains, and a node is recorded only while it has a cap"
        )
        return
    amounts = ("PLANNED", "MEASURED", "PEAK", "LIMIT", "LEAST HEADROOM")
    fields = ("planned", "measured", "peak_measured", "limit", "least_headroom")
    rows = (
        [_when(point.start), *(_watts(getattr(point, f"{field}_watts")) for field in fields)]
        for point in found.points
    )
    print_table(["FROM", *amounts], rows, right=amounts)
    near = [
        (p.least_headroom_watts, p.start)
        for p in found.points
        if p.least_headroom_watts is not None
    ]
    if near:
        watts, start = min(near)
        side = "over" if watts < 0 else "under"
        say(f"at its highest: {format_watts(abs(watts))} {side} the limit, from {_when(start)}")


def _watts(watts: float | None) -> Cell:
    if watts is not None and watts < 0:
        return Styled(f"{format_watts(-watts)} over", "bad")
    return None if watts is None else format_watts(watts)


def _when(time: datetime) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M:%S}"


def _print_events(events: Sequence[PastEvent]) -> None:
    if not events:
        say("no events match; a name must be exact, and --search finds part of one")
        return
    rows = (
        [
            _when(event.time),
            Styled(event.kind, style_of(event.kind)),
            event.who,
            event.message + (f": {event.rejections[0].message}" if event.rejections else ""),
        ]
        for event in events
    )
    print_table(["TIME", "KIND", "WHO", "WHAT"], rows)


def _print_usage(rows: Sequence[UsageRow], by: str) -> None:
    if not rows:
        say("nothing was used in that period")
        return
    names, amounts = names_of(by), ("GPU HOURS", "KWH", "MEASURED", "PLANNED")

    def figures(some: Sequence[UsageRow]) -> list[Cell]:
        fields = ("gpu_hours", "kwh", "measured_kwh", "planned_kwh")
        return [f"{sum(getattr(row, field) for row in some):,.{digits}f}" for field in fields]

    digits = 1 if max(row.kwh for row in rows) >= 100 else 3
    lines = [[*(getattr(row, name) for name in names), *figures([row])] for row in rows]
    total = [Styled("total", "strong"), *[" "] * (len(names) - 1), *figures(rows)]
    print_table([*map(str.upper, names), *amounts], [*lines, total], right=amounts)
