"""The capacity form: a request's shape, and changes to suppose. It books nothing."""

import re

from wattshed import Hold, InvalidRequest, subjects
from wattshed._input.strict import convert
from wattshed.messages._base import checked
from wattshed.messages.capacity import AddedNodes, CapacityQuery
from wattshed.names import LEVELS, clean_domain, level_of
from wattshed.units import Power, check_decimal_point, milliwatts
from wattshed_services.console import fields
from wattshed_services.console.cell import Cell
from wattshed_services.console.fields import Field
from wattshed_services.console.requests import Form, workload_in
from wattshed_services.console.visit import View, Visit
from wattshed_services.files.words import read_pairs

_BEAR_ON_NOTHING = ("user", "queue")
_SUPPOSED = (
    Field("caps", "Caps", "rack:r1=20kW, room:hall=1MW"),
    Field("held", "Held", "rack:r2"),
    Field("feed_out", "Feeds out", "pdu:r1a"),
    Field("lift", "Holds and timed caps lifted", "rack:r3"),
    Field("like", "More nodes like", "n1"),
    Field("count", "How many", "1"),
    Field("labels", "With the labels", "rack=r4"),
)
_SHAPE = {
    title: [field for field in section if field.name not in _BEAR_ON_NOTHING]
    for title, section in fields.DRY_RUN.items()
}
FIELDS = (*fields.OF_DRY_RUN, *_SUPPOSED)

# A name may have a comma, so only one that a level follows parts two domains.
_BETWEEN_DOMAINS = re.compile(rf"(?:,\s*|\s+)(?=(?:{'|'.join(LEVELS)}):)", re.IGNORECASE)


async def page(visit: Visit) -> View:
    await visit.follow(visit.cell.pulses["allocator"])
    return View("capacity.html", {"shape": _SHAPE, "supposed": _SUPPOSED})


async def answer(cell: Cell, form: Form) -> View:
    query = _query_in(form)
    report = await cell.report(subjects.CAPACITY, query)
    return View("answers/capacity.html", {"report": report, "wanted": query.workload.replicas})


def _query_in(form: Form) -> CapacityQuery:
    supposed = {field.name for field in _SUPPOSED}
    shape = Form([(key, value) for key, value in form.items() if key not in supposed])
    if not any(
        shape.get(key) for key in ("gpus", "gpu_memory", "gpu_shares", "mig", "cpus", "memory")
    ):
        raise InvalidRequest("gpus: say what one shard needs, such as 8 GPUs, or cores or memory")
    held, dark, lifted = (
        checked(key, _domains_in, form.get(key, "")) for key in ("held", "feed_out", "lift")
    )
    if any(level_of(domain) != "pdu" for domain in dark):
        raise InvalidRequest("feed_out: only a PDU can be out; name one, as in pdu:r1a")
    return CapacityQuery(
        workload_in(shape),
        checked("caps", _caps_in, form.get("caps", "")),
        (*map(Hold, held), *(Hold(pdu, feed_out=True) for pdu in dark)),
        tuple(lifted),
        _nodes_in(form),
    )


def _items_in(text: str) -> list[str]:
    return _BETWEEN_DOMAINS.split(text) if text else []


def _domains_in(text: str) -> list[str]:
    return [clean_domain(item) for item in _items_in(text)]


def _caps_in(text: str) -> dict[str, Power]:
    caps: dict[str, Power] = {}
    for item in _items_in(text):
        domain, equals, power = item.rpartition("=")
        if not (equals and power[-1:].isalpha()):
            raise InvalidRequest(f"cannot read {item[:60]!r}; write it as in rack:r1=20kW")
        if (domain := clean_domain(domain)) in caps:
            raise InvalidRequest(f"{domain} is given twice; keep one")
        caps[domain] = check_decimal_point(power.strip())
        milliwatts(caps[domain])
    return caps


def _nodes_in(form: Form) -> tuple[AddedNodes, ...]:
    like, count, labels = (form.get(key, "") for key in ("like", "count", "labels"))
    if not like:
        if count or labels:
            raise InvalidRequest("like: is empty; name the node that the new ones are copies of")
        return ()
    # A comma that no `key=` follows is part of a value, as in pdu=a,b.
    pairs = re.split(r",\s*(?=[^,=]+=)", labels) if labels else []
    given = {"like": like, "count": count or 1, "labels": checked("labels", read_pairs, pairs)}
    return (convert(given, AddedNodes),)
