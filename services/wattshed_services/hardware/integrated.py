"""Tells a processor's built-in graphics from a real card, by the little that an inventory has."""

import re

_GIB = 1 << 30
_NAMED = re.compile(
    r"\bradeon (\d{3}m|80\d0s)\b"
    r"|\bradeon (rx )?vega (\d|10|11|mobile)\b"
    r"|\b(u?hd|iris( \w+)?) graphics\b"
    # The names in the list of PCI ids, which the tools print for want of a better one.
    r"|^(amd )?(barcelo|cezanne|granite ridge|hawkpoint|krackan|lucienne|mendocino|phoenix"
    r"|picasso|raphael|raven|rembrandt|renoir|strix)\d?( \[|$)"
)
# ROCm also gives this name to any card that it does not know, so the memory must agree.
_NAMELESS = re.compile(r"\bradeon graphics\b")


def is_integrated(model: str, memory_bytes: int | None) -> bool:
    """A GB10 or an MI300A is built in too, but is what its host is bought for, so is not one."""
    name = " ".join(re.sub(r"\((tm|r)\)", " ", model.lower()).split())
    if _NAMELESS.search(name) and (memory_bytes or 0) <= 4 * _GIB:
        return True
    return bool(_NAMED.search(name)) or 0 < (memory_bytes or 0) < _GIB
