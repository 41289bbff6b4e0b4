"""Reads a meter's saved reply, in whichever format its content shows."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

import msgspec

from wattshed._input.text import read_text
from wattshed.errors import InvalidRequest
from wattshed.messages._base import checked
from wattshed_services.hardware.gpus import parse_gpus
from wattshed_services.telemetry.meters import cards, dcgm, ipmi, pdus, redfish, walks
from wattshed_services.telemetry.meters.values import NoReading

T = TypeVar("T")


class Saved(msgspec.Struct):
    """`kind` is the kind of meter that gives such replies; `error` is why there are no `watts`."""

    watts: float | None
    kind: str
    error: str | None = None


def read_saved(path: Path, pointer: str | None = None, trust_deactivated: bool = False) -> Saved:
    """The options are those of the same names in the file of meters."""
    target = None if pointer is None else checked("--pointer", redfish.Pointer, pointer)
    text = read_text(path)
    return checked(str(path), lambda reply: parse_saved(reply, target, trust_deactivated), text)


def parse_saved(
    text: str, pointer: redfish.Pointer | None = None, trust_deactivated: bool = False
) -> Saved:
    if pointer:
        return _attempt("redfish", partial(redfish.watts_in, pointer=pointer), text)
    formats: list[tuple[str, Callable[[str], bool], Callable[[str], float]]] = [
        ("redfish", redfish.recognises, redfish.watts_in),
        ("dcgm", dcgm.recognises, dcgm.watts_in),
        ("snmp", walks.is_snmprec, pdus.watts_in),
        ("ipmi", ipmi.recognises, partial(ipmi.watts_in, trust_deactivated=trust_deactivated)),
    ]
    for kind, recognises, watts_in in formats:
        if recognises(text):
            return _attempt(kind, watts_in, text)
    if (gpus := parse_gpus(text)) is not None:
        return _attempt("cards", cards.watts_of, gpus)
    raise InvalidRequest(
        "is no meter's reply, or is cut short; give the whole of a Redfish resource, dcgm-exporter "
        "metrics, a .snmprec walk, or the output of ipmitool dcmi power reading, "
        "nvidia-smi -q -x, rocm-smi --json or amd-smi metric --json"
    )


def _attempt(kind: str, read: Callable[[T], float], reply: T) -> Saved:
    try:
        return Saved(read(reply), kind)
    except NoReading as none:
        return Saved(None, kind, str(none))
