"""The draw of a server or a PDU, from a Redfish resource."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wattshed.errors import InvalidRequest
from wattshed.messages._base import checked
from wattshed.names import level_of
from wattshed_services.telemetry.meters.settings import Read, Shared
from wattshed_services.telemetry.meters.values import CIRCUIT, SERVER, Load, NoReading, Raw, number
from wattshed_services.telemetry.meters.web import Site, WebSettings

Resource = dict[str, Any]

_LINKS = ("Metrics", "Power", "EnvironmentMetrics")
"""Where a PDU and a chassis keep their readings."""
_ODATA = ("@odata.id", "@odata.type", "@odata.context")
_MARKS = (*_ODATA, "PowerControl", "PowerWatts", "ReadingUnits", "ReadingType", "Oem")
_PART = re.compile(r"cpu|processor|memory|dimm|gpu|accelerator|fan|storage", re.IGNORECASE)
_POWER_EQUIPMENT = re.compile(r"PowerEquipment|PowerDistribution|#Circuit\b|#Outlet\b")
_UNAVAILABLE = ("Absent", "UnavailableOffline")
_WATTS_IN_UNIT = {"w": 1, "watt": 1, "watts": 1, "kw": 1_000}


@dataclass(frozen=True)
class Pointer:
    """A JSON pointer (RFC 6901) to a draw in watts, or to a sensor."""

    text: str

    def __post_init__(self) -> None:
        if not re.fullmatch(r"(?:/(?:[^/~]|~[01])*)+", self.text):
            raise InvalidRequest("write a JSON pointer, as in /Oem/Vendor/PowerWatts")

    def follow(self, resource: Resource) -> tuple[Resource, str]:
        """The object that holds the draw, and the draw's key in it."""
        value: object = resource
        for step in self.text.split("/")[1:]:
            holder = {str(i): v for i, v in enumerate(value)} if type(value) is list else value
            key = step.replace("~1", "/").replace("~0", "~")
            if not isinstance(holder, dict) or key not in holder:
                raise NoReading(f"the resource has no {key!r} on the way to {self.text}; check it")
            sensor, value = holder, holder[key]
        return (value, "Reading") if isinstance(value, dict) else (sensor, key)


class RedfishSettings(WebSettings, kw_only=True):
    pointer: str | None = None

    def prepare(self, folder: Path) -> Read:
        site = self.site(folder, "https")
        pointer = None if self.pointer is None else checked("pointer", Pointer, self.pointer)
        of_a_node = level_of(self.blank().domain) == "node"

        async def read(shared: Shared) -> float:
            resource = _resource(await site.get(shared))
            load = _load_of(resource) if of_a_node else CIRCUIT
            if pointer:
                return _watts(resource, load, pointer)
            return await _follow(site, shared, resource, load)

        return read


async def _follow(site: Site, shared: Shared, resource: Resource, load: Load) -> float:
    """The resource's own reading, else the first that its links lead to."""
    try:
        return _watts(resource, load)
    except NoReading as none:
        failure = none
    for link in _links(resource):
        try:
            return _watts(_resource(await site.get(shared, link)), load)
        except NoReading as none:
            failure = NoReading(f"{link[:80]}: {none}")
    raise failure


def recognises(text: str) -> bool:
    try:
        return any(map(_resource(text).__contains__, _MARKS))
    except NoReading:
        return False


def watts_in(text: str, pointer: Pointer | None = None) -> float:
    resource = _resource(text)
    return _watts(resource, _load_of(resource), pointer)


def _resource(text: str | bytes) -> Resource:
    # Not our strict reader: a BMC that repeats a key cannot be asked to mend it.
    try:
        resource = json.loads(text.decode("utf-8-sig", "replace") if type(text) is bytes else text)
    except (ValueError, RecursionError):
        resource = None
    if not isinstance(resource, dict):
        raise NoReading("the reply is not a Redfish resource; check the path in address")
    return resource


def _load_of(resource: Resource) -> Load:
    odata = " ".join(str(resource.get(key)) for key in _ODATA)
    return CIRCUIT if _POWER_EQUIPMENT.search(odata) else SERVER


def _watts(resource: Resource, load: Load, pointer: Pointer | None = None) -> float:
    if pointer:
        return _reading(*pointer.follow(resource), load, pointer.text)
    # With $expand, a link holds what it leads to.
    for holder in (resource, *(_object(resource.get(name)) for name in _LINKS)):
        if "PowerControl" in holder:
            chassis = _whole_chassis(holder["PowerControl"])
            return _reading(chassis, "PowerConsumedWatts", load, "PowerConsumedWatts")
        if "PowerWatts" in holder:
            return _reading(_object(holder["PowerWatts"]), "Reading", load, "PowerWatts.Reading")
        # The unit decides: Lenovo gives its power sensors the ReadingType "Current".
        if _unit(holder) in _WATTS_IN_UNIT or holder.get("ReadingType") == "Power":
            return _reading(holder, "Reading", load, "Reading")
    if links := _links(resource):
        raise NoReading(f"this resource holds no reading; it is at {links[0][:120]}")
    raise NoReading(
        "this resource holds no total draw; use a chassis, its Power or EnvironmentMetrics, "
        "a PDU, its Metrics, or a power sensor, or set pointer for a value under Oem"
    )


def _whole_chassis(controls: object) -> Resource:
    """Further entries are subsystems, which the chassis's already includes.

    Power supplies are no fallback: some give their rating as their input, and some nothing.
    """
    entries = [_object(entry) for entry in (controls if isinstance(controls, list) else [controls])]
    named = [entry for entry in entries if entry.get("PhysicalContext") == "Chassis"]
    others = [e for e in entries if not _PART.search(f"{e.get('PhysicalContext')} {e.get('Name')}")]
    return next(iter(named or others), {})


def _reading(sensor: Resource, key: str, load: Load, source: str) -> float:
    unit = _unit(sensor) if key == "Reading" else ""
    if unit and unit not in _WATTS_IN_UNIT:
        raise NoReading(f"{source} is in {unit[:20]!r}, and not in watts; use another sensor")
    state = _object(sensor.get("Status")).get("State")
    # Beside a real value, "Disabled" can speak of power capping and not of the sensor.
    if state in _UNAVAILABLE or (state == "Disabled" and not number(sensor.get(key))):
        raise NoReading(f"the sensor is {state}")
    return load.watts(source, Raw(sensor.get(key), _WATTS_IN_UNIT.get(unit, 1)))


def _unit(sensor: Resource) -> str:
    return str(sensor.get("ReadingUnits") or "").strip().lower()


def _links(resource: Resource) -> list[str]:
    links = (_object(resource.get(name)).get("@odata.id") for name in _LINKS)
    return [link for link in links if link and isinstance(link, str)]


def _object(value: object) -> Resource:
    return value if isinstance(value, dict) else {}
