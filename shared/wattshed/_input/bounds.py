"""The errors for a file that would take too long or too much memory to read."""

from wattshed import limits
from wattshed.errors import InvalidRequest

TOO_DEEP = f"is nested over {limits.NESTING} levels deep; flatten it"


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
