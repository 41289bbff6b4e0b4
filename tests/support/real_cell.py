"""A cell of real processes under load, and the check that its store has all that it told."""

import contextlib
import itertools
import json
import signal
import time
from collections import Counter

from tests.support.command import command
from tests.support.jetstream import stream_api
from tests.support.load import Load, overbooked, placement
from tests.support.processes import WATTSHED, Process
from tests.support.waiting import eventually
from wattshed import BusOptions, Client, Hold
from wattshed._transport.bus import Bus
from wattshed_services.store.jetstream import reaches_the_store

CLIENTS = 64
NODES = 12  # too few for all that the clients ask, so that a card freed wrongly is granted again


def logged(process, event):
    lines = (line for line in process.output().split("\n")[:-1] if f'"{event}"' in line)
    return [json.loads(line) for line in lines]


def epochs(allocator):
    return [line["epoch"] for line in logged(allocator, "leading")]


class RealCell:
    """Simulated hosts, a facility service, a leader and a standby."""

    def __init__(self, servers, folder, stack):
        self._servers, self._folder, self._stack = servers, folder, stack
        self._numbers = itertools.count()
        self._holds = set()
        self.bus = Bus(BusOptions(nats=servers.url), "test")
        self.bus.quorum_test = reaches_the_store
        self.retired = []

    async def start(self, first_url=None):
        """With `first_url`, all connect there, and learn of the other servers from it."""
        self._url = first_url or self._servers.url
        nodes = [{"name": f"n{i}", "gpus": {"count": 8}} for i in range(NODES)]
        (self._folder / "hall.json").write_text(json.dumps({"nodes": nodes}))
        self.hosts = self._serve("discovery", "--cluster", self._folder / "hall.json")
        self.facility = self._serve("facility")
        await self._start_allocators()
        await self.bus.open(wait=False)
        self._stack.push_async_callback(self.bus.close)
        await eventually(self._has_its_streams, 90)
        self.load = Load(self._url, CLIENTS)
        self._stack.push_async_callback(self.load.abandon)
        await self.load.progress()

    def leader_and_standby(self):
        return sorted(self.allocators, key=lambda a: max(epochs(a), default=0), reverse=True)

    async def hold(self):
        """A change to the facility, which the store must have from now on."""
        async with Client(self._url, timeout=90) as client:
            receipt = await client.hold(Hold(f"rack:r{next(self._numbers)}"))
        self._holds |= {hold.domain for hold in receipt.holds}

    async def cross_a_snapshot(self):
        def snapshots():
            return sum(len(logged(allocator, "snapshot")) for allocator in self.allocators)

        before = snapshots()
        await eventually(lambda: snapshots() > before, 120)

    async def depose(self, fault):
        """Kill or freeze the leader, see the standby take over, and bring the old leader back."""
        leader, standby = self.leader_and_standby()
        before, struck = epochs(standby), time.monotonic()
        leader.signal(fault)
        await eventually(lambda: epochs(standby) != before, 60)
        await self.recover(f"{fault.name} of the leader", takeover=time.monotonic() - struck)
        if fault == signal.SIGSTOP:
            # It wakes with requests in hand, and takes itself for the leader.
            leader.signal(signal.SIGCONT)
        else:
            starts = len(logged(leader, "started"))
            leader.kill()
            leader.start()
            await eventually(lambda: len(logged(leader, "started")) > starts, 90)
        await self.load.progress()

    async def recover(self, fault, **seconds):
        seconds["silence"] = await self.load.progress()
        print(f"{fault}:", ", ".join(f"{name} {value:.1f} s" for name, value in seconds.items()))

    async def check_the_store(self):
        """As allocators read it that have seen nothing else: in place, and from a backup."""
        await self.hold()
        async with self.load.at_rest():
            for allocator in self.allocators:
                assert allocator.kill() == -signal.SIGKILL, "an allocator ended by itself"
            self.retired += self.allocators
            for process in (*self.retired, self.facility, self.hosts):
                assert "Traceback" not in process.output()
                assert "would not replay" not in process.output(), "the store had lost something"
            led = [epoch for allocator in self.retired for epoch in epochs(allocator)]
            assert len(led) == len(set(led)), "two allocators led in one epoch"

            file, copy = self._folder / "cell.backup", f"copy{next(self._numbers)}"
            for words in (("backup", file), ("restore", file, "--prefix", copy)):
                done = await command(self._servers, *words, "--timeout", "60s")
                assert done.status == 0, done.err
            restored = self._serve("allocator", "--prefix", copy)
            await self._start_allocators()
            for prefix in (copy, "wattshed"):
                await self._compare(BusOptions(nats=self._url, prefix=prefix))
            restored.kill()
            await self._compare_the_history()
        print("answers:", dict(self.load.answers), "epochs:", len(led))
        assert all(self.load.answers[kind] for kind in ("placed", "refused", "released"))

    async def _compare(self, options):
        async with Client(options, timeout=90) as client:
            stored = {d.workload: placement(d) for d in await client.workloads()}
            held = {d.domain for d in (await client.facility()).domains if d.held}
        assert stored == self.load.told != {}
        assert not overbooked(stored.values())
        assert held == self._holds

    async def _compare_the_history(self):
        """By a service that was not there for any of it."""
        service = self._serve("history")
        async with Client(self._url, timeout=90) as client:

            async def count():
                kinds = ["placed", "refused", "workload.released", "held"]
                found = Counter()
                async for event in client.history({"kinds": kinds}):
                    found[event.kind.partition(".")[2], event.workload or event.domains[0]] += 1
                return found if told <= found.keys() else None

            told = self.load.events | {("held", domain) for domain in self._holds}
            found = await eventually(count, 60)
        service.kill()
        assert set(found.values()) == {1}, "an event is doubled"
        # A refusal whose answer was lost is asked again, and may be granted then.
        assert {kind for kind, _ in found.keys() - told} <= {"refused"}

    async def _has_its_streams(self):
        """This one is made last, and a cluster that has lost a server may not make it."""
        return "config" in await stream_api(self.bus, "INFO", "WATTSHED_HISTORY_REFUSALS")

    async def _start_allocators(self):
        self.allocators = [self._serve("allocator") for _ in range(2)]
        await eventually(lambda: all(logged(a, "started") for a in self.allocators), 90)

    def _serve(self, *words):
        log = self._folder / f"{words[0]}-{next(self._numbers)}.log"
        process = Process([WATTSHED, "serve", *words], log, {"WATTSHED_NATS": self._url}).start()
        self._stack.callback(process.kill)
        return process


@contextlib.asynccontextmanager
async def real_cell(servers, folder, first_url=None):
    async with contextlib.AsyncExitStack() as stack:
        stack.callback(servers.start().kill)
        cell = RealCell(servers, folder, stack)
        await cell.start(first_url)
        yield cell
