import argparse
import gc
import sys
import traceback
from collections import Counter
from multiprocessing import Pool

from tests.simulator.run import simulate


def attempt(seed):
    try:
        return simulate(seed)
    except Exception:
        traceback.print_exc()
        return Counter(failed=1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Run the allocator through seeded faults.")
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("count", type=int, nargs="?", default=1)
    parser.add_argument("--jobs", type=int, help="processes to use (default: one for each core)")
    arguments = parser.parse_args()
    seeds = range(arguments.first, arguments.first + arguments.count)
    totals = Counter()
    gc.freeze()
    gc.set_threshold(50_000)
    with Pool(arguments.jobs) as pool:
        for done, counts in enumerate(pool.imap(attempt, seeds, chunksize=10), 1):
            totals += counts
            if done % 250 == 0 or done == len(seeds):
                print(
                    f"{done:,} of {len(seeds):,} seeds run, {totals['failed']} failed", flush=True
                )
    print(", ".join(f"{name}: {count:,}" for name, count in sorted(totals.items())))
    sys.exit(bool(totals["failed"]))
