"""`wattshed facility`: domains, budgets, holds and timed caps."""

import sys
import uuid
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from wattshed.errors import InvalidRequest
from wattshed.messages import Hold, HoldRef, HoldStatus, Receipt, TimedCap
from wattshed.messages._base import checked
from wattshed.units import check_decimal_point, counted
from wattshed_services.cli.arguments import read_time
from wattshed_services.cli.differences import count_changes, print_changes
from wattshed_services.cli.domains import print_domains, word_level, word_period
from wattshed_services.cli.facility_file import as_document, as_yaml
from wattshed_services.cli.groups import listing_group
from wattshed_services.cli.output import Output, print_document, print_json, say, show, warn
from wattshed_services.cli.previews import print_cap_preview, print_preview
from wattshed_services.cli.receipts import make_change
from wattshed_services.cli.remote import Remote, Who, changes_on_bus, on_bus, who_or_user
from wattshed_services.files.loading import load_facility

app = listing_group("List domains with their watts; set budgets, holds and timed caps.")

Domain = Annotated[str, Argument(metavar="DOMAIN", help="level:name, as in rack:r12 or node:n1.")]
Reason = Annotated[str, Option(metavar="TEXT", help="Shown in explanations.")]
From = Annotated[
    str | None, Option("--from", metavar="TIME", help="An ISO time, or how long from now.")
]
Until = Annotated[
    str | None, Option("--until", metavar="TIME", help="An ISO time, or how long it lasts.")
]
NewId = Annotated[
    str | None, Option("--id", metavar="ID", help="A repeat with this id makes no second one.")
]
DryRun = Annotated[bool, Option("--dry-run", help="Only show what it would do.")]


@app.command("list")
@on_bus
def list_domains(remote: Remote, output: Output = "table") -> None:
    """Show each domain's watts, holds, drains and timed caps (the default)."""
    status = remote.call(lambda client: client.facility())
    show(output, status.domains, print_domains)
    warn(*status.warnings)


@app.command()
@changes_on_bus
def apply(
    remote: Remote,
    file: Annotated[Path, Option("--file", "-f", metavar="FILE", help="Has a facility: block.")],
    dry_run: Annotated[bool, Option("--dry-run", help="Only show what would change.")] = False,
    output: Output = "table",
) -> None:
    """Replace the policy, every budget, and the holds and timed caps that a file made."""
    facility = load_facility(file)
    if dry_run:
        show(output, remote.call(lambda client: client.apply(facility, dry_run=True)), _print_plan)
        return
    request_id = uuid.uuid4().hex
    parts = f"{counted(len(facility.budgets), 'budget')} and {counted(len(facility.holds), 'hold')}"
    if facility.timed_caps:
        parts = f"{parts.replace(' and', ',')} and {counted(len(facility.timed_caps), 'timed cap')}"
    make_change(
        remote,
        lambda client: client.apply(facility, request_id=request_id),
        lambda receipt: (
            f"applied {parts} ({count_changes(receipt)}); "
            f"the facility is at revision {receipt.revision}"
        ),
        output,
    )


def _print_plan(receipt: Receipt) -> None:
    print_changes(receipt)
    say(f"dry run: {count_changes(receipt)}; the facility stays at revision {receipt.revision}")


@app.command()
@on_bus
def export(remote: Remote, output: Output = "table") -> None:
    """Print what is applied, as YAML or JSON that `apply` takes back."""
    facility = remote.call(lambda client: client.export())
    if output == "json":
        print_json(as_document(facility))
    else:
        unicode = (sys.stdout.encoding or "").lower() == "utf-8"
        print_document(as_yaml(facility, unicode=unicode))


