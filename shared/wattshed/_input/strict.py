"""Turns loose data into a struct: lenient about spelling, strict about meaning.

Letter case, `-` for `_`, `"2"` for 2 and `yes` for true are forgiven where the struct leaves no
doubt. An unknown key or a wrong value is an error that names the field and the fix.
"""

import contextlib
import difflib
import re
from collections.abc import Callable, Iterable
from datetime import datetime
from functools import cache, partial
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from wattshed.errors import InvalidRequest
from wattshed.units import as_text

T = TypeVar("T")

_TRUTH = dict.fromkeys(("true", "yes", "on"), True) | dict.fromkeys(("false", "no", "off"), False)
_LISTS = (inspect.ListType, inspect.VarTupleType)
_MAPPINGS = (inspect.StructType, inspect.DictType)
_WANTED: dict[type[inspect.Type], str] = {
    inspect.BoolType: "true or false",
    inspect.IntType: "a whole number",
    inspect.FloatType: "a number, as in 2 or 0.5",
    inspect.StrType: "text",
    inspect.DateTimeType: "a time, as in 2030-01-31T22:00:00Z",
    **dict.fromkeys(_LISTS, "a list"),
    **dict.fromkeys(_MAPPINGS, "keys with values"),
}
_BARE_NUMBER = re.compile(r"\d{1,15}(\.\d{1,15})?")
_NAMING_KEYS = ("name", "id", "node", "domain")
_CONTAINERS = (dict, list, tuple)
_MOST_COMMAS = 10_000  # more than any list of names may have

_Tidier = Callable[[Any], Any]
_tidier_of: Callable[[Any], _Tidier] = cache(lambda kind: _tidier(inspect.type_info(kind)))


class FieldError(InvalidRequest):
    """`keys` lead from the top of the data to what is wrong, so that a file can name its line."""

    def __init__(self, message: str, keys: tuple[str | int, ...] = ()) -> None:
        super().__init__(message)
        self.keys = keys


def convert(data: object, kind: type[T], source: str = "") -> T:
    """`data` as a `kind`. An error starts with `source`, such as the file's name."""
    with contextlib.suppress(msgspec.ValidationError, UnicodeError):
        return msgspec.convert(data, kind)
    return convert_in_one_pass(data, kind, source)


def convert_in_one_pass(data: object, kind: type[T], source: str = "") -> T:
    """For large data, where a quick try that failed at the last item would double the work."""
    try:
        return _build(_tidier_of(kind)(data), kind)
    except _Misfit as misfit:
        parts = (source, misfit.path.removeprefix("."), misfit.message)
        raise FieldError(": ".join(filter(None, parts)), misfit.keys) from None


def item_name(item: object) -> str | None:
    """What an item of a list calls itself, quoted, so that an error can point to it."""
    keys = {plain_key(key): value for key, value in item.items()} if isinstance(item, dict) else {}
    name = next((keys[key] for key in _NAMING_KEYS if keys.get(key)), None)
    return _shown(name) if isinstance(name, str) else None


def suggest(word: str, known: Iterable[str]) -> str:
    """The nearest of `known` as a question, or else all of them."""
    choices = list(known)
    near = difflib.get_close_matches(word[:100], choices, n=1, cutoff=0.65)
    return f"did you mean {near[0]}?" if near else f"use one of {', '.join(choices[:40])}"


class _Misfit(Exception):
    """Gathers its path on the way out, so that data which fits pays nothing for paths."""

    def __init__(self, message: str, *keys: str | int) -> None:
        self.message = message
        self.path = ""
        self.keys = keys

    def below(self, key: object) -> "_Misfit":
        text = as_text(key)
        step = text if text.isprintable() and len(text) <= 60 else _shown(text)
        self.path, self.keys = f".{step}{self.path}", (text, *self.keys)
        return self


def _build(tidy: object, kind: type[T]) -> T:
    """Each struct is built alone, as msgspec's own paths name no key of a mapping and no item."""
    try:
        return msgspec.convert(tidy, kind)
    except (msgspec.ValidationError, UnicodeError) as error:
        # A struct's own check begins its message with the field.
        raise _Misfit(str(error), *str(error).partition(":")[0].split(".")) from None


def plain_key(word: object) -> str:
    """The one spelling of a key or a choice."""
    return "_".join(as_text(word)[:200].lower().replace("-", "_").split())


def _tidier(kind: inspect.Type) -> _Tidier:
    """The function that tidies values of one type. The type is looked at once, not per value."""
    match kind:
        case inspect.AnyType():
            return lambda value: value
        case inspect.UnionType():
            return _union_tidier(kind)
        case inspect.StructType():
            return _struct_tidier(kind)
        case inspect.DictType():
            return partial(_tidy_dict, _tidier(kind.value_type))
        case inspect.ListType() | inspect.VarTupleType():
            return partial(_tidy_list, _tidier(kind.item_type))
        case inspect.LiteralType():
            return partial(_tidy_choice, {plain_key(choice): choice for choice in kind.values})
    return partial(_tidy_scalar, type(kind))


