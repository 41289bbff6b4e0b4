"""Runs the engine on a cluster file, with no bus."""

import time
from collections.abc import Callable, Iterable
from datetime import UTC, datetime

from wattshed import subjects
from wattshed.messages import Decision, Draws, Facility, Workload
from wattshed_services.allocator.engine.handlers import pitfalls
from wattshed_services.allocator.engine.machine import Engine
from wattshed_services.allocator.engine.state import State
from wattshed_services.files.cluster import Cluster
from wattshed_services.store.facility import FacilityState


def engine_for(cluster: Cluster, now: float) -> Engine:
    """An engine that has heard the cluster's nodes and readings. `now` is wall-clock time."""
    engine = Engine(State(), "plan", now)
    facility = FacilityState()
    facility.apply(
        facility.applying(cluster.facility or Facility(), datetime.fromtimestamp(now, UTC))
    )
    engine.set_facility(facility, now)
    for node in cluster.nodes:
        engine.handle(subjects.INVENTORY, node.inventory(), now)
    engine.handle(subjects.DRAW, Draws(tuple(reading.draw() for reading in cluster.readings)), now)
    return engine


def plan(
    cluster: Cluster, workloads: Iterable[Workload], warn: Callable[[str], None] = lambda _: None
) -> list[Decision]:
    """Place the workloads in order."""
    now = time.time()
    engine = engine_for(cluster, now)
    for warning in pitfalls.of_facility(engine.desk):
        warn(warning)
    decisions = []
    for workload in workloads:
        decisions.append(engine.handle(subjects.PLACE, workload, now))
        engine.take()
    return decisions
