"""Wattshed's public library: the client, its messages and its errors."""

from typing import TYPE_CHECKING, Any

from wattshed.errors import Denied, InvalidRequest, LedgerRewound, Unavailable, WattshedError
from wattshed.messages import (
    AdoptedCard,
    AdoptedReplica,
    AdoptedShard,
    Adoption,
    Budget,
    CapacityQuery,
    CapacityReport,
    CapPreview,
    Decision,
    DomainStatus,
    Event,
    Facility,
    FacilityStatus,
    GrantedCard,
    HistoryQuery,
    Hold,
    HoldPreview,
    MeterStatus,
    NodeStatus,
    PastEvent,
    PowerHistory,
    PowerPoint,
    PowerQuery,
    Quota,
    QuotaStatus,
    Reading,
    Receipt,
    Rejection,
    Replica,
    Shard,
    ShardGroup,
    Team,
    TeamStatus,
    TimedCap,
    Update,
    Usage,
    UsageQuery,
    UsageRow,
    Waiting,
    Workload,
)
from wattshed.options import BusOptions
from wattshed.subjects import subject_token

if TYPE_CHECKING:
    from wattshed.client import Client

__all__ = [
    "AdoptedCard",
    "AdoptedReplica",
    "AdoptedShard",
    "Adoption",
    "Budget",
    "BusOptions",
    "CapPreview",
    "CapacityQuery",
    "CapacityReport",
    "Client",
    "Decision",
    "Denied",
    "DomainStatus",
    "Event",
    "Facility",
    "FacilityStatus",
    "GrantedCard",
    "HistoryQuery",
    "Hold",
    "HoldPreview",
    "InvalidRequest",
    "LedgerRewound",
    "MeterStatus",
    "NodeStatus",
    "PastEvent",
    "PowerHistory",
    "PowerPoint",
    "PowerQuery",
    "Quota",
    "QuotaStatus",
    "Reading",
    "Receipt",
    "Rejection",
    "Replica",
    "Shard",
    "ShardGroup",
    "Team",
    "TeamStatus",
    "TimedCap",
    "Unavailable",
    "Update",
    "Usage",
    "UsageQuery",
    "UsageRow",
    "Waiting",
    "WattshedError",
    "Workload",
    "subject_token",
]


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that the engine and `wattshed plan` never import nats.
    if name == "Client":
        from wattshed.client import Client

        return Client
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