def _union_tidier(union: inspect.UnionType) -> _Tidier:
    kinds = [kind for kind in union.types if not isinstance(kind, inspect.NoneType)]
    mapping, listed, text = (
        _tidier(next((kind for kind in kinds if isinstance(kind, fitting)), kinds[0]))
        for fitting in (_MAPPINGS, _LISTS, inspect.StrType)
    )
    optional = union.includes_none
    numeric = any(isinstance(kind, inspect.FloatType) for kind in kinds)

    def tidy(value: Any) -> Any:
        if value is None and optional:
            return None
        if isinstance(value, _CONTAINERS):
            return mapping(value) if isinstance(value, dict) else listed(value)
        # A bare number means the same in every format. With a unit it is text, for the struct.
        if numeric and (bare := _BARE_NUMBER.fullmatch(as_text(value))):
            return float(bare[0]) if bare[1] else int(bare[0])
        return text(value)

    return tidy


def _struct_tidier(struct: inspect.StructType) -> _Tidier:
    names = [field.encode_name for field in struct.fields]
    spellings = {spelling: name for name in names for spelling in (name, plain_key(name))}
    tidiers = {field.encode_name: _tidier(field.type) for field in struct.fields}
    required = [field.encode_name for field in struct.fields if field.required]
    optional = {
        field.encode_name
        for field in struct.fields
        if isinstance(field.type, inspect.UnionType) and field.type.includes_none
    }

    def tidy(data: Any) -> Any:
        if not isinstance(data, dict):
            return _tidy_scalar(inspect.StructType, data)
        fields: dict[str, Any] = {}
        for key, value in data.items():
            name = spellings.get(key) or spellings.get(plain_key(key))
            if name is None:
                if struct.forbid_unknown_fields:
                    hint = suggest(plain_key(key), names)
                    raise _Misfit(f"unknown key {_shown(key)}; {hint}", as_text(key))
            elif name in fields:
                raise _Misfit(f"{name} is given twice; keep one")
            elif value is not None or name in optional:
                try:
                    fields[name] = tidiers[name](value)
                except _Misfit as misfit:
                    raise misfit.below(name) from None
        for name in required:
            if name not in fields:
                raise _Misfit(f"{name} is missing; add it")
        return _build(fields, struct.cls)

    return tidy


def _tidy_dict(tidy_value: _Tidier, data: Any) -> Any:
    if not isinstance(data, dict):
        return _tidy_scalar(inspect.DictType, data)
    tidy = {}
    for key, value in data.items():
        try:
            tidy[as_text(key)] = tidy_value(value)
        except _Misfit as misfit:
            raise misfit.below(key) from None
    return tidy


def _tidy_list(tidy_item: _Tidier, items: Any) -> Any:
    if items is None:
        return _tidy_scalar(inspect.ListType, items)
    if isinstance(items, str) and "," in items:
        # `nvlink: cuda1, cuda2` is two cards, and not one with an odd name.
        items = [item for part in items.split(",", _MOST_COMMAS) if (item := part.strip())]
    tidy: list[Any] = []
    for item in items if isinstance(items, list | tuple) else [items]:
        try:
            tidy.append(tidy_item(item))
        except _Misfit as misfit:
            misfit.path = f"[{item_name(item) or len(tidy)}]{misfit.path}"
            misfit.keys = (len(tidy), *misfit.keys)
            raise
    return tidy


def _tidy_choice(choices: dict[str, Any], value: Any) -> Any:
    word = "" if isinstance(value, _CONTAINERS) else plain_key(value)
    if word not in choices:
        hint = suggest(word, map(str, choices.values()))
        raise _Misfit(f"{_shown(value)} is not a choice; {hint}")
    return choices[word]


def _tidy_scalar(kind: type[inspect.Type], value: Any) -> Any:
    if (kind is inspect.StrType and type(value) is str) or isinstance(value, msgspec.Struct):
        return value
    try:
        return _read_scalar(kind, value)
    except (ValueError, KeyError, OverflowError):
        wanted = _WANTED.get(kind, "something else")
        raise _Misfit(f"got {_shown(value)}; give {wanted}") from None


def _read_scalar(kind: type[inspect.Type], value: Any) -> Any:
    if kind is inspect.StrType and isinstance(value, list | tuple):
        # `pdu: [a, b]` means `pdu: "a,b"`.
        return ",".join(_read_scalar(kind, item) for item in value)
    if kind is inspect.StrType and value is None:
        return ""
    if value is None or isinstance(value, _CONTAINERS):
        raise ValueError
    text = str(value).lower() if isinstance(value, bool) else str(value)
    match kind:
        case inspect.StrType:
            return text
        case inspect.FloatType:
            return float(text)
        case inspect.IntType:
            return int(text if text.isdigit() else re.sub(r"\.0*$", "", text.strip()))
        case inspect.BoolType:
            return _TRUTH[plain_key(text)]
        case inspect.DateTimeType:
            return datetime.fromisoformat(text.strip().upper())
    raise ValueError


def _shown(value: object) -> str:
    if isinstance(value, dict | list):
        return "a list" if isinstance(value, list) else "keys with values"
    return "nothing" if value is None else repr(as_text(value)[:60])
