"""One seed: faults for a while, then calm, in which everything must finish and add up."""

import asyncio
import random
from itertools import count
from unittest import mock

import pytest
import structlog
from msgspec.structs import replace

from tests.simulator import hall
from tests.simulator.cell import Cell
from tests.simulator.controllers import Controller, answered
from tests.simulator.loop import SimulatedLoop
from tests.simulator.network import Store
from tests.simulator.operators import Operator
from tests.simulator.weather import weather
from tests.simulator.witness import holdings
from wattshed import Team
from wattshed._transport import jitter
from wattshed_services.allocator import ledger, shipper
from wattshed_services.allocator.engine import engine
from wattshed_services.allocator.engine.io import FacilityChanged
from wattshed_services.allocator.engine.model.format1 import RECORDS
from wattshed_services.allocator.engine.state import State
from wattshed_services.runtime.tasks import stop
from wattshed_services.store.facility import CHANGES, FacilityState
from wattshed_services.store.journal import Journal

FAULTY_SECONDS = 30
CALM_SECONDS = 120


def simulate(seed, *, fenced=True):
    """Counts of what happened. It raises at the first fault that the witness or the end finds."""
    jitter._random.seed(seed)
    loop, faults, logging = SimulatedLoop(), [], structlog.get_config()
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger("critical"))
    main = loop.create_task(_story(random.Random(seed), fenced))

    def fail(_, context):
        if not faults:
            main.cancel()
        faults.append(context.get("exception") or AssertionError(context["message"]))

    step = _validated(engine.Engine.step, one_in=40 if seed % 100 else 1)
    loop.set_exception_handler(fail)
    try:
        with (
            mock.patch.object(ledger, "LEAST_BACKLOG", 40),
            mock.patch.object(shipper, "WAITING_BYTES_WHEN_SHORT", 4_000),
            mock.patch.object(engine, "PAUSES_IN_A_SLICE", 1),
            mock.patch.object(engine.Engine, "step", step),
        ):
            main.add_done_callback(lambda _: loop.stop())
            loop.run_forever()
    finally:
        loop.close()
        structlog.configure(**logging)
    if error := next(iter(faults), None) or main.exception():
        error.add_note(f"replay it with: python -m tests.simulator {seed}")
        raise error
    return main.result()


def _validated(step, one_in):
    """Validation takes longer than all the rest, and an index that has drifted mostly stays so."""
    changes = count()

    def validated(self, given, now):
        output = step(self, given, now)
        if (output.records or isinstance(given, FacilityChanged)) and next(changes) % one_in == 0:
            self.state.validate(self.leader.wall)
        return output

    return validated


async def _story(rng, fenced):
    cell = Cell(rng, hall.hosts(), fenced)
    settings = hall.settings(rng)
    operator, controllers = (
        Operator(cell, rng, settings),
        [Controller(cell, rng, f"c{i}") for i in range(3)],
    )
    await operator.store(settings=settings)
    beating = asyncio.create_task(cell.keep_beating(reporting=settings != hall.FACILITY))
    try:
        for _ in range(2):
            cell.start_allocator()
        if rng.random() < 0.1:
            await _retire_most_hosts(cell)
        until = asyncio.get_running_loop().time() + FAULTY_SECONDS
        async with asyncio.timeout(FAULTY_SECONDS + CALM_SECONDS):
            working = (actor.work(until) for actor in (operator, *controllers))
            await asyncio.gather(weather(cell, rng, until), *working)
            await _calm(cell, operator, controllers)
            await _check_the_end(cell, controllers)
            await _check_the_history(cell)
        assert not beating.done()
        return cell.witness.counts
    finally:
        await _tear_down(cell)


async def _retire_most_hosts(cell):
    """Their silence must not keep a later leader from replacing what other hosts lose."""
    staying = cell.inventories
    cell.inventories = staying | {host.node: host for host in hall.retired()}
    await asyncio.sleep(6)
    cell.inventories = staying
    await asyncio.sleep(20)


