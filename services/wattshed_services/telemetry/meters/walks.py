"""SNMP object identifiers, and the values that an agent gave for them."""

import re
from collections.abc import Mapping

Oid = tuple[int, ...]
Walk = Mapping[Oid, str]
"""The values that an agent gave, as text."""

_OID = r"\.?(\d{1,10}(?:\.\d{1,10}){1,127})"
_RECORD = re.compile(rf"^[ \t]*{_OID}\|\d+([xe]?)(:[^|\n]*)?\|(.*)$", re.MULTILINE | re.ASCII)


def parse_oid(text: str) -> Oid:
    if not (match := re.fullmatch(_OID, text.strip(), re.ASCII)):
        raise ValueError(text)
    return tuple(map(int, match[1].split(".")))


def dotted(oid: Oid) -> str:
    return ".".join(map(str, oid))


def below(walk: Walk, parent: Oid) -> dict[Oid, str]:
    """The values under `parent`, by the rest of their OID: for a table's column, by row."""
    size = len(parent)
    return {oid[size:]: value for oid, value in walk.items() if oid[:size] == parent != oid}


def is_snmprec(text: str) -> bool:
    return bool(_RECORD.search(text))


def parse_snmprec(text: str) -> dict[Oid, str]:
    """Lines of `OID|TYPE|VALUE`. A value in hex, or made by a simulator's module, is no number."""
    return {
        parse_oid(oid): "" if encoded or module else value.strip()
        for oid, encoded, module, value in _RECORD.findall(text)
    }
