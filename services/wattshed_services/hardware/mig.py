"""Works out a MIG slice's profile, which `nvidia-smi -q -x` does not name."""

import math
import re
from typing import NamedTuple

_GIB = 1 << 30


class _Geometry(NamedTuple):
    """`most_processors` is by a profile's compute units. `card_gib` has the model's sizes."""

    most_processors: dict[int, int]
    card_gib: tuple[int, ...]

    def parts(self, units: int) -> tuple[int, ...]:
        """A profile of so many units has 1/n of the card's memory, for one of these n."""
        if 7 in self.most_processors:
            return {1: (8, 4), 2: (4,), 3: (2,), 4: (2,), 7: (1,)}[units]
        return (4 // units,)


_AMPERE = {1: 14, 2: 28, 3: 42, 4: 56, 7: 98}
_HOPPER = {1: 26, 2: 32, 3: 60, 4: 64, 7: 132}
_BLACKWELL = {1: 30, 2: 36, 3: 70, 4: 72, 7: 148}
_GRACE_BLACKWELL = {1: 32, 2: 38, 3: 72, 4: 76, 7: 152}
_MODELS = {
    "A30": _Geometry({1: 14, 2: 28, 4: 56}, (24,)),
    "A100|A800": _Geometry(_AMPERE, (40, 80)),
    "H100|H800": _Geometry(_HOPPER, (80, 94, 96)),
    "H200": _Geometry(_HOPPER, (141,)),
    "GH200": _Geometry(_HOPPER, (96, 144)),
    "B200": _Geometry(_BLACKWELL, (180,)),
    "B300": _Geometry(_BLACKWELL, (269,)),
    "GB200": _Geometry(_GRACE_BLACKWELL, (186, 189)),
    "RTX PRO 6000": _Geometry({1: 46, 2: 94, 4: 188}, (96,)),
}


def profile_of(
    model: str, processors: int | None, slice_bytes: int | None, card_bytes: int | None
) -> str | None:
    """None unless the model is known, and the processors and the memory agree on a profile.

    NVIDIA names a slice for its part of the card's whole GiB, with halves rounded up. An H200 has
    140.4 GiB, so 141, and a slice of 69.75 GiB is half of that: `3g.71gb`.
    """
    known = (g for name, g in _MODELS.items() if re.search(rf"\b({name})\b", model, re.IGNORECASE))
    if not ((geometry := next(known, None)) and processors and slice_bytes):
        return None
    units = next((u for u, most in geometry.most_processors.items() if processors <= most), None)
    if units is None:
        return None
    # In MIG mode only root may read the card's own memory. The closest fit then tells its size.
    sizes = (math.ceil(card_bytes / _GIB),) if card_bytes else geometry.card_gib
    shares = (size / n for size in sizes for n in geometry.parts(units))
    # The driver keeps up to a sixth of a slice's memory for itself.
    fitting = [gib for gib in shares if 0.75 * gib < slice_bytes / _GIB <= gib]
    return f"{units}g.{math.floor(min(fitting) + 0.5)}gb" if fitting else None
