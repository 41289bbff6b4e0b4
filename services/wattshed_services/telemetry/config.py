"""The file that lists the meters to poll."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wattshed._input.strict import convert, suggest
from wattshed.errors import InvalidRequest
from wattshed.messages._base import Request, checked
from wattshed.units import parse_seconds
from wattshed_services.files.loading import load
from wattshed_services.telemetry.meters.cards import CardsSettings
from wattshed_services.telemetry.meters.dcgm import DcgmSettings
from wattshed_services.telemetry.meters.ipmi import IpmiSettings
from wattshed_services.telemetry.meters.redfish import RedfishSettings
from wattshed_services.telemetry.meters.settings import MeterSettings
from wattshed_services.telemetry.meters.snmp import SnmpSettings
from wattshed_services.telemetry.polling import Meter

MOST_METERS = 20_000

KINDS: dict[str, type[MeterSettings]] = {
    "cards": CardsSettings,
    "dcgm": DcgmSettings,
    "ipmi": IpmiSettings,
    "redfish": RedfishSettings,
    "snmp": SnmpSettings,
}

Entry = dict[str, Any]


class _File(Request):
    meters: list[Entry] = []
    defaults: dict[str, Entry] = {}
    push_only: bool = False


@dataclass(frozen=True)
class Config:
    """With `push_only`, readings are pushed as an agent's are, and none are taken from others."""

    meters: tuple[Meter, ...] = ()
    push_only: bool = False


def load_config(path: Path) -> Config:
    """Read the file and its secrets. No meter is asked anything."""
    return checked(str(path), lambda file: _config(file, path.parent), load(path, _File))


def _config(file: _File, folder: Path) -> Config:
    if len(file.meters) > MOST_METERS:
        raise InvalidRequest(f"lists over {MOST_METERS:,} meters; divide them among instances")
    if file.push_only and not file.meters:
        raise InvalidRequest("push_only with no meters has nothing to do; list some under meters")
    defaults = {checked("defaults", _kind, kind): keys for kind, keys in file.defaults.items()}
    meters: dict[tuple[str, str], Meter] = {}
    for index, entry in enumerate(file.meters):
        meter = checked(f"meters[{index}]", lambda keys: _meter(keys, defaults, folder), entry)
        domain, name = meter.blank.domain, meter.blank.meter
        if meters.setdefault((domain, name), meter) is not meter:
            raise InvalidRequest(
                f"meters[{index}]: {domain} has a meter named {name!r} already; "
                "tell them apart with meter: NAME"
            )
    return Config(tuple(meters.values()), file.push_only)


def _meter(entry: Entry, defaults: dict[str, Entry], folder: Path) -> Meter:
    written = {_plain(key): key for key in entry}
    if "kind" not in written:
        raise InvalidRequest(f"kind is missing; use one of {', '.join(KINDS)}")
    kind = checked("kind", _kind, entry[written["kind"]])
    inherited = {k: v for k, v in defaults.get(kind, {}).items() if _plain(k) not in written}
    settings = convert(inherited | entry | {written["kind"]: kind}, KINDS[kind])
    return Meter(
        settings.blank(),
        settings.prepare(folder),
        parse_seconds(settings.interval),
        settings.timeout_seconds,
    )


def _kind(word: object) -> str:
    if (kind := _plain(word)) not in KINDS:
        raise InvalidRequest(f"{kind[:40]!r} is no kind of meter; {suggest(kind, KINDS)}")
    return kind


def _plain(word: object) -> str:
    return str(word).strip().lower().replace("-", "_")
