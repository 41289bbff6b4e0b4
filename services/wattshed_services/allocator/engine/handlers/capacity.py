"""The capacity report."""

from wattshed.messages import CapacityQuery, CapacityReport
from wattshed_services.allocator.engine.handlers.leader import LeaderState


def report(leader: LeaderState, query: CapacityQuery) -> CapacityReport:
    raise NotImplementedError
