"""Turns what a form sent into a request."""

import hashlib
import re
import secrets
from datetime import UTC, datetime

from starlette.datastructures import ImmutableMultiDict

from wattshed import Hold, InvalidRequest, TimedCap, Workload
from wattshed._input.strict import convert
from wattshed._transport.who import check_who
from wattshed.messages._base import checked
from wattshed.names import clean_domain, level_of
from wattshed.units import check_decimal_point, milliwatts
from wattshed_services.console.periods import Period, read_period, require_unit, zone_of
from wattshed_services.files.words import read_pairs

Form = ImmutableMultiDict[str, str]

_OF_THE_BROWSER = ("zone", "minutes_east")


def hold_in(form: Form) -> Hold:
    domain, period, kind = _domain_in(form), _period_in(form), form.get("kind", "hold")
    lead = require_unit("lead", form.get("lead", "")) if kind == "drain" else ""
    if lead and not period.start:
        raise InvalidRequest("lead: is for a drain that starts later; give a start, or empty it")
    if kind == "feed_out" and level_of(domain) != "pdu":
        raise InvalidRequest("domain: only a PDU can be out; name one, as in pdu:r12a")
    return Hold(
        *(domain, form.get("reason", ""), kind == "drain", who_in(form)),
        *(period.start, period.end, _id_of(form, domain, period, kind, lead)),
        feed_out=kind == "feed_out",
        lead=lead or None,
    )


def cap_in(form: Form) -> TimedCap:
    domain, period, level = _domain_in(form), _period_in(form), form.get("level", "")
    watts, percent = None, None
    if found := re.fullmatch(r"(\d{1,6}(?:\.\d{1,6})?) ?%", level):
        percent = float(found[1])
        if not 1 <= percent <= 100:
            raise InvalidRequest(f"level: {level} is outside 1% to 100%; give the part to keep")
    elif not level[-1:].isalpha():
        raise InvalidRequest("level: needs a unit; write the part to keep, 80%, or a power, 24 kW")
    elif not checked("level", milliwatts, watts := checked("level", check_decimal_point, level)):
        raise InvalidRequest("level: must be above 0; drain the domain to empty it")
    return TimedCap(
        *(domain, watts, percent, form.get("reason", ""), who_in(form)),
        *(period.start, period.end, _id_of(form, domain, period, "cap", level)),
    )


def workload_in(form: Form) -> Workload:
    spec: dict[str, object] = {k: v for k, v in form.items() if v and k not in _OF_THE_BROWSER}
    spec["name"] = f"dry-run-{secrets.token_hex(4)}"  # a placed workload's name would conflict
    require_unit("time_limit", form.get("time_limit", ""))
    for key in ("watts", "min_gpu_watts"):
        checked(key, check_decimal_point, form.get(key, ""))
    if selector := form.get("selector"):
        # A comma that no `key=` follows is part of a value, as in pdu=a,b.
        pairs = re.split(r",\s*(?=[^,=]+=)", selector)
        spec["selector"] = checked("selector", read_pairs, pairs)
    return convert(spec, Workload)


def who_in(form: Form) -> str:
    """There is one token for everyone, so this is only what was typed."""
    return checked("who", check_who, form.get("who") or "console")


def _domain_in(form: Form) -> str:
    return checked("domain", clean_domain, form.get("domain", ""))


def _period_in(form: Form) -> Period:
    zone = zone_of(*(form.get(key, "") for key in _OF_THE_BROWSER))
    now = datetime.now(UTC).replace(microsecond=0)
    return read_period(form.get("starts_in", ""), form.get("lasts", ""), now, zone)


def _id_of(form: Form, domain: str, period: Period, *what: str) -> str:
    """It follows from what was asked, so no retry makes a second one: not even from a new tab."""
    asked = (domain, period.as_asked, form.get("reason", ""), who_in(form), *what)
    return hashlib.blake2b(repr(asked).encode(), digest_size=6).hexdigest()
