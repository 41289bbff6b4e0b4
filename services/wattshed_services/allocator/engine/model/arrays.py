"""Names for the engine's array types."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.integer[Any]]
Floats = NDArray[np.floating[Any]]
Mask = NDArray[np.bool_]


def regather(array: NDArray[Any], source: Ints, axis: int = 0) -> NDArray[Any]:
    """The slices of `array` that `source` names, and zeros where it is -1."""
    blank = np.zeros_like(array, shape=(*array.shape[:axis], 1, *array.shape[axis + 1 :]))
    return np.concatenate([array, blank], axis).take(source, axis)
