"""Builds data from YAML's parser events, leaving every scalar as text.

YAML's own typing would read the rack `07` as 7 and the rack `no` as false; only the struct knows
what a value is. Reading events also bounds nesting, size and aliases before they cost anything.
"""

import re
from typing import Any, NamedTuple

import yaml
from yaml import AliasEvent, MappingEndEvent, MappingStartEvent, ScalarEvent, SequenceEndEvent

from wattshed import limits
from wattshed._input.bounds import TOO_DEEP, check_size
from wattshed.errors import InvalidRequest
from wattshed.names import BASE_WATTS, LOCATION
from wattshed.units import check_decimal_point

_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_NULLS = frozenset(("", "~", "null", "Null", "NULL"))
_CHARACTERS_PER_VALUE = 32
_MOST_DIRECTIVES = 100  # libyaml takes time by the square of their number
_MOST_SHARED_TEXTS = 10_000
_COLON = re.compile(r"(?:\s|#.*+)*+:")
_LIST_ITEMS = {"pdu": re.compile(r"[^\s:=]+"), "gpu_models": re.compile(r"[^:=]+")}
"""The keys whose text is a list with commas, and what an item of each looks like."""


class _Anchor(NamedTuple):
    value: Any
    values: int
    mappings: int
    levels: int


def read_yaml(text: str) -> Any:
    """One document's data, or for several a list of all that they hold."""
    if text.count("\n%TAG") > _MOST_DIRECTIVES:
        raise InvalidRequest(f"has over {_MOST_DIRECTIVES} %TAG lines; remove them")
    documents = [document for document in _Reader(text).documents() if document is not None]
    if len(documents) <= 1:
        return documents[0] if documents else None
    return [item for d in documents for item in (d if isinstance(d, list) else [d])]


class _Reader:
    def __init__(self, text: str) -> None:
        self._text = text.lstrip("\ufeff")  # the parser's positions do not count it
        self._next_event = _LOADER(self._text).get_event
        self._anchors: dict[str, _Anchor] = {}
        self._texts: dict[str, str] = {}
        self._written = 0
        self._aliased = 0
        self._characters = 0
        self._mappings = 0
        self._deepest = 0

    def documents(self) -> list[Any]:
        events = iter(self._next_event, None)
        return [self._value(event, 0) for event in events if isinstance(event, yaml.NodeEvent)]

    def _value(self, event: Any, depth: int) -> Any:
        self._written += 1
        if self._written > limits.YAML_VALUES:
            self._check_size()
        if depth > self._deepest:
            self._reach(depth, event)
        if event.anchor:
            return (
                self._alias(event, depth)
                if type(event) is AliasEvent
                else self._anchor(event, depth)
            )
        if type(event) is ScalarEvent:
            text = event.value
            if text in _NULLS and not event.style:
                return None
            if len(text) >= _CHARACTERS_PER_VALUE:
                self._characters += len(text)
            # Keys and most values repeat, and one copy of each will do.
            if len(self._texts) < _MOST_SHARED_TEXTS:
                return self._texts.setdefault(text, text)
            return self._texts.get(text, text)
        if type(event) is MappingStartEvent:
            return self._mapping(event, depth + 1)
        items = []
        while type(item := self._next_event()) is not SequenceEndEvent:
            items.append(self._value(item, depth + 1))
        return items

    def _mapping(self, start: Any, depth: int) -> dict[str, Any]:
        self._mappings += 1
        if self._mappings > limits.FILE_MAPPINGS:
            self._check_size()
        data: dict[str, Any] = {}
        while type(key_event := self._next_event()) is not MappingEndEvent:
            key = self._value(key_event, depth)
            value = self._value(self._next_event(), depth)
            if type(key) is not str:
                raise _fault(key_event, "a key is not text; quote it")
            if value is None and start.flow_style and not self._has_colon(key_event):
                _rejoin(data, key, key_event)
                continue
            if key in data:
                raise _fault(key_event, f"{key[:60]!r} is given twice; keep one")
            if type(value) is str and "." in value:
                _check_watts(key, value, key_event)
            data[key] = value
        return _merged(data, start) if "<<" in data else data

    def _has_colon(self, key_event: Any) -> bool:
        return bool(_COLON.match(self._text, key_event.end_mark.index))

    def _anchor(self, event: Any, depth: int) -> Any:
        name, event.anchor = event.anchor, None
        values, mappings, deepest = self._expanded(), self._mappings, self._deepest
        self._deepest = depth
        value = self._value(event, depth)
        self._anchors[name] = _Anchor(
            value,
            self._expanded() - values,
            self._mappings - mappings,
            self._deepest - depth,
        )
        self._deepest = max(self._deepest, deepest)
        return value

    def _alias(self, event: Any, depth: int) -> Any:
        if (anchor := self._anchors.get(event.anchor)) is None:
            raise _fault(
                event, f"*{event.anchor[:60]} has no anchor above it; add one, or quote it"
            )
        self._aliased += anchor.values
        if self._aliased > limits.YAML_ALIASED_VALUES:
            raise _fault(
                event, f"aliases expand to over {limits.YAML_ALIASED_VALUES:,} values; use fewer"
            )
        self._mappings += anchor.mappings
        self._check_size()
        self._reach(depth + anchor.levels, event)
        return anchor.value

    def _expanded(self) -> int:
        """Long text costs as much to check, at each alias, as many short values do."""
        return self._written + self._aliased + self._characters // _CHARACTERS_PER_VALUE

    def _reach(self, depth: int, event: Any) -> None:
        if depth > limits.NESTING:
            raise _fault(event, TOO_DEEP)
        self._deepest = max(self._deepest, depth)

    def _check_size(self) -> None:
        check_size("YAML", self._written, limits.YAML_VALUES, self._mappings)


