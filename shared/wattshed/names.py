"""Names, labels and the domains that labels locate a node in."""

import re
import unicodedata
from collections.abc import Mapping
from functools import lru_cache

from wattshed import limits
from wattshed.errors import InvalidRequest

HIERARCHY = ("site", "room", "row", "rack")
"""Levels that nest, outermost first. PDUs cut across them."""
LOCATION = (*HIERARCHY, "pdu")
LEVELS = (*LOCATION, "node")
BASE_WATTS = "base_watts"

_SYNONYM = "llmgw.io/"


def check_name(name: str) -> str:
    """Any printable text will do; it is never interpreted."""
    if not name.strip():
        raise InvalidRequest("is empty; give a name")
    if not name.isprintable() or name != name.strip():
        raise InvalidRequest(
            f"{name[:40]!r} has a control character, or a space at one end; remove it"
        )
    if len(name.encode()) > limits.NAME_BYTES:
        raise InvalidRequest(f"{name[:40]!r}... is over {limits.NAME_BYTES} bytes; shorten it")
    return name


def check_text(text: str) -> str:
    if len(text) > limits.TEXT_CHARACTERS:
        raise InvalidRequest(f"is over {limits.TEXT_CHARACTERS:,} characters; shorten it")
    if not text.replace("\n", "").replace("\t", "").replace("\xa0", "").isprintable():
        raise InvalidRequest(f"{text[:40]!r} has a control character; remove it")
    return text


@lru_cache(maxsize=4096)
def label_key(key: str) -> str:
    """Keys ignore letter case, and `llmgw.io/rack` is `rack`."""
    key = check_name(_composed(key.lower()))
    short = key.removeprefix(_SYNONYM).replace("-", "_")
    return short if short in (*LOCATION, BASE_WATTS) else key


def pdus(value: str) -> list[str]:
    """The distinct names in a `pdu` label."""
    names = (name.strip() for name in value.replace(";", ",").split(","))
    return list(dict.fromkeys(name for name in names if name))


def clean_labels(labels: Mapping[str, str]) -> dict[str, str]:
    """Labels in the one form that is stored and compared. An empty value means no such label."""
    if len(labels) > limits.LABELS:
        raise InvalidRequest(
            f"{len(labels):,} labels are over the limit of {limits.LABELS}; use fewer"
        )
    clean: dict[str, str] = {}
    for written, text in labels.items():
        key = label_key(written)
        value = _label_value(key, text)
        if clean.setdefault(key, value) != value:
            raise InvalidRequest(f"{key} is given twice, as {clean[key]!r} and {value!r}; keep one")
    return clean


@lru_cache(maxsize=4096)
def _label_value(key: str, text: str) -> str:
    value = _composed(text)
    if key == "pdu":
        feeds = pdus(value)
        if len(feeds) > limits.FEEDS:
            raise InvalidRequest(f"pdu lists {len(feeds)} feeds; the limit is {limits.FEEDS}")
        value = ",".join(feeds)
    return value and check_name(value)


def clean_domain(domain: str) -> str:
    """`level:name`, with the level in lower case."""
    level, colon, name = domain.partition(":")
    level = level.strip().lower().removeprefix(_SYNONYM)
    if not colon or level not in LEVELS or not name.strip():
        raise InvalidRequest(
            f"{domain[:60]!r} is no domain; write level:name, as in rack:r12, "
            f"with a level of {', '.join(LEVELS)}"
        )
    name = name.strip() if level == "node" else _composed(name)
    if level == "pdu" and pdus(name) != [name]:
        raise InvalidRequest(f"{domain[:60]!r} lists several PDUs; name one at a time")
    return f"{level}:{check_name(name)}"


def level_of(domain: str) -> str:
    return domain.partition(":")[0]


def domains_of(node: str, labels: Mapping[str, str]) -> list[str]:
    """Every domain that a node is in, in the order of `LEVELS`."""
    return [
        *(f"{level}:{labels[level]}" for level in HIERARCHY if labels.get(level)),
        *(f"pdu:{name}" for name in pdus(labels.get("pdu", ""))),
        f"node:{node}",
    ]


def _composed(text: str) -> str:
    """An accent can be spelled two ways, and a budget must match its rack's label in either."""
    text = text.strip()
    if len(text) > limits.FEEDS * limits.NAME_BYTES:  # normalising can take time by its square
        check_name(text)
    return unicodedata.normalize("NFC", text)


def words_of(model: str) -> frozenset[str]:
    """A card's model is matched by whole words, so that A10 is not an A100."""
    return frozenset(re.findall(r"[^\W_]+", model.lower()))


def in_natural_order(name: str) -> list[str | int]:
    """A sort key that puts `r2` before `r10`."""
    parts = re.split(r"([0-9]+)", name)
    return [int(part) if i % 2 else part for i, part in enumerate(parts)]


def by_level_and_name(domain: str) -> tuple[int, list[str | int]]:
    """A sort key for domains: the outermost first, and then in natural order."""
    return LEVELS.index(level_of(domain)), in_natural_order(domain)


def idle_booking(owner: str, node: str = "") -> str:
    """The name under which a front end books a node's idle cards. Usage does not count those."""
    return f"{owner}/idle/{node}"
