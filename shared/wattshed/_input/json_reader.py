"""Reads JSON into plain data, within bounds."""

import json
from collections import Counter
from typing import Any

import msgspec

from wattshed import limits
from wattshed._input.bounds import TOO_DEEP, check_size, within_depth
from wattshed._input.syntax_errors import not_valid
from wattshed.errors import InvalidRequest


def parse_json(text: str | bytes) -> Any:
    if isinstance(text, str):  # a message is bounded by the bus
        # Each key and value follows one of these marks, so they can be counted before parsing.
        check_size("JSON", sum(map(text.count, ",:[{")), limits.FILE_VALUES, text.count("{"))
    try:
        data = within_depth(json.loads(text, object_pairs_hook=_without_repeats))
        msgspec.json.encode(data)  # Python's reader lets through text that cannot be written
    except RecursionError:
        raise InvalidRequest(TOO_DEEP) from None
    except UnicodeEncodeError:
        raise InvalidRequest("has half a surrogate pair, such as \\ud800; remove it") from None
    except InvalidRequest:
        raise
    except ValueError as error:
        raise InvalidRequest(not_valid("JSON", error, text)) from None
    return data


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    data = dict(pairs)
    if len(data) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise InvalidRequest(f"{key[:60]!r} is given twice; keep one")
    return data
