"""Spreads out retries, so that clients which failed together do not come back together."""

import random

# Our own generator, so that a program that seeds `random` keeps its sequence.
_random = random.Random()


def jittered(seconds: float) -> float:
    """Between half of `seconds` and all of it."""
    return seconds * _random.uniform(0.5, 1)
