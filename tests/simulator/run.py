"""One seed: faults for a while, then calm, in which everything must finish and add up."""

import asyncio
import random
from unittest import mock

import structlog
from msgspec.structs import replace
from wattshed_services.allocator.engine.records import RECORDS

from tests.simulator.actors import Controller, Operator, answered, weather
from tests.simulator.cell import Cell
from tests.simulator.loop import SimulatedLoop
from tests.simulator.network import Store
from tests.support.engine import node
from wattshed import Budget, Facility
from wattshed_services.allocator import ledger, long_work
from wattshed_services.allocator.engine.state import State
from wattshed_services.runtime.service import stop
from wattshed_services.store.facility import CHANGES, FacilityState
from wattshed_services.store.journal import Journal

FAULTY_SECONDS = 30
CALM_SECONDS = 120

_DOMAINS = ["rack:r0", "rack:r1", "rack:r2", "pdu:p1", "node:n0", "node:n3", "node:n4"]
_FACILITY = Facility(
    measured_fresh=10,
    lost_after=7,
    replace_after=2,
    budgets={
        **{f"rack:r{i}": Budget(5_500, other_watts=100) for i in range(3)},
        "pdu:p1": Budget(7_000),
        "row:w": Budget(14_000),
    },
)


def simulate(seed, *, fenced=True):
    """Counts of what happened. It raises at the first fault that the witness or the end finds."""
    random.seed(seed)  # for the jitter of Client's retries
    loop, faults, logging = SimulatedLoop(), [], structlog.get_config()
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger("critical"))
    main = loop.create_task(_story(random.Random(seed), fenced))

    def fail(_, context):
        if not faults:
            main.cancel()
        faults.append(context.get("exception") or AssertionError(context["message"]))

    loop.set_exception_handler(fail)
    try:
        with (
            mock.patch.object(ledger, "LEAST_BACKLOG", 40),
            mock.patch.object(long_work, "MANY_SHARDS", 4),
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


async def _story(rng, fenced):
    hosts = [
        node(f"n{i}", 4, row="w", rack=f"r{i // 2}", pdu=f"p{i // 2},p{i // 2 + 1}")
        for i in range(6)
    ]
    cell = Cell(rng, hosts, fenced)
    operator, controllers = Operator(cell, rng), [Controller(cell, rng, f"c{i}") for i in range(3)]
    await operator.store(settings=_FACILITY)
    beating = asyncio.create_task(cell.keep_beating())
    try:
        for _ in range(2):
            cell.start_allocator()
        async with asyncio.timeout(FAULTY_SECONDS + CALM_SECONDS):
            await asyncio.gather(
                weather(cell, rng, FAULTY_SECONDS),
                operator.work(FAULTY_SECONDS, _DOMAINS),
                *(controller.work(FAULTY_SECONDS) for controller in controllers),
            )
            await _calm(cell, operator, controllers)
            await _check_the_end(cell, controllers)
        assert not beating.done()
        return cell.witness.counts
    finally:
        await _tear_down(cell)


async def _calm(cell, operator, controllers):
    """With room made and the silent nodes left lost, every drain and replacement must finish."""
    cell.inventories |= {f"spare{i}": node(f"spare{i}", 64, cpus=999) for i in range(4)}
    await operator.change(settings=replace(operator.state.settings, margin=0))
    await asyncio.sleep(5)  # until no copy of an old request is in flight
    for controller in controllers:
        for decision in await answered(controller.client.workloads):
            if decision.workload in controller.refused:
                controller.mine.setdefault(decision.workload, decision)
    while not _settled(cell):
        for controller in controllers:
            for name in controller.mine:
                await controller.tend(name)
        await asyncio.sleep(1)


def _settled(cell):
    """Each lineage has one ready replica, off drained and lost nodes, and only lost ones beside."""
    audit, holds = cell.witness.audit, cell.witness.facility.holds.values()
    draining = {hold.domain for hold in holds if hold.drain}
    for replicas in audit.replicas.values():
        reachable = [
            r for r in replicas.values() if not any(g.node in cell.silent for g in r.shards)
        ]
        wanted = {r.lineage for r in replicas.values() if r.state != "stopping"}
        if sorted(r.lineage for r in reachable) != sorted(wanted):
            return False
        for replica in reachable:
            if replica.state != "ready" or any(
                draining & set(audit.domains(g.node)) for g in replica.shards
            ):
                return False
    leaders = cell.leaders
    return len(leaders) == 1 and not any(
        placed.standing.vacancies for placed in leaders[0].candidate.state.placements.values()
    )


async def _check_the_end(cell, controllers):
    audit = cell.witness.audit
    told = {name: d.uid for controller in controllers for name, d in controller.mine.items()}
    assert audit.uids == told, "the ledger is not what the clients were told"

    states = [State()]
    journal = Journal(Store(cell.ledger, cell.network), RECORDS, "reader")
    await answered(journal.catch_up, lambda r: states[-1].apply(r), lambda: states.append(State()))
    for state in (states[-1], cell.leaders[0].candidate.state):
        replicas = {name: {r.id: r for r in p.replicas} for name, p in state.placements.items()}
        assert replicas == audit.replicas, "a state is not what the ledger's records add up to"

    facility, journal = FacilityState(), Journal(Store(cell.facility, cell.network), CHANGES, "")
    await answered(journal.catch_up, facility.apply, facility.reset)
    assert facility == cell.witness.facility, "the facility's journal does not replay"

    listed = {d.domain: d for d in (await answered(controllers[0].client.facility)).domains}
    plans = audit.node_plans()
    for name in _FACILITY.budgets:
        parts = ((node, audit.domains(node).get(name, 0)) for node in plans)
        planned = sum(plans[node] * part for node, part in parts) + listed[name].other_watts
        assert listed[name].planned_watts == planned, f"the running total of {name} has drifted"


async def _tear_down(cell):
    cell.network.down = True
    for allocator in cell.started:
        allocator.thaw()
    await stop(*asyncio.all_tasks() - {asyncio.current_task()})