async def _calm(cell, operator, controllers):
    """With room made and the silent nodes left lost, all that waits or moves must finish."""
    cell.inventories |= {host.node: host for host in hall.spares()}
    no_quotas = replace(operator.settings, teams=dict.fromkeys(hall.TEAMS, Team()))
    caps = tuple(hold.id for hold in operator.state.holds.values() if hold.is_cap)
    await operator.change(settings=no_quotas, lifted=caps)
    await asyncio.sleep(10)  # until no copy of an old request is in flight, or under way
    for decision in await answered(controllers[0].client.workloads):
        for controller in controllers:
            if decision.workload in controller.refused:
                controller.mine.setdefault(decision.workload, decision)
    while True:
        for controller in controllers:
            await controller.tend()
        if len(cell.leaders) == 1 and all(_settled(cell, n) for n in cell.witness.audit.uids):
            return
        await asyncio.sleep(1)


def _settled(cell, name):
    """It has as many ready replicas as it wants, as its spec says, off drained and lost nodes."""
    witness, audit = cell.witness, cell.witness.audit
    if audit.rules[name].limit_seconds:
        return False  # it has yet to run out, and be released
    draining = {hold.domain for hold in witness.facility.holds.values() if hold.drain}
    reachable = [
        replica
        for replica in audit.replicas[name].values()
        if cell.silent.isdisjoint(shard.node for shard in replica.allocations)
    ]
    for replica in audit.replicas[name].values():
        survives = any(shard.node not in cell.silent for shard in replica.allocations)
        if survives and replica not in reachable and replica.state != "stopping":
            return False  # the rest of a broken gang holds its nodes for nothing
    spec = witness.specs.get(audit.uids[name])
    return len(reachable) == audit.wanted[name].wanted and all(
        replica.state == "ready"
        and holdings(replica) == (spec or witness.first_holdings(replica))
        and all(draining.isdisjoint(audit.domains(shard.node)) for shard in replica.allocations)
        for replica in reachable
    )


async def _check_the_end(cell, controllers):
    audit = cell.witness.audit
    told = {name: d.uid for controller in controllers for name, d in controller.mine.items()}
    assert audit.uids == told, "the ledger is not what the clients were told"

    states = [State()]
    journal = Journal(Store(cell.ledger, cell.network), RECORDS, "reader")
    await answered(journal.catch_up, lambda r: states[-1].apply(r), lambda: states.append(State()))
    for state in (states[-1], cell.leaders[0].candidate.state):
        replicas = {name: workload.replicas for name, workload in state.workloads.items()}
        assert replicas == audit.replicas, "a state is not what the ledger's records add up to"

    facility, journal = FacilityState(), Journal(Store(cell.facility, cell.network), CHANGES, "")
    await answered(journal.catch_up, facility.apply, facility.reset)
    assert facility == cell.witness.facility, "the facility's journal does not replay"

    listed = {d.domain: d for d in (await answered(controllers[0].client.facility)).domains}
    # A host that does not obey counts at more than its floors.
    unsure = {d for node in cell.silent if audit.is_controlled(node) for d in audit.domains(node)}
    for name in hall.FACILITY.budgets.keys() - unsure:
        planned = pytest.approx(audit.planned(name), abs=0.05)
        assert listed[name].planned_watts == planned, f"the running total of {name} has drifted"


async def _check_the_history(cell):
    times_empty = 0
    while times_empty < 2:  # after a gap, a census follows what is shipped first
        await asyncio.sleep(0.7)
        times_empty += not any(box.items for box in cell.leaders[0].candidate.state.outboxes)
    archive = cell.witness.archive
    cell.witness.counts.update({"past events": archive.check(), "history gaps": archive.gaps})


async def _tear_down(cell):
    cell.network.down = True
    for allocator in cell.started:
        allocator.thaw()
    await stop(*asyncio.all_tasks() - {asyncio.current_task()})
