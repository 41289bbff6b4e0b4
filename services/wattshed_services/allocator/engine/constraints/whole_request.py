"""Reasons that turn down no node, but the request as a whole. The search finds these itself."""

from wattshed.units import counted, format_bytes, format_watts
from wattshed_services.allocator.engine.constraints.base import Constraint, clock_time, spoken
from wattshed_services.allocator.engine.model.records import RejectionRecord


class TooFewNodes(Constraint):
    reason, order = "too_few_nodes", 110

    def sentence(self, record: RejectionRecord) -> str:
        have, need = self.room(record)
        if need is None:
            return "no node has published an inventory; start discovery on one"
        if record.kind == "too_few_nodes.replicas":
            return f"there was room for {have} of {need} replicas, and a request is placed whole"
        if record.kind == "too_few_nodes.shards":
            which = f"; one of the group {record.text} has none" if record.text else ""
            return f"there was room for {have} of a replica's {need} shards{which}"
        alike = " with one model of card" if record.kind.endswith("alike") else ""
        return f"a replica needs {counted(need, 'node')}{alike}, and there is room on {have}"

    def room(self, record: RejectionRecord) -> tuple[int | None, int | None]:
        if not record.numbers:
            return None, None
        first, second = map(int, record.numbers)
        return (first, second) if record.kind == "too_few_nodes.replicas" else (second, first)


class Reserved(Constraint):
    reason, order = "reserved", 100

    def sentence(self, record: RejectionRecord) -> str:
        if record.kind == "reserved.preempting":
            return f"room is kept for {record.text}, which starts once other work has stopped"
        if record.kind == "reserved.making_room":
            return f"room is kept for {record.text}, which starts once power limits are lowered"
        ahead = f"room is reserved for {record.text}, which is ahead in the line"
        if not record.numbers:
            return f"{ahead} and has waited past reserve_after"
        return (
            f"{ahead}; only work whose time_limit ends by {clock_time(*record.numbers)} may use it"
        )


class CapAhead(Constraint):
    reason, order = "cap_ahead", 99

    def sentence(self, record: RejectionRecord) -> str:
        limit, start, ends = record.numbers
        return (
            f"{spoken(record.domain)} is limited to {format_watts(limit)} from "
            f"{clock_time(start)}, which leaves no room, and the time limit would run until "
            f"{clock_time(ends)}"
        )


class MakingRoom(Constraint):
    reason, order = "making_room", 104

    def sentence(self, record: RejectionRecord) -> str:
        return "there is room, once hosts have confirmed lower power limits"


class Waiting(Constraint):
    """What keeps a workload in the line, or out of it, where it is not the want of room now."""

    reason, order = "waiting", 101

    def sentence(self, record: RejectionRecord) -> str:
        if record.kind == "waiting.victims":
            return f"it starts once {record.text} has stopped"
        return "there is room, and it starts when its turn comes"


class NeverFits(Constraint):
    reason, order = "never_fits", 102

    def sentence(self, record: RejectionRecord) -> str:
        return "it would not fit even in the empty hall, for the reasons that follow"


class QueueFull(Constraint):
    reason, order = "queue_full", 103

    def sentence(self, record: RejectionRecord) -> str:
        return (
            f"{counted(int(record.numbers[0]), 'workload')} waiting already is as many as "
            "max_waiting allows; ask again later, or raise it in the facility"
        )


class SearchLimit(Constraint):
    reason, order = "search_limit", 115

    def sentence(self, record: RejectionRecord) -> str:
        return (
            f"the search gave up after {int(record.numbers[0]):,} steps, so there may still be "
            "room; ask for fewer replicas at a time"
        )


class TooLarge(Constraint):
    reason, order = "too_large", 120

    def sentence(self, record: RejectionRecord) -> str:
        size, most = (format_bytes(int(number)) for number in record.numbers)
        return (
            f"the decision would take {size}, and a message holds {most}; "
            "split the workload, or raise the server's max_payload"
        )
