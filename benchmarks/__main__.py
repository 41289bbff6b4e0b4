"""Runs every benchmark, or the named ones. Exits with 1 if any misses a target."""

import argparse
import importlib
import sys
import time

from benchmarks.data import NoData
from benchmarks.report import console

BENCHMARKS = (
    *("traces", "mixes", "departures", "rack_caps", "ablation"),
    *("power_traces", "speed_engine", "speed_bus", "speed_changes", "speed_ledger"),
    *("speed_queue", "power_control", "speed_control", "speed_kubernetes", "closed_nodes"),
    *("speed_history", "speed_capacity", "speed_console"),
)
"""Modules whose `run()` prints figures, and returns the targets that they missed."""


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHMARKS))
    names = parser.parse_args().names or BENCHMARKS
    if unknown := [name for name in names if name not in BENCHMARKS]:
        parser.error(f"no benchmark is named {unknown[0]!r}; choose from {', '.join(BENCHMARKS)}")
    missed = []
    for number, name in enumerate(names, 1):
        console.rule(f"{name} ({number} of {len(names)})")
        missed += [f"{name}: {target}" for target in _run(name)]
    for target in missed:
        console.print(f"Missed {target}")
    return 1 if missed else 0


def _run(name: str) -> list[str]:
    benchmark = importlib.import_module(f"benchmarks.{name}")
    console.print(benchmark.__doc__.splitlines()[0])
    start = time.monotonic()
    try:
        missed = benchmark.run()
    except NoData as reason:
        console.print(f"Skipped: {reason}")
        return []
    console.print(f"Took {time.monotonic() - start:.0f} s")
    return missed


if __name__ == "__main__":
    sys.exit(main())
