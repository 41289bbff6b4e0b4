"""Runs the engine on a cluster file, with no bus."""

import time
from collections.abc import Callable, Iterable
from datetime import UTC, datetime

from wattshed import subjects
from wattshed.messages import Decision, Draws, Facility, Workload
from wattshed_services.allocator.engine.engine import Engine
from wattshed_services.allocator.engine.handlers import warnings
from wattshed_services.allocator.engine.io import FacilityChanged, Surroundings
from wattshed_services.allocator.engine.scheduler.packing import Packing
from wattshed_services.allocator.engine.state import State
from wattshed_services.files.cluster import Cluster
from wattshed_services.store.facility import FacilityState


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
    engine = Engine(State(packing), "plan", now)
    wall = now if wall is None else wall
    engine.step(Surroundings(wall - now), now)
    facility = FacilityState()
    facility.apply(
        facility.applying(cluster.facility or Facility(), datetime.fromtimestamp(wall, UTC))
    )
    engine.step(FacilityChanged(facility), now)
    for node in cluster.nodes:
        engine.ask(subjects.INVENTORY, node.inventory(), now)
    draws = tuple(reading.draw() for reading in cluster.readings)
    for doubt in engine.ask(subjects.DRAW, Draws(draws), now).doubts:
        if not doubt.counted:
            warn(doubt.warning)
    return engine


def plan(
    cluster: Cluster, workloads: Iterable[Workload], warn: Callable[[str], None] = lambda _: None
) -> list[Decision]:
    """Place the workloads in order."""
    now = time.time()
    engine = engine_for(cluster, now, warn=warn)
    for warning in warnings.of_facility(engine.leader):
        warn(warning)
    return [engine.ask(subjects.PLACE, workload, now) for workload in workloads]
