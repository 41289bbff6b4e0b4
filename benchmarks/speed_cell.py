"""A real cell on loopback for the benchmarks over NATS, and the processes that load it."""

import asyncio
import contextlib
import itertools
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Iterable
from pathlib import Path

import msgspec
import nats

from tests.support.processes import WATTSHED, NatsServer, Process
from tests.support.waiting import eventually
from wattshed import Client, Facility, Reading, Workload, subjects
from wattshed.messages.inventory import HEARTBEAT_SECONDS
from wattshed.subjects import DEFAULT_PREFIX, Route
from wattshed_services.files.cluster import Cluster

IN_FLIGHT = 64
ECHO = "echo"

encode = msgspec.json.encode


def subject(route: Route, name: str = "") -> str:
    return route.subject(DEFAULT_PREFIX, name)


class Cell:
    """`nats` is a bare nats-py connection, as a controller in any language would have."""

    def __init__(self, folder: Path, cluster: Cluster, settings: dict[str, str]) -> None:
        self.cluster = cluster
        self.nats = nats.NATS()
        self._folder = folder
        self.server = NatsServer(folder / "nats").start()
        self._environment = settings | {"WATTSHED_NATS": self.server.url}
        self.processes: list[Process] = []

    def spawn(self, *argv: object) -> Process:
        log = self._folder / f"{len(self.processes)}.log"
        self.processes.append(Process(argv, log, self._environment).start())
        return self.processes[-1]

    def serve(self, service: str, *options: object) -> Process:
        return self.spawn(WATTSHED, "serve", service, *options)

    async def announce(self) -> None:
        """Publish each node's inventory once. No node is lost for saying no more."""
        async with Client(self.server.url, timeout=120) as client:
            await client.apply(Facility(lost_after="1d"))
            for node in self.cluster.nodes:
                await self.nats.publish(
                    subject(subjects.INVENTORY, node.name), encode(node.inventory())
                )

            async def all_heard() -> bool:
                return len(await client.nodes()) == len(self.cluster.nodes)

            await eventually(all_heard, 120)
            await client.place(Workload("ready", cpus=1), dry_run=True)

    def start_hosts(self) -> None:
        """Every node heartbeats, and if its cards have a range, obeys and reports their limits."""
        file = self._folder / "cluster.json"
        file.write_bytes(encode(self.cluster))
        self.serve("discovery", "--cluster", file)

    async def start_chatter(self) -> None:
        """Every node heartbeats and reports its power, through discovery and telemetry."""
        self.start_hosts()
        self.serve("telemetry")
        self.spawn(
            sys.executable, "-m", __name__, "meters", self.server.url, len(self.cluster.nodes)
        )
        async with Client(self.server.url) as client:

            async def all_read() -> bool:
                await asyncio.sleep(1)
                return len(await client.meters()) == len(self.cluster.nodes)

            await eventually(all_read, 120)

    async def flood(self, requests: Iterable[tuple[str, bytes]]) -> float:
        """Send them with 64 in flight, and give the answers a second. Each must be a success."""
        pending, answered = iter(requests), 0

        async def send() -> None:
            nonlocal answered
            for to, data in pending:
                answer = b'"making_room"'
                while b'"making_room"' in answer:
                    answer = (await self.nats.request(to, data, timeout=60)).data
                if answer.startswith(b'{"error"') or b'"accepted":false' in answer:
                    raise RuntimeError(f"{data!r} was answered with {answer!r}")
                answered += 1

        started = time.perf_counter()
        await asyncio.gather(*(send() for _ in range(IN_FLIGHT)))
        return answered / (time.perf_counter() - started)


@contextlib.asynccontextmanager
async def running(
    cluster: Cluster, settings: dict[str, str] | None = None
) -> AsyncIterator[tuple[Cell, Process]]:
    """A cell that has heard from its nodes, and its allocator."""
    with tempfile.TemporaryDirectory() as folder:
        cell = Cell(Path(folder), cluster, settings or {})
        try:
            await cell.nats.connect(cell.server.url)
            cell.serve("facility")
            allocator = cell.serve("allocator")
            await eventually(lambda: "leading" in allocator.output())
            await cell.announce()
            yield cell, allocator
        finally:
            await cell.nats.close()
            for process in (*cell.processes, cell.server):
                process.kill()


async def _echo(url: str) -> None:
    connection = await nats.connect(url)

    async def answer(message: nats.aio.msg.Msg) -> None:
        await connection.publish(message.reply, message.data)

    await connection.subscribe(ECHO, cb=answer)
    await connection.flush()
    print("listening", flush=True)
    await asyncio.Event().wait()


async def _meters(url: str, count: str) -> None:
    connection = await nats.connect(url)
    names = [f"n{i:05}" for i in range(int(count))]
    due = time.monotonic()
    for beat in itertools.count():
        for name in names[beat % 50 :: 50]:
            reading = Reading(node=name, watts=500 + beat % 97)
            await connection.publish(subject(subjects.NODE_READING, name), encode(reading))
        due += HEARTBEAT_SECONDS / 50
        await asyncio.sleep(due - time.monotonic())


if __name__ == "__main__":
    asyncio.run({"echo": _echo, "meters": _meters}[sys.argv[1]](*sys.argv[2:]))
