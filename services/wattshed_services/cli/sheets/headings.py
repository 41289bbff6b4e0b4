"""What a column holds, going by its heading alone."""

import re
from dataclasses import dataclass, replace

from wattshed._input.strict import suggest
from wattshed.errors import InvalidRequest
from wattshed.names import BASE_WATTS, LEVELS, LOCATION

NODE, CAP, LABEL, IGNORE = "node", "cap", "label", "ignore"
MEANINGS = (*LEVELS, BASE_WATTS, *(f"{level}_cap" for level in LEVELS), LABEL, IGNORE)
"""What `--column HEADING=MEANING` takes."""

WATTS_IN = {"w": 1, "watt": 1, "watts": 1, "va": 1, "mw": 10**6} | dict.fromkeys(
    ("kw", "kva", "kilowatt", "kilowatts"), 1000
)

_SYNONYMS = {
    "node": ("node", "host", "hostname", "server", "machine", "device", "fqdn"),
    "site": ("site", "datacenter", "datacentre"),
    "room": ("room", "hall"),
    "row": ("row", "aisle"),
    "rack": ("rack", "cabinet", "cab"),
    "pdu": ("pdu", "rpdu", "feed"),
}
"""Where two columns name one level, the earlier word wins."""
_LEVEL_WORDS = {
    word + plural: (level, rank)
    for level, words in _SYNONYMS.items()
    for rank, word in enumerate(words)
    for plural in (("",) if level == NODE else ("", "s"))  # "Devices" counts them
}
FEED_RANK = _SYNONYMS["pdu"].index("feed")
_NAME_RANK = len(_SYNONYMS[NODE])


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


_NUMBERING = _set("id no nr num number code")
_FILLERS = _NUMBERING | _set("name names label cf in per of the side data")
_SIDES = _set("a b c d 1 2 3 4 left right primary secondary redundant")
_POWER = _set("power draw load consumption wattage pwr")
_IDLE = _set("base idle baseline")
_CAP = _set("cap caps limit budget")
_CAP_OF_A_DOMAIN = _set("capacity max maximum available usable")
_RATINGS = _set("max maximum rated rating nameplate peak tdp psu measured allocated gpu cpu")
_DETAILS = _set("u unit units position slot outlet port ports type role model group height ip")
_PLACES = _set("location loc cage suite pod dc circuit busway")
_WORD = re.compile(r"[^\W\d_]+|\d+")
_CAMEL = re.compile(r"(?<=[a-z]{2})(?=[A-Z])")
_SPLIT_APART = re.compile(r"\b(data(?= cent)|k(?= (?:w|va)\b)) ")
_RUN_TOGETHER = re.compile(
    r"\b(pdu|feed)([a-d])\b|\b(rack|node|row|room|site|base)(name|id|watts)\b"
)


@dataclass(frozen=True)
class Column:
    """`meaning` is a level, `base_watts`, `cap`, `label` or `ignore`.

    A label that `resembles` one of the other meanings must not pass in silence. If it is
    `doubtful` too, it may be the very column that the sheet's writer meant for that.
    """

    heading: str
    meaning: str = LABEL
    level: str | None = None  # of the domains that a cap is on
    side: str = ""  # the A of "PDU A"
    unit: str = ""
    rank: float = 0
    resembles: str | None = None
    doubtful: bool = False

    @property
    def spelled(self) -> str:
        """The meaning as `--column` takes it."""
        return f"{self.level}_cap" if self.meaning == CAP else self.meaning

    def as_label(self) -> "Column":
        return Column(self.heading, resembles=None if self.meaning == NODE else self.spelled)


def plain(heading: str) -> str:
    return " ".join(_words(heading)) or heading.lower()


def read_heading(heading: str) -> Column:
    if not heading:
        return Column(heading, IGNORE)
    words = _words(heading)
    unit = next((word for word in reversed(words) if word in WATTS_IN), "")
    rest = set(words) - _FILLERS - WATTS_IN.keys()
    # In "Server room" and "Rack PDU", the last word says what the column holds.
    named = [_LEVEL_WORDS[word] for word in words if word in _LEVEL_WORDS]
    level, rank = named[-1] if named else (None, 0)
    sides = rest & _SIDES if level == "pdu" else set()
    rest -= _LEVEL_WORDS.keys() | sides
    column = Column(heading, level=level, side=" ".join(sorted(sides)), unit=unit)
    if words == ["name"]:
        return replace(column, meaning=NODE, rank=_NAME_RANK)
    only_names_it = not unit and rest <= ({"power"} if level == "pdu" else set())
    place = next((other for other, _ in named if other in LOCATION), None)
    if level and only_names_it and not (level == NODE and place):
        # "Rack" beats "Rack name", which beats "Rack ID".
        nuance = 0.6 if _NUMBERING & set(words) else 0.3 if len(words) > 1 + len(sides) else 0
        return replace(column, meaning=level, rank=rank + nuance)
    if unit or rest & (_POWER | _IDLE | _CAP | {"tdp"}):
        return _read_watts(column, rest)
    if place or rest & _PLACES:
        return Column(heading, resembles=place or "location", doubtful=not rest & _DETAILS)
    return Column(heading)


def with_meaning(heading: str, meaning: str) -> Column:
    """A column whose meaning the operator has given. The heading still gives its unit and side."""
    spelled = meaning.strip().lower().replace("-", "_")
    if spelled not in MEANINGS:
        raise InvalidRequest(f"{meaning[:40]!r} is no meaning; {suggest(spelled, MEANINGS)}")
    words = _words(heading)
    unit = next((word for word in reversed(words) if word in WATTS_IN), "")
    level, cap, _ = spelled.partition("_cap")
    side = " ".join(sorted(_SIDES.intersection(words))) if level == "pdu" else ""
    return Column(heading, CAP if cap else spelled, level if cap else None, side, unit, rank=-1)


def names_a_maximum(heading: str) -> bool:
    """As "Max power (kW)" does. That is a rack's cap, but only a server's rating."""
    rest = set(_words(heading)) - _FILLERS - _POWER - WATTS_IN.keys()
    return rest in ({"max"}, {"maximum"})


def _read_watts(column: Column, words: set[str]) -> Column:
    of_a_domain = column.level in LOCATION
    rest = words - _POWER
    if rest and rest <= _IDLE and not of_a_domain and (column.unit or words & _POWER):
        return replace(column, meaning=BASE_WATTS)
    caps = _CAP | _CAP_OF_A_DOMAIN if of_a_domain else _CAP | {"capacity", "available", "usable"}
    if rest and rest <= caps:
        return replace(column, meaning=CAP)
    if not (column.unit or words & (_POWER | {"tdp"}) or of_a_domain or rest <= _IDLE):
        return Column(column.heading)  # as "Base image" and "Job limit"
    capping = of_a_domain or (bool(rest & _CAP) and not rest & _RATINGS)
    return replace(
        column,
        resembles=f"{column.level or 'rack'}_cap" if capping else BASE_WATTS,
        doubtful=not rest & _DETAILS and (capping or not rest & _RATINGS),
    )


def _words(heading: str) -> list[str]:
    text = _CAMEL.sub(" ", heading[:200]).lower().removeprefix("llmgw.io/").replace("_", " ")
    text = _RUN_TOGETHER.sub(lambda both: " ".join(filter(None, both.groups())), text)
    return _WORD.findall(_SPLIT_APART.sub(r"\1", text))
