"""What the ledger holds: outcomes, so that a replay never decides anything again.

Each record is whole in itself, so the ledger may split a batch between any two. Stored ledgers
must always replay: add fields only at the end and with a default, and never reuse a tag.
"""

from typing import Literal

import msgspec

from wattshed.messages import Inventory, Workload
from wattshed.messages.decisions import ReplicaState

MoveCause = Literal["drain", "lost", "replace"]


class _Stored(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """Immutable, so that a snapshot can be written while the engine goes on."""


class Miss(_Stored, frozen=True):
    """Why `nodes` nodes were passed over, as numbers. `wording` makes a sentence of them.

    `kind` is a reason code, perhaps with a dotted variant. `node` came nearest to fitting, and
    `cause` is the trace of the hold or reading that decided.
    """

    kind: str
    nodes: int
    domain: str | None = None
    node: str | None = None
    numbers: tuple[float, ...] = ()
    text: str = ""
    cause: str | None = None


class Grant(_Stored, frozen=True):
    """One shard's place. `cards` are pairs of a card's id and milli-shares of it."""

    rank: int
    node: str
    agent: str
    cards: tuple[tuple[str, int], ...]


class StoredReplica(_Stored, frozen=True):
    """A replica and its replacements share a `lineage`."""

    id: str
    lineage: int
    state: ReplicaState
    shards: tuple[Grant, ...]
    misses: tuple[Miss, ...] = ()
    replaces: str | None = None
    cause: MoveCause | None = None


class Vacancy(_Stored, frozen=True):
    """A lineage whose replica had to go before there was room for the next."""

    lineage: int
    replaces: str
    cause: MoveCause


class Standing(_Stored, frozen=True):
    """What changes of a workload besides its replicas."""

    issued: int
    request_ids: tuple[str, ...] = ()
    vacancies: tuple[Vacancy, ...] = ()
    orphaned: bool = False


class Placed(_Stored, frozen=True, tag="placed"):
    """A whole workload: a new one, or in a snapshot one as it then stood."""

    spec: Workload
    uid: str
    trace_id: str | None
    standing: Standing
    replicas: tuple[StoredReplica, ...]


class Changed(_Stored, frozen=True, tag="changed"):
    name: str
    standing: Standing
    put: tuple[StoredReplica, ...] = ()
    gone: tuple[str, ...] = ()


class Freed(_Stored, frozen=True, tag="freed"):
    name: str


class NodeSeen(_Stored, frozen=True, tag="node"):
    inventory: Inventory


class NodeRemoved(_Stored, frozen=True, tag="node_removed"):
    name: str


class MeterNoted(_Stored, frozen=True, tag="meter"):
    """A meter's peak above plan, for the next leader. None where it has never had a reading."""

    domain: str
    name: str
    cards_only: bool
    stale: bool
    watts: float | None
    peak_watts: float | None
    sample_watts: float | None
    idle_watts: float


class MeterRemoved(_Stored, frozen=True, tag="meter_removed"):
    domain: str
    name: str


class FacilitySeen(_Stored, frozen=True, tag="facility"):
    """Every later decision honours this revision of the facility's journal."""

    revision: int


class MinutePassed(_Stored, frozen=True, tag="minute"):
    """Ages the request ids of released workloads."""


class SpentIds(_Stored, frozen=True, tag="spent_ids"):
    """In a snapshot: digests of request ids that were released `minutes_ago`."""

    minutes_ago: int
    digests: bytes


class Learned(_Stored, frozen=True, tag="learned"):
    """In a snapshot: what packing has learned. Its form is packing's own, and may be dropped."""

    memory: bytes


class Epoch(_Stored, frozen=True, tag="epoch"):
    """A new leader's first record, or with `resigned` a leader's last.

    `ledger` is an id that a restore changes. A `paused` cell waits for its operator to resume it.
    """

    number: int
    resigned: bool = False
    ledger: str = ""
    paused: bool = False


Record = (
    Placed
    | Changed
    | Freed
    | NodeSeen
    | NodeRemoved
    | MeterNoted
    | MeterRemoved
    | FacilitySeen
    | MinutePassed
    | SpentIds
    | Learned
    | Epoch
)

RECORDS: msgspec.msgpack.Decoder[Record] = msgspec.msgpack.Decoder(Record)
encode = msgspec.msgpack.Encoder().encode
