"""Reads YAML, JSON and TOML into plain data, within bounds."""

import contextlib
import re
import tomllib
from pathlib import Path
from typing import Any

import yaml

from wattshed import limits
from wattshed._input.bounds import TOO_DEEP, check_size, within_depth
from wattshed._input.json_reader import parse_json
from wattshed._input.syntax_errors import not_valid
from wattshed._input.text import read_text
from wattshed.errors import InvalidRequest
from wattshed_services.files.yaml_reader import read_yaml

_TOML_START = re.compile(r"""(?:\s++|#.*+)*+(\[\[?[\w.":-]++\]\]?[ \t]*+[#\n]|[\w."-]++[ \t]*+=)""")
_TOML_QUOTED = re.compile(r""""(?:[^"\\\n]|\\.)*+"|'[^'\n]*+'""")
_TOML_KEY = rf"(?:[\w-]++|{_TOML_QUOTED.pattern})"
_TOML_HEADER = re.compile(r"^[ \t]*+\[", re.MULTILINE)
_DOTTED_TOML_KEY = re.compile(
    rf"(?:^|[\[{{,])((?:[ \t]*+{_TOML_KEY}[ \t]*+\.)++)(?![0-9]*+[ \t]*+[,\n])", re.MULTILINE
)


def read_document(path: Path) -> Any:
    """A file's data. The format follows its ending, else its content."""
    return document_of(path, read_text(path))


def document_of(path: Path, text: str) -> Any:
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


def _parse_toml(text: str) -> Any:
    _check_toml_size(text)
    try:
        data = tomllib.loads(text)
    except RecursionError:
        raise InvalidRequest(TOO_DEEP) from None
    except ValueError as error:
        raise InvalidRequest(not_valid("TOML", error, text)) from None
    return within_depth(data)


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
        raise InvalidRequest(f"line {line}: {not_valid('YAML', error.problem, text)}") from None
    except (yaml.YAMLError, UnicodeError) as error:
        raise InvalidRequest(not_valid("YAML", error, text)) from None
