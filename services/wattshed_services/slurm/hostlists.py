"""Slurm's lists, as in `gpu[01-04,7]`. Their order is kept, since `gres_detail` follows it."""

import itertools
import re
from collections.abc import Iterable


def expand(hostlist: str) -> list[str]:
    names = []
    for item in re.findall(r"(?:[^,\[]|\[[^\]]*\])+", hostlist):
        parts = re.split(r"\[([^\]]*)\]", item)
        choices = [_padded(part) if i % 2 else [part] for i, part in enumerate(parts)]
        names += ["".join(chosen) for chosen in itertools.product(*choices)]
    return names


def numbers(ranges: str) -> list[int]:
    return [int(text) for text in _padded(ranges)]


def compress(names: Iterable[str]) -> str:
    """A whole hall's names, written out, would not fit in one argument."""
    by_stem: dict[tuple[str, int], list[int]] = {}
    items = []
    for name in names:
        if found := re.fullmatch(r"(.*?)([0-9]{1,9})", name):
            by_stem.setdefault((found[1], len(found[2])), []).append(int(found[2]))
        else:
            items.append(name)
    for (stem, width), found_numbers in by_stem.items():
        runs = itertools.groupby(enumerate(sorted(found_numbers)), lambda pair: pair[1] - pair[0])
        ends = ([f"{number:0{width}}" for _, number in run] for _, run in runs)
        ranges = ",".join("-".join(dict.fromkeys((run[0], run[-1]))) for run in ends)
        items.append(stem + (ranges if ranges.isdigit() else f"[{ranges}]"))
    return ",".join(sorted(items))


def _padded(ranges: str) -> list[str]:
    texts = []
    for one in ranges.split(","):
        first, _, last = one.partition("-")
        texts += [f"{n:0{len(first)}}" for n in range(int(first), int(last or first) + 1)]
    return texts
