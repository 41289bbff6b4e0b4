"""The subjects on the bus, and what travels on each."""

import re
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from wattshed import messages as m
from wattshed.errors import InvalidRequest

Message = TypeVar("Message")
Reply = TypeVar("Reply")

DEFAULT_PREFIX = "wattshed"

_UNSAFE = re.compile(rb"[^A-Za-z0-9_:-]")


def subject_token(name: str) -> str:
    """A name as one subject token: `gpu1.example.org` becomes `gpu1%2Eexample%2Eorg`."""
    return _UNSAFE.sub(lambda byte: b"%%%02X" % byte[0][0], name.encode()).decode()


def check_prefix(prefix: str) -> str:
    # Lower case only: a cell's streams are named after it, in upper case.
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,63}", prefix):
        raise InvalidRequest(
            f"the prefix {prefix[:70]!r} must be one word of at most 64 lower-case letters, "
            "digits, - and _, as in hall-2"
        )
    return prefix


@dataclass(frozen=True, eq=False)
class Route(Generic[Message, Reply]):
    """A subject below `PREFIX.v1.`. A final `*` stands for a name, and `>` for an event's kind."""

    path: str
    message: type[Message]
    reply: type[Reply]
    receiver: str
    summary: str

    def pattern(self, prefix: str) -> str:
        return f"{prefix}.v1.{self.path}"

    def subject(self, prefix: str, name: str = "") -> str:
        pattern = self.pattern(prefix)
        if pattern.endswith("*"):
            return pattern[:-1] + subject_token(name)
        return pattern[:-1] + name if pattern.endswith(">") else pattern


ROUTES: list[Route[Any, Any]] = []


def _route(
    path: str, message: type[Message], reply: type[Reply], summary: str, to: str = "allocator"
) -> Route[Message, Reply]:
    route = Route(path, message, reply, to, summary)
    ROUTES.append(route)
    return route


NO_REPLY = type(None)

PLACE = _route("workload.place", m.Workload, m.Decision, "Place a workload, or refuse it.")
DRY_RUN = _route("workload.dry_run", m.Workload, m.Decision, "Decide, and book nothing.")
ADOPT = _route("workload.adopt", m.Adoption, m.Decision, "Record what already runs.")
UPDATE = _route("workload.update", m.Update, m.Decision, "Roll a workload to a new spec.")
TRY_UPDATE = _route("workload.dry_run_update", m.Update, m.Decision, "What an update would do.")
SCALE = _route("workload.scale", m.Scale, m.Decision, "Change the number of replicas.")
READY = _route("workload.ready", m.Ready, m.Decision, "Report replicas as serving.")
STOPPED = _route("workload.stopped", m.Stopped, m.Decision, "Free replicas that have stopped.")
REPLACE = _route("workload.replace", m.Replace, m.Decision, "Move one replica.")
RENEW = _route("workload.renew", m.WorkloadRef, m.Decision, "Renew a lease.")
RELEASE = _route("workload.release", m.WorkloadRef, m.Released, "Free a whole workload.")
EXPLAIN = _route("workload.explain", m.ReplicaRef, m.Decision, "A placement, or a recent refusal.")
WORKLOADS = _route("workload.list", m.WorkloadListing, m.Page[m.Decision], "List placements.")
RECENT = _route("workload.recent", m.Listing, m.Page[m.Event], "Recent decisions, newest first.")
QUEUE = _route("workload.queue", m.QueueListing, m.Page[m.Decision], "List the line, in order.")
TEAMS = _route("team.list", m.Listing, m.Page[m.TeamStatus], "List teams, with their use.")

INVENTORY = _route("inventory.*", m.Inventory, NO_REPLY, "A node's inventory and heartbeat.")
ROLL_CALL = _route("roll_call", m.RollCall, NO_REPLY, "Asks for inventory and readings.", "anyone")
PRESENCE = _route("presence.*", m.Presence, NO_REPLY, "A copy of a front end runs.", "anyone")
NODES = _route("node.list", m.NodeListing, m.Page[m.NodeStatus], "List nodes.")
REMOVE_NODE = _route("node.remove", m.NodeRef, m.Removed, "Forget a node.")

NODE_READING = _route("power.node.*", m.Reading, m.Pushed, "A node's reading.", "telemetry")
DOMAIN_READING = _route("power.domain.*", m.Reading, m.Pushed, "A domain's reading.", "telemetry")
DRAW = _route("power.draw", m.Draws, m.Taken, "Readings that telemetry has checked.")
METERS = _route("meter.list", m.Listing, m.Page[m.MeterStatus], "List meters.")
REMOVE_METER = _route("meter.remove", m.MeterRef, m.Removed, "Forget a meter.")
LIMITS = _route("limits.*", m.Limits, NO_REPLY, "Sets a node's power limits.", "discovery")
CARDS = _route("cards.*", m.CardReport, NO_REPLY, "A node's power limits, as read back.")

APPLY = _route("facility.apply", m.Apply, m.Receipt, "Set policy and budgets.", "facility")
DIFF = _route("facility.diff", m.Facility, m.Receipt, "What an apply would change.", "facility")
EXPORT = _route("facility.export", m.Export, m.Exported, "What is applied.", "facility")
CAP = _route("facility.cap", m.Caps, m.Receipt, "Set some caps, and keep the rest.", "facility")
HOLD = _route("facility.hold", m.Hold, m.Receipt, "Hold or drain a domain.", "facility")
TIMED_CAP = _route("facility.timed_cap", m.TimedCap, m.Receipt, "Lower a cap a while.", "facility")
LIFT = _route("facility.release", m.HoldRef, m.Receipt, "Lift a domain's holds.", "facility")
LABEL = _route("facility.label", m.Labels, m.Receipt, "Set operator labels.", "facility")
PREVIEW = _route("facility.preview", m.Hold, m.HoldPreview, "What a hold or drain would do.")
PREVIEW_CAP = _route("facility.preview_cap", m.TimedCap, m.CapPreview, "What a timed cap would do.")
CAPACITY = _route("facility.capacity", m.CapacityQuery, m.CapacityReport, "How much more fits.")
DOMAINS = _route("facility.list", m.Listing, m.Page[m.DomainStatus], "List domains.")
CONFIRM = _route("facility.confirm", m.Confirm, m.Receipt, "Put a revision in force.")

HISTORY = _route("history.list", m.HistoryQuery, m.Page[m.PastEvent], "Past events.", "history")
RECALL = _route("history.explain", m.WorkloadRef, m.Decision, "A past decision.", "history")
USAGE = _route("history.usage", m.UsageQuery, m.Page[m.UsageRow], "Hours and energy.", "history")
PAST_POWER = _route("history.power", m.PowerQuery, m.PowerHistory, "Watts over time.", "history")

RESUME = _route("cell.resume", m.Resume, m.Resumed, "End the pause after a restore.")
DIAGNOSE = _route("diagnose", m.Diagnose, m.ErrorReply, "Why a service is silent.", "services")
EVENT = _route("event.>", m.Event, NO_REPLY, "What has happened.", "anyone")