@app.command()
@on_bus
def hold(
    remote: Remote,
    domains: Annotated[
        list[str], Argument(metavar="DOMAIN...", help="level:name, as in rack:r12 or node:n1.")
    ],
    drain: Annotated[bool, Option("--drain", help="Also move what runs there.")] = False,
    feed_out: Annotated[
        bool, Option("--feed-out", help="This PDU is dead; nodes with another feed stay open.")
    ] = False,
    reason: Reason = "",
    who: Who = None,
    start: From = None,
    end: Until = None,
    lead: Annotated[
        str | None, Option(metavar="TIME", help="Start a drain this long before --from.")
    ] = None,
    hold_id: NewId = None,
    dry_run: DryRun = False,
    output: Output = "table",
) -> None:
    """Stop new placements in one domain or several."""
    if lead and lead.strip().isdigit():  # as likely to be minutes as seconds
        raise InvalidRequest(f"--lead: {lead[:20]} needs a unit, as in 30m")
    request = Hold(
        domains[0],
        reason,
        drain,
        who_or_user(who),
        *_window(start, end),
        id=hold_id or uuid.uuid4().hex[:12],
        also=tuple(domains[1:]),
        feed_out=feed_out,
        lead=lead,
    )
    if dry_run:
        preview = remote.call(lambda client: client.preview(request))
        show(output, preview, lambda _: print_preview(preview, request))
        warn(*preview.warnings)
        return
    state = ("marked as out" if feed_out else "held") + (" for a drain" if drain else "")
    words = (state, word_period(request), f"(id {request.id})")
    line = f"{', '.join(request.domains)}: {' '.join(filter(None, words))}"
    make_change(remote, lambda client: client.hold(request), lambda _: line, output)


@app.command()
@on_bus
def cap(
    remote: Remote,
    domain: Domain,
    watts: Annotated[str | None, Option(metavar="W", help="The cap, as in 24kW.")] = None,
    percent: Annotated[
        float | None, Option(metavar="P", help="The part of its budget's cap to keep, as in 80.")
    ] = None,
    reason: Reason = "",
    who: Who = None,
    start: From = None,
    end: Until = None,
    cap_id: NewId = None,
    dry_run: DryRun = False,
    output: Output = "table",
) -> None:
    """Lower a domain's cap for a time."""
    checked("--watts", check_decimal_point, watts or "")
    request = TimedCap(
        domain,
        watts,
        percent,
        reason,
        who_or_user(who),
        *_window(start, end),
        id=cap_id or uuid.uuid4().hex[:12],
    )
    if dry_run:
        preview = remote.call(lambda client: client.preview_cap(request))
        show(output, preview, print_cap_preview)
        warn(*preview.warnings)
        return
    words = (f"capped at {word_level(request)}", word_period(request), f"(id {request.id})")
    line = f"{request.domain}: {' '.join(filter(None, words))}"
    make_change(remote, lambda client: client.cap(request), lambda _: line, output)


@app.command()
@changes_on_bus
def release(
    remote: Remote,
    domain: Domain,
    hold_id: Annotated[str | None, Option("--id", metavar="ID", help="Only this one.")] = None,
    active: Annotated[bool, Option("--active", help="Spare those still to come.")] = False,
    output: Output = "table",
) -> None:
    """Lift the holds and timed caps on a domain."""
    ref = HoldRef(domain, hold_id, active, uuid.uuid4().hex)

    def word(receipt: Receipt) -> str:
        if not receipt.holds and receipt.changes is None:
            return f"{ref.domain}: released; which holds it had is no longer known"
        if not receipt.holds:
            kind = "active hold" if active else "hold"
            which = f"such {kind}" if hold_id else f"{kind} of its own"
            return f"{ref.domain}: has no {which} to lift"
        line = f"{ref.domain}: lifted {_count(receipt.holds)}"
        now = datetime.now(UTC)
        to_come = sum(bool(lifted.start and lifted.start > now) for lifted in receipt.holds)
        if to_come and not hold_id:
            line += f", of which {to_come} had yet to start (--active spares those)"
        if any(lifted.source == "file" for lifted in receipt.holds):
            line += "; applying the same file again brings its holds back"
        return line

    make_change(
        remote,
        lambda client: client.lift(ref.domain, ref.id, active=active, request_id=ref.request_id),
        word,
        output,
    )


def _count(lifted: Sequence[HoldStatus]) -> str:
    caps = sum(hold.is_cap for hold in lifted)
    counts = {"hold": len(lifted) - caps, "timed cap": caps}
    return " and ".join(counted(count, noun) for noun, count in counts.items() if count)


def _window(start: str | None, end: str | None) -> tuple[datetime | None, datetime | None]:
    now = datetime.now(UTC).replace(microsecond=0)
    starts = None if start is None else read_time("--from", start, now)
    return starts, None if end is None else read_time("--until", end, starts or now)
