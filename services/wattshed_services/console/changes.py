"""Makes changes, and reports what came of each: never more than the services have said."""

import contextlib
from typing import Any

from wattshed import Hold, InvalidRequest, Receipt, TimedCap, WattshedError, subjects
from wattshed.messages import DomainStatus, HoldRef, HoldStatus, Labels, Listing, NodeListing
from wattshed.names import LOCATION
from wattshed.units import counted
from wattshed_services.console import hall
from wattshed_services.console.cell import Cell
from wattshed_services.console.requests import Form, cap_in, hold_in, who_in
from wattshed_services.console.visit import View
from wattshed_services.runtime.logs import get_logger

log = get_logger(__name__)


async def hold(cell: Cell, form: Form) -> View:
    asked = hold_in(form)
    kind = "a drain" if asked.drain else "an outage" if asked.feed_out else "a hold"
    return await _store(cell, asked, kind)


async def cap(cell: Cell, form: Form) -> View:
    return await _store(cell, cap_in(form), f"a timed cap of {form['level']}")


async def _store(cell: Cell, asked: Hold | TimedCap, kind: str) -> View:
    try:
        async with cell.asking(asked.who) as client:
            receipt = await (client.hold(asked) if isinstance(asked, Hold) else client.cap(asked))
    except InvalidRequest as error:
        if error.code != "conflict":
            raise
        # Only its times can differ from those of the one with this id.
        text = (
            f"An earlier request put {kind} like this on {asked.domain}, and it keeps the times "
            "that it had. To make another, release that one or give another reason"
        )
        return _unchanged(text)
    text = f"{'Scheduled' if asked.start else 'Put'} {kind} on {asked.domain}"
    return _receipt(text, receipt, period=asked)


async def release(cell: Cell, form: Form) -> View:
    """The dialog names each one that it lifts, so that none is lifted unseen."""
    refs = [HoldRef(*chosen.split("\t", 1)) for chosen in form.getlist("chosen")]  # type: ignore[arg-type]
    if not refs and "listed" in form:
        raise InvalidRequest("nothing is ticked; tick what to release")
    refs = refs or [HoldRef(form.get("domain", ""), form.get("id") or None)]
    lifted: list[HoldStatus] = []
    async with cell.asking(who_in(form)) as client:
        for ref in refs:
            receipt = await client.lift(ref.domain, ref.id)
            lifted += receipt.holds
    if not lifted:
        if "listed" in form:
            return _unchanged("What was ticked had been released already, or had ended")
        what = "such hold" if ref.id else "hold of its own"
        raise InvalidRequest(f"{ref.domain} has no {what}, so nothing was released")
    domains = list(dict.fromkeys(one.domain for one in lifted))
    caps = sum(one.is_cap for one in lifted)
    counts = {"hold": len(lifted) - caps, "timed cap": caps}
    what = " and ".join(counted(count, noun) for noun, count in counts.items() if count)
    text = f"Released {what} on {', '.join(domains)}"
    if any(one.source == "file" for one in lifted):
        text += "; applying the same file again brings its holds back"
    closed = await _still_closed(cell, domains) if receipt.confirmed else []
    return _receipt(text, receipt, lifted=lifted, closed=closed)


async def _still_closed(cell: Cell, domains: list[str]) -> list[DomainStatus]:
    found: list[DomainStatus] = []
    with contextlib.suppress(WattshedError):  # the receipt promises nothing about work
        for name in domains:
            query = Listing(terms=(f"domain={name}",), offset=0)
            found += (await cell.ask(subjects.DOMAINS, query)).items
    return [domain for domain in found if domain.closed_nodes or hall.is_shut(domain)]


async def locate(cell: Cell, form: Form) -> View:
    # Only what was edited: the rest may be the agent's, or have changed since the form opened.
    edited = {key: form[key] for key in LOCATION if key in form}
    edited = {key: value for key, value in edited.items() if value != form.get(f"was_{key}")}
    if not edited:
        raise InvalidRequest("nothing was changed; edit a field first")
    node = form.get("node", "")
    try:
        labels = Labels({node: edited}).nodes[node]
    except InvalidRequest as error:
        raise InvalidRequest(error.message.removeprefix(f"nodes.{node}: ")) from None
    async with cell.asking(who_in(form)) as client:
        receipt = await client.label({node: labels})
    now = await _labels_of(cell, node) if receipt.confirmed and "" in labels.values() else None
    said = {key: _of_label(key, value, now, form) for key, value in labels.items()}
    text = f"{node}: {'; '.join(said.values())}"
    if now is not None and all(now.get(key, "") == form.get(f"was_{key}") for key in labels):
        return _unchanged(f"{text}. Type another name, or change it in the host's file")
    return _receipt(text, receipt)


async def _labels_of(cell: Cell, node: str) -> dict[str, str] | None:
    with contextlib.suppress(WattshedError):
        for status in (await cell.ask(subjects.NODES, NodeListing(domain=f"node:{node}"))).items:
            return status.labels
    return None


def _of_label(key: str, value: str, now: dict[str, str] | None, form: Form) -> str:
    if value:
        return f"set the {key} to {value}"
    if now is None:
        return f"took away any {key} that an operator set"
    if key not in now:
        return f"took its {key} away"
    state = "still" if now[key] == form.get(f"was_{key}") else "back to"
    return f"its {key} is {state} {now[key]}, which its agent sets"


def _receipt(text: str, receipt: Receipt, **more: Any) -> View:
    log.info("changed", change=text, revision=receipt.revision, confirmed=receipt.confirmed)
    values = {"text": text, "receipt": receipt, "period": None, "lifted": (), "closed": ()}
    return View("answers/receipt.html", values | more, 200 if receipt.confirmed else 202)


def _unchanged(text: str) -> View:
    return View("answers/unchanged.html", {"text": text})