def _rejoin(data: dict[str, Any], stray: str, event: Any) -> None:
    """YAML reads `{pdu: a1,b1}` as `pdu: a1` and a key `b1` with no value.

    A list gets its item back. Anything else is refused, as `{rack: r1, spare}` names no rack
    "r1, spare".
    """
    key, before = next(reversed(data.items()), ("", None))
    if not isinstance(before, str) or re.search(r"[:=]", stray):
        raise _fault(
            event, f"{stray[:60]!r} has no value; write key: value, with a space after the colon"
        )
    item = _LIST_ITEMS.get(_short(key))
    joined = f"{before},{stray}"
    if item and item.fullmatch(stray) and _short(stray) not in (*LOCATION, BASE_WATTS):
        if len(joined) > limits.MODELS * limits.NAME_BYTES:
            raise _fault(event, f"{key} lists too many items; shorten it")
        data[key] = joined
    elif before[-1:].isdigit() and stray[:1].isdigit():
        raise _fault(
            event,
            f"the comma splits {key[:60]}: {joined[:60]} in two; "
            "write a number with no comma, as in 9500 or 9.5, or put text in quotes",
        )
    else:
        raise _fault(
            event,
            f"the comma after {key[:60]}: {before[:60]} leaves {stray[:60]!r} as a key with no "
            f'value; give it one, or quote the whole, as in "{joined[:60]}"',
        )


def _short(key: str) -> str:
    return key[-100:].lower().rpartition("/")[2].replace("-", "_").replace(" ", "_")


def _check_watts(key: str, value: str, event: Any) -> None:
    # A core really does draw a few watts.
    if key[-5:].lower() == "watts" and _short(key) != "cpu_core_watts":
        try:
            check_decimal_point(value)
        except InvalidRequest as error:
            raise _fault(event, f"{key[:60]}: {error}") from None


def _merged(data: dict[str, Any], event: Any) -> dict[str, Any]:
    merged = data.pop("<<")
    inherited: dict[str, Any] = {}
    for defaults in reversed(merged) if isinstance(merged, list) else [merged]:
        if not isinstance(defaults, dict):
            raise _fault(event, "<< takes keys with values; give it an alias of some")
        inherited |= defaults
    return inherited | data


def _fault(event: Any, message: str) -> InvalidRequest:
    return InvalidRequest(f"line {event.start_mark.line + 1}: {message}")
