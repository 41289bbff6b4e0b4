"""Names that the front ends give in Wattshed."""

import re

from wattshed.errors import InvalidRequest

IMMOVABLE = {"wattshed.io/immovable": "true"}
"""A selector that no node matches, so that no room is booked for a replacement."""


def check_cluster_name(name: str) -> None:
    if not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,38}[a-z0-9])?", name):
        raise InvalidRequest(
            f"--name: {name[:50]!r} must be at most 40 lower-case letters, digits and -, "
            "as in hall-2"
        )
