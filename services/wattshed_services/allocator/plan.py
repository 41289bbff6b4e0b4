"""Runs the engine on a cluster file, with no bus."""

import time
from collections.abc import Callable, Iterable
from datetime import UTC, datetime

from msgspec.structs import astuple

from wattshed import subjects
from wattshed.messages import CardPower, CardReport, Decision, Draws, Facility, ReplicaRef, Workload
from wattshed.messages.capacity import CapacityQuery, CapacityReport
from wattshed_services.allocator.engine.engine import Engine
from wattshed_services.allocator.engine.handlers import power_limits, warnings
from wattshed_services.allocator.engine.io import (
    Continue,
    FacilityChanged,
    Input,
    Output,
    Request,
    Surroundings,
)
from wattshed_services.allocator.engine.scheduler.packing import Packing
from wattshed_services.allocator.engine.state import State
from wattshed_services.files.cluster import Cluster
from wattshed_services.store.facility import FacilityState


class OfflineEngine(Engine):
    """Its hosts set power limits at once, and report no draw."""

    def step(self, given: Input, now: float) -> Output:
        output = super().step(given, now)
        for node, revision, limits in map(astuple, output.commands):
            cards = tuple(CardPower(board, watts) for board, watts in limits.items())
            super().step(Request(subjects.CARDS, CardReport(node, revision, cards)), now)
        return output


def engine_for(
    cluster: Cluster,
    now: float,
    packing: Packing | None = None,
    warn: Callable[[str], None] = lambda _: None,
    wall: float | None = None,
) -> Engine:
    """An engine that has heard the cluster's nodes and readings.

    Without a `wall` time, `now` is that too.
    """
    engine = OfflineEngine(State(packing), "plan", now)
    wall = now if wall is None else wall
    engine.step(Surroundings(wall - now), now)
    facility = FacilityState()
    facility.apply(
        facility.applying(cluster.facility or Facility(), datetime.fromtimestamp(wall, UTC))
    )
    engine.step(FacilityChanged(facility), now)
    for node in cluster.nodes:
        # `ask` would have steering look at the whole hall after each node.
        if error := engine.step(Request(subjects.INVENTORY, node.inventory()), now).reply:
            raise error
    draws = tuple(reading.draw() for reading in cluster.readings)
    for doubt in engine.ask(subjects.DRAW, Draws(draws), now).doubts:
        if not doubt.counted:
            warn(doubt.warning)
    return engine


def _checked_engine(cluster: Cluster, now: float, warn: Callable[[str], None]) -> Engine:
    engine = engine_for(cluster, now, warn=warn)
    for warning in warnings.of_facility(engine.leader):
        warn(warning)
    return engine


def capacity(cluster: Cluster, query: CapacityQuery, warn: Callable[[str], None]) -> CapacityReport:
    now = time.time()
    return _checked_engine(cluster, now, warn).ask(subjects.CAPACITY, query, now)


def plan(
    cluster: Cluster, workloads: Iterable[Workload], warn: Callable[[str], None] = lambda _: None
) -> list[Decision]:
    """Place the workloads in order."""
    now = time.time()
    engine = _checked_engine(cluster, now, warn)
    decisions = [engine.ask(subjects.PLACE, workload, now) for workload in workloads]
    if not (engine.leader.control.hosts or engine.leader.queue.line):
        return decisions
    # Later workloads have changed the limits and the places in line of earlier ones.
    now += power_limits.round_seconds(engine.leader)
    engine.step(Continue(), now)
    while engine.is_busy:
        engine.step(Continue(), now)
    return [
        engine.ask(subjects.EXPLAIN, ReplicaRef(d.workload), now) if d.uid else d for d in decisions
    ]
