"""The errors for a file that would take too long or too much memory to read."""

from typing import Any

from wattshed import limits
from wattshed.errors import InvalidRequest

TOO_DEEP = f"is nested over {limits.NESTING} levels deep; flatten it"

_CONTAINERS = (dict, list)


def check_size(language: str, values: int, most_values: int, mappings: int) -> None:
    if values > most_values:
        fix = "split it" if most_values >= limits.FILE_VALUES else "split it, or write it as JSON"
        raise InvalidRequest(
            f"has over {most_values:,} keys and values, the limit for {language}; {fix}"
        )
    if mappings > limits.FILE_MAPPINGS:
        raise InvalidRequest(
            f"has over {limits.FILE_MAPPINGS:,} mappings, such as nodes and cards; split it"
        )


def within_depth(data: Any) -> Any:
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
