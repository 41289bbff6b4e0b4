"""Reads YAML, JSON and TOML into plain data, within bounds."""

import codecs
import contextlib
import json
import re
import sys
import tomllib
from collections import Counter
from pathlib import Path
from typing import Any

import msgspec
import yaml

from wattshed import limits
from wattshed._input.bounds import TOO_DEEP, check_size
from wattshed._input.yaml_reader import read_yaml
from wattshed.errors import InvalidRequest

_TOML_START = re.compile(r"""(?:\s++|#.*+)*+(\[\[?[\w.":-]++\]\]?[ \t]*+[#\n]|[\w."-]++[ \t]*+=)""")
_TOML_QUOTED = re.compile(r""""(?:[^"\\\n]|\\.)*+"|'[^'\n]*+'""")
_TOML_KEY = rf"(?:[\w-]++|{_TOML_QUOTED.pattern})"
_TOML_HEADER = re.compile(r"^[ \t]*+\[", re.MULTILINE)
_DOTTED_TOML_KEY = re.compile(
    rf"(?:^|[\[{{,])((?:[ \t]*+{_TOML_KEY}[ \t]*+\.)++)(?![0-9]*+[ \t]*+[,\n])", re.MULTILINE
)
_CHARACTERS_SEARCHED = 1 << 20
_CONTAINERS = (dict, list)
_SLIPS = (
    ("YAML JSON TOML", r"^```", "remove the lines with ```"),
    ("YAML JSON TOML", "\xa0", "it has no-break spaces, so retype those as plain ones"),
    ("YAML JSON TOML", "[\u201c\u201d]", "it has curly quotes, so retype those as straight ones"),
    ("YAML", r"^ *+\t", "indent with spaces, not tabs"),
    ("JSON", r"^[ \t]*+(//|#|/\*)", "JSON has no comments, so remove them"),
    ("JSON", r",\s*+[\]}]", "remove the comma after a last item"),
)
"""What a parser's own message does not name: the formats, the sign of it, and the fix."""


def read_text(path: Path) -> str:
    """A file's text whatever its encoding and line ends. `-` is standard input."""
    try:
        if str(path) == "-":
            data = sys.stdin.buffer.read(limits.FILE_BYTES + 1)
        else:
            with path.open("rb") as file:
                data = file.read(limits.FILE_BYTES + 1)
    except OSError as error:
        raise InvalidRequest(f"{path}: cannot be read ({error.strerror}); check the path") from None
    if len(data) > limits.FILE_BYTES:
        raise InvalidRequest(f"{path}: is over {limits.FILE_BYTES >> 20} MiB; split it")
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")
    if "\0" in text:
        raise InvalidRequest(f"{path}: is not text; save it as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")


def read_document(path: Path) -> Any:
    """A file's data. The format follows its ending, else its content."""
    text = read_text(path)
    try:
        data = parse_document(text, path.suffix.lower())
    except InvalidRequest as error:
        raise InvalidRequest(f"{path}: {error}") from None
    if data is None:
        raise InvalidRequest(f"{path}: is empty; check that it was saved")
    return data


def parse_document(text: str, suffix: str = "") -> Any:
    if not text or text.isspace():
        return None
    if suffix == ".json":
        return parse_json(text)
    if suffix in (".yaml", ".yml"):
        return _parse_yaml(text)
    if suffix == ".toml" or _TOML_START.match(text):
        return _parse_toml(text)
    with contextlib.suppress(InvalidRequest):
        return parse_json(text)
    return _parse_yaml(text)


def parse_json(text: str | bytes) -> Any:
    if isinstance(text, str):  # a message is bounded by the bus
        # Each key and value follows one of these marks, so they can be counted before parsing.
        check_size("JSON", sum(map(text.count, ",:[{")), limits.FILE_VALUES, text.count("{"))
    try:
        data = _within_depth(json.loads(text, object_pairs_hook=_without_repeats))
        msgspec.json.encode(data)  # Python's reader lets through text that cannot be written
    except RecursionError:
        raise InvalidRequest(TOO_DEEP) from None
    except UnicodeEncodeError:
        raise InvalidRequest("has half a surrogate pair, such as \\ud800; remove it") from None
    except InvalidRequest:
        raise
    except ValueError as error:
        raise InvalidRequest(_not_valid("JSON", error, text)) from None
    return data


def _parse_toml(text: str) -> Any:
    _check_toml_size(text)
    try:
        data = tomllib.loads(text)
    except RecursionError:
        raise InvalidRequest(TOO_DEEP) from None
    except ValueError as error:
        raise InvalidRequest(_not_valid("TOML", error, text)) from None
    return _within_depth(data)


def _check_toml_size(text: str) -> None:
    if len(text) > limits.TOML_CHARACTERS:
        raise InvalidRequest(
            f"has over {limits.TOML_CHARACTERS:,} characters, the limit for TOML; "
            "split it, or write it as JSON"
        )
    values = sum(map(text.count, ",[{")) + 2 * text.count("=")
    tables = text.count("{") + len(_TOML_HEADER.findall(text))
    check_size("TOML", values, limits.TOML_VALUES, tables)
    for key in _DOTTED_TOML_KEY.finditer(text):
        # Each dot makes a table, and tomllib takes time by the square of their number.
        dots = _TOML_QUOTED.sub("", key[1]).count(".")
        if dots >= limits.TOML_KEY_PARTS:
            raise InvalidRequest(
                f"has a key nested over {limits.TOML_KEY_PARTS} levels deep; flatten it"
            )
        tables += dots
        check_size("TOML", values, limits.TOML_VALUES, tables)


def _parse_yaml(text: str) -> Any:
    try:
        return read_yaml(text)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InvalidRequest(f"line {line}: {_not_valid('YAML', error.problem, text)}") from None
    except (yaml.YAMLError, UnicodeError) as error:
        raise InvalidRequest(_not_valid("YAML", error, text)) from None


def _not_valid(language: str, error: object, text: str | bytes) -> str:
    if "int_max_str" in str(error):
        return f"is not valid {language}: a number has too many digits"
    start = text[:_CHARACTERS_SEARCHED] if isinstance(text, str) else ""
    fixes = [
        fix
        for languages, sign, fix in _SLIPS
        if language in languages and re.search(sign, start, re.MULTILINE)
    ]
    cause = str(error).partition("\n")[0][:300]
    return "; ".join([f"is not valid {language}: {cause}", *fixes])


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    data = dict(pairs)
    if len(data) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise InvalidRequest(f"{key[:60]!r} is given twice; keep one")
    return data


def _within_depth(data: Any) -> Any:
    level = [data]
    for _ in range(limits.NESTING + 1):
        level = [
            child
            for item in level
            if isinstance(item, _CONTAINERS)
            for child in (item.values() if isinstance(item, dict) else item)
        ]
    if level:
        raise InvalidRequest(TOO_DEEP)
    return data
