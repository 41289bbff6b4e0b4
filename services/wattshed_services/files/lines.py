"""Finds the line of a value in YAML or JSON, once an error needs it. Loading keeps no lines."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml

from wattshed._input.strict import plain_key

_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_MOST_CHARACTERS = 8_000_000  # parsing more again would hold the error up for seconds


def where(path: Path, text: str, keys: Sequence[str | int]) -> str:
    """As in `hall.yaml: line 12`: that of the last of `keys` that is written out there."""
    line = None
    if path.suffix.lower() != ".toml" and len(text) <= _MOST_CHARACTERS:
        with contextlib.suppress(yaml.YAMLError, UnicodeError):
            line = _line_of(iter(_LOADER(text).get_event, None), keys)
    return f"{path}: line {line}" if line else str(path)


def _line_of(events: Iterator[Any], keys: Sequence[str | int]) -> int | None:
    line = None
    if keys and isinstance(keys[0], int):
        node = _nth(_items_of_all_documents(events), keys[0], events)
        line, keys = node and node.start_mark.line + 1, keys[1:]
    else:
        node = next((event for event in events if isinstance(event, yaml.NodeEvent)), None)
    for key in keys:
        if isinstance(node, yaml.SequenceStartEvent) and isinstance(key, int):
            found = node = _nth(_children(events), key, events)
        elif isinstance(node, yaml.MappingStartEvent) and isinstance(key, str):
            found = _key(events, key)
            node = next(events)
        else:
            break
        if found is None:
            break
        line = found.start_mark.line + 1
    return line


def _items_of_all_documents(events: Iterator[Any]) -> Iterator[Any]:
    """Several documents are read as one list."""
    for event in events:
        if isinstance(event, yaml.SequenceStartEvent):
            yield from _children(events)
        elif isinstance(event, yaml.NodeEvent) and getattr(event, "value", True):
            yield event


def _children(events: Iterator[Any]) -> Iterator[Any]:
    while not isinstance(event := next(events), yaml.CollectionEndEvent):
        yield event


def _nth(items: Iterator[Any], index: int, events: Iterator[Any]) -> Any:
    for number, item in enumerate(items):
        if number == index:
            return item
        _skip(item, events)
    return None


def _key(events: Iterator[Any], key: str) -> Any:
    for event in _children(events):
        written = getattr(event, "value", "")
        # A field has many spellings, and is asked for in the plain one. A name has only one.
        if key in (written, plain_key(written)):
            return event
        _skip(next(events), events)
    return None


def _skip(node: Any, events: Iterator[Any]) -> None:
    if isinstance(node, yaml.CollectionStartEvent):
        for child in _children(events):
            _skip(child, events)
