"""Faults of processes, the network, the store and the hosts."""

import asyncio

from tests.simulator.hall import NODES, SLICED, sliced_host
from tests.support.audit import OVERSHOOT_WATTS
from wattshed import Unavailable
from wattshed_services.allocator.work import Room
from wattshed_services.store.streams import StoreFull


async def weather(cell, rng, until):
    """One fault after another. Each ends by itself, and all by `until`."""
    clock = asyncio.get_running_loop().time

    async def passing(most_seconds):
        await asyncio.sleep(max(0, min(rng.uniform(0.5, most_seconds), until - clock())))

    async def crash(allocator):
        cell.crash(allocator)
        await passing(3)
        cell.start_allocator()

    async def stop(allocator):
        allocator.task.cancel()
        cell.allocators.remove(allocator)
        cell.start_allocator()

    async def freeze(allocator):
        allocator.frozen = True
        await passing(8)
        allocator.thaw()

    async def partition(allocator):
        allocator.cut_off = True
        await passing(8)
        allocator.cut_off = False

    async def outage(_):
        cell.network.down = True
        await passing(4)
        cell.network.down = False

    async def shortage(_):
        cell.room = Room("short", "short", wants_snapshot=True)
        await passing(4)
        cell.room = Room()

    async def in_a_lull(harm):
        """Only a running leader can make up for it, so no other fault comes until it has."""
        cell.network.faultiness = 0
        await asyncio.sleep(9)  # for stray messages, and for a takeover that is under way
        if len(cell.leaders) == 1:
            harm()
            await asyncio.sleep(9)

    async def loss(_):
        await in_a_lull(lambda: rng.choice([cell.ledger, cell.facility]).lose_the_start(rng))

    async def refusal(_):
        await in_a_lull(lambda: setattr(cell.ledger, "refusals", rng.randint(1, 3)))

    while clock() < until:
        await passing(3)
        if rng.random() < 0.3:
            cell.inventories[SLICED] = sliced_host(rng.choice([0, 2, 3]))
        _trouble_hosts(cell, rng, rng.sample(NODES, 3))
        _trouble_history(cell.witness.archive, rng)
        cell.network.faultiness = rng.choice([0, 0.01, 0.05, 0.05])
        cell.silent ^= {rng.choice(NODES)} if len(cell.silent) < 2 else {min(cell.silent)}
        fault = rng.choice([crash, stop, freeze, freeze, partition, outage, shortage, loss])
        fault = refusal if fault is loss and rng.random() < 0.3 else fault
        cell.witness.counts[fault.__name__] += 1
        await fault(rng.choice(cell.leaders or cell.allocators))
    cell.network.faultiness, cell.witness.archive.trouble = 0, None
    _trouble_hosts(cell, rng, [None] * 3)


def _trouble_history(archive, rng):
    """Its streams may be away, so that history waits in the ledger, or full, so that it is lost."""
    troubles = [None, Unavailable("the stream has no leader"), StoreFull("it is simulated")]
    (archive.trouble,) = rng.choices(troubles, [16, 5, 1])


def _trouble_hosts(cell, rng, nodes):
    """One may reboot, keeping its limits; one ignore commands; and one draw above its limits."""
    rebooting, deaf, overshooting = (node if rng.random() < 0.4 else None for node in nodes)
    cell.rebooting = {rebooting}
    cell.witness.counts["reboots"] += rebooting is not None
    for name, host in cell.hosts.items():
        host.is_deaf = name == deaf
        for board in host.limits:
            use = rng.choice([150, 400, 700]) if name != overshooting else 800
            over = OVERSHOOT_WATTS * (name == overshooting)
            host.draws[board] = lambda limit, use=use, over=over: min(use, limit + over)
