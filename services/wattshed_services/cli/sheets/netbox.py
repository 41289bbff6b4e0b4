"""NetBox's CSV exports of devices, racks and power feeds. Each calls its own subject `Name`."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from wattshed.errors import InvalidRequest
from wattshed.messages._base import checked
from wattshed.names import clean_domain
from wattshed.units import counted
from wattshed_services.cli.sheets.headings import IGNORE, LABEL, Column, plain
from wattshed_services.cli.sheets.rows import Row
from wattshed_services.cli.sheets.watts import WattsReader

_RECORD_KEEPING = ("id", "comments", "description", "contacts", "created", "last updated")
_OF_DEVICES = {"location": "room", "rack group": "room"} | dict.fromkeys(
    ("site group", "power ports", "power outlets", *_RECORD_KEEPING), IGNORE
)
_OF_RACKS = {"name": "rack", "location": "room", "power": IGNORE}  # Power is a percentage in use
_DEFAULT_UTILIZATION = 80
_THREE_PHASE = 1.732  # as NetBox rounds the root of 3
_AVAILABLE = Column("Available Power (VA)", "cap", "pdu", unit="va")
_FIGURE = re.compile(r"-?(\d{1,6}(?:[.,]\d{1,2})?) ?[VA%]?")


def _names(header: Sequence[str]) -> set[str]:
    """NetBox has no column named Node, so a sheet with one is someone's own."""
    names = set(map(plain, header))
    return set() if "node" in names else names


def lists_devices(header: Sequence[str]) -> bool:
    names = _names(header)
    return {"name", "site", "rack"} <= names and bool(
        names & {"status", "role", "device role", "manufacturer", "tenant"}
    )


def lists_racks(header: Sequence[str]) -> bool:
    names = _names(header)
    signs = {"facility id", "u height", "height", "devices", "space"}
    return "name" in names and "rack" not in names and len(names & signs) > 1


def lists_power_feeds(header: Sequence[str]) -> bool:
    names = _names(header)
    return "name" in names and bool(
        "available power va" in names or {"power panel", "amperage"} <= names
    )


def meanings(header: Sequence[str]) -> dict[str, str]:
    """By heading, what NetBox means by it, where the heading alone would not tell."""
    known = _OF_RACKS if lists_racks(header) else _OF_DEVICES if lists_devices(header) else {}
    if "room" in map(plain, header):  # a custom field
        known = {name: LABEL if means == "room" else means for name, means in known.items()}
    return {heading: known[plain(heading)] for heading in header if plain(heading) in known}


@dataclass(frozen=True)
class _Feed:
    name: str
    kind: str
    panel: str
    site: str
    watts: float


def rack_caps(header: Sequence[str], rows: Sequence[Row], notes: list[str]) -> dict[str, float]:
    """Each rack's cap from its active power feeds."""
    names = [plain(heading) for heading in header]
    if "rack" not in names:
        raise InvalidRequest("lists power feeds with no Rack column; export all of NetBox's data")
    feeds: dict[str, list[_Feed]] = defaultdict(list)
    skipped = []
    for line, cells in rows:
        record = {n: cell for n, cell in zip(names, cells, strict=False) if cell.strip("-\u2014")}
        if "rack" not in record or record.get("status", "active").lower() != "active":
            skipped.append(f"line {line}")
            continue
        rack = checked(f"line {line}", clean_domain, f"rack:{record['rack']}")
        feed = checked(f"line {line}", _read_feed, record)
        if feeds[rack] and feeds[rack][0].site != feed.site:
            raise InvalidRequest(
                f"line {line}: {rack} is in two sites, and a name is unique across the cluster; "
                "export one site at a time"
            )
        if feed not in feeds[rack][:100]:
            feeds[rack].append(feed)
    if not feeds:
        raise InvalidRequest("lists no power feed that has a rack and the status Active; check it")
    if "site" not in names and (many := [rack for rack in feeds if len(feeds[rack]) > 2]):
        notes.append(
            f"{many[0]} has {len(feeds[many[0]])} feeds; if racks in several sites share that "
            "name, its cap is too high, so export one site at a time"
        )
    if skipped:
        notes.append(
            f"left out {counted(len(skipped), 'feed')} with no rack, or not active "
            f"(the first is on {skipped[0]})"
        )
    if "available power va" not in names and "max utilization" not in names:
        notes.append(
            f"with no Max Utilization column, NetBox's default of {_DEFAULT_UTILIZATION}% is used"
        )
    notes.append("a rack's cap is what its feeds carry with one side lost, and VA count as watts")
    return {rack: _with_one_side_lost(its_feeds) for rack, its_feeds in feeds.items()}


def _read_feed(record: dict[str, str]) -> _Feed:
    if available := record.get("available power va"):
        watts = checked(
            _AVAILABLE.heading, lambda c: WattsReader(()).read(c, _AVAILABLE), available
        )
    else:
        record = {"max utilization": str(_DEFAULT_UTILIZATION)} | record
        volts, amps, percent = (
            _figure(record, n) for n in ("voltage", "amperage", "max utilization")
        )
        phases = _THREE_PHASE if record.get("phase", "").lower().startswith(("three", "3")) else 1
        watts = round(volts * amps * percent / 100 * phases)
    name, kind, panel, site = (record.get(n, "") for n in ("name", "type", "power panel", "site"))
    return _Feed(name, kind.lower(), panel, site, watts)


def _figure(record: dict[str, str], name: str) -> float:
    cell = record.get(name, "")
    if not (found := _FIGURE.fullmatch(cell)):
        raise InvalidRequest(f"{name}: cannot read {cell[:40]!r}; give a number")
    return float(found[1].replace(",", "."))


def _with_one_side_lost(feeds: Sequence[_Feed]) -> float:
    """Sides are told apart by Primary and Redundant, or else by panel, or else each feed is one."""
    for side_of in ("kind", "panel", "name"):
        sides: dict[str, float] = defaultdict(float)
        for feed in feeds:
            sides[getattr(feed, side_of)] += feed.watts
        if len(sides) > 1:
            return sum(sides.values()) - max(sides.values())
    return min(feed.watts for feed in feeds)
