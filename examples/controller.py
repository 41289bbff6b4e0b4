"""A controller: it keeps one workload running, follows drains, and can be killed at any time.

    python examples/controller.py web --replicas 2 --gpus 4
    wattshed facility hold rack:r1 --drain

It remembers nothing. It compares what Wattshed has placed with what runs, and closes the gap.
If the cell is restored to an older state, it stops nothing, and saves what runs for adoption.
"""

import argparse
import asyncio
import contextlib
import math
import shlex
import sys
from pathlib import Path
from typing import NoReturn

import msgspec

from wattshed import (
    Client,
    Decision,
    InvalidRequest,
    LedgerRewound,
    Replica,
    WattshedError,
    Workload,
)


class Runtime:
    """Stands in for your containers. A replica is a file, which also outlives the controller."""

    def __init__(self, folder: Path, warm_up_seconds: float) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder
        self._warm_up_seconds = warm_up_seconds

    def running(self) -> set[str]:
        return {path.stem for path in self._folder.glob("*.replica")}

    def start(self, replica: Replica) -> None:
        # A real one launches each shard on `shard.node`, with `shard.env`.
        self._path(replica.id).write_bytes(msgspec.json.encode(replica.shards))
        print("started", replica.id, "on", *(shard.node for shard in replica.shards), flush=True)

    async def until_serving(self, replica: Replica) -> None:
        await asyncio.sleep(self._warm_up_seconds)

    def stop(self, replica_id: str) -> None:
        self._path(replica_id).unlink()
        print("stopped", replica_id, flush=True)

    def _path(self, replica_id: str) -> Path:
        return self._folder / f"{replica_id}.replica"


async def control(workload: Workload, runtime: Runtime) -> None:
    """Until the workload is released."""
    # With no timeout, each call outlasts any outage of the bus or the allocator.
    async with Client(timeout=math.inf) as client:
        decision = await client.place(workload)  # after a restart: the same placement
        if decision.waiting:  # it has no replicas yet, and the watch will show them start
            print("waiting, number", decision.waiting.position, "in line", flush=True)
        elif not decision.accepted:
            sys.exit("\n".join(["refused:", *(why.message for why in decision.rejections)]))
        async with contextlib.aclosing(client.watch(workload.owner)) as states:
            async for placed in states:
                await reconcile(client, runtime, list(placed.values()))
                if workload.name not in placed:
                    return


async def reconcile(client: Client, runtime: Runtime, placed: list[Decision]) -> None:
    replicas = [(decision, replica) for decision in placed for replica in decision.replicas]
    wanted = {replica.id: replica for _, replica in replicas if replica.state != "stopping"}
    running = runtime.running()
    for replica_id in running - wanted.keys():
        runtime.stop(replica_id)
    for replica_id in wanted.keys() - running:
        runtime.start(wanted[replica_id])
    await asyncio.gather(*(report(client, runtime, *pair) for pair in replicas))


async def report(client: Client, runtime: Runtime, decision: Decision, replica: Replica) -> None:
    """Act first and report after: a crash in between only repeats the report."""
    try:
        if replica.state == "stopping":
            await client.stopped(decision, replica.id)
        elif replica.state == "placed":
            await runtime.until_serving(replica)
            await client.ready(decision, replica.id)
    except InvalidRequest as error:
        if error.code != "not_found":  # released meanwhile, as the next state will show
            raise


def hand_over(rewound: LedgerRewound, listing: Path) -> NoReturn:
    """The cell has forgotten what runs. To reconcile with it would stop healthy replicas."""
    listing.write_bytes(msgspec.json.encode(list(rewound.known.values())))
    adopt = shlex.join(["wattshed", "adopt", "-f", str(listing)])
    sys.exit(f"{rewound.message}\nrun `{adopt}`, and then start this controller again")


def main() -> None:
    parser = argparse.ArgumentParser(description="Keep one workload running on Wattshed.")
    parser.add_argument("name")
    parser.add_argument("--replicas", type=int, default=2)
    parser.add_argument("--gpus", type=float, default=1)
    parser.add_argument("--warm-up", type=float, default=2, metavar="SECONDS")
    parser.add_argument("--folder", type=Path, help="for its replicas' files; else NAME-replicas")
    parser.add_argument("--queue", action="store_true", help="wait for room")
    parser.add_argument("--preemptible", action="store_true", help="give way to urgent work")
    args = parser.parse_args()
    folder = args.folder or Path(f"{args.name}-replicas")
    try:
        workload = Workload(
            args.name,
            args.replicas,
            gpus=args.gpus,
            owner=f"example/{args.name}",
            queue=args.queue,
            preemptible=args.preemptible,
        )
        asyncio.run(control(workload, Runtime(folder, args.warm_up)))
    except LedgerRewound as rewound:
        hand_over(rewound, folder / "listing.json")
    except WattshedError as error:
        sys.exit(error.message)
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
