"""What the history's streams hold. The allocator writes it, and the history service reads it.

Stored history must always be readable: add fields only at the end and with a default, and never
reuse a tag.
"""

import contextlib
import zlib
from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum

import msgspec

from wattshed_services.store.entries import FORMAT, Entry, decode_entry, encode

NOTHING = msgspec.Raw(encode(None))

GAP = "history.gap"
REFUSED = "workload.refused"

_MOST_UNPACKED_BYTES = 64 << 20
_MOST_TERMS_GIVEN_UP = 100


class Lane(IntEnum):
    """Refusals have a stream of their own, so that a flood of them pushes out nothing else."""

    MAIN = 0
    REFUSALS = 1


class _Stored(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    pass


class Stamped(_Stored):
    """`number` rises within one leader's `term`. By these a reader knows a copy of an item."""

    term: int
    number: int
    time: float


class Happened(Stamped, tag=1):
    """An event, with the fields of `PastEvent`.

    `detail` is a `Decision`, or for a change of the facility its differences.
    """

    kind: str
    message: str
    trace_id: str | None = None
    who: str | None = None
    request: str | None = None
    asked: msgspec.Raw = NOTHING
    domains: Sequence[str] = ()
    detail: msgspec.Raw = NOTHING
    workload: str | None = None
    uid: str | None = None
    team: str | None = None
    user: str | None = None
    request_id: str | None = None


class Tenant(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """A workload. With no `uid`, whatever uses cards that their host reports as `used`.

    One with a `uid` alone only keeps the watts of idle cards from being steered away.
    """

    uid: str = ""
    workload: str | None = None
    team: str | None = None
    user: str | None = None

    @property
    def uses_nothing(self) -> bool:
        return bool(self.uid) and self.workload is None


class Holding(_Stored):
    """What a tenant has on one node, as a quota counts it.

    `parts` is by the number of each card that it has only part of: the watts of its part, which
    are among its `watts`, and those of the whole card.
    """

    gpus: float = 0
    watts: float = 0
    parts: dict[int, tuple[float, float]] = {}


class Held(Stamped, tag=2):
    """What a tenant now has on some nodes, each with the planned watts of all its shards."""

    tenant: Tenant
    nodes: Sequence[tuple[str, Holding, float]]


class NodeState(Stamped, tag=3):
    """All of a node, with what each tenant has there. With no `domains`, it is removed.

    One that `continues` the item before it only adds tenants.
    """

    name: str
    domains: tuple[str, ...] = ()
    base_watts: float = 0
    shard_watts: float = 0
    tenants: Sequence[tuple[Tenant, Holding]] = ()
    continues: bool = False


class Census(Stamped, tag=4):
    """Between one of these and the next, which `is_done`, every node has its `NodeState`."""

    is_done: bool


class DomainSample(_Stored):
    """`other_watts` is the other load of this domain, without that of the domains within it."""

    domain: str
    planned_watts: float
    other_watts: float = 0
    limit_watts: float | None = None
    least_headroom_watts: float | None = None


class MeterSample(_Stored):
    """A reading of a node's cards alone comes with the planned `core_watts` that it lacks."""

    domain: str
    mean_watts: float
    peak_watts: float
    core_watts: float | None = None


class Sampled(Stamped, tag=5):
    """The interval from `start` to `time`. One that has `more` goes on in the next item."""

    start: float
    domains: Sequence[DomainSample] = ()
    meters: Sequence[MeterSample] = ()
    more: bool = False


class Forget(Stamped, tag=6):
    """Items before this were lost, so who holds what is unknown until the next census.

    `given_up` is by term: the number of its last lost item. A deposed leader may still send
    those, after newer ones, and they would bring back an old state.
    """

    given_up: dict[int, int] = {}


Item = Happened | Held | NodeState | Census | Sampled | Forget

_ITEM = msgspec.msgpack.Decoder(Item)
_ITEMS = msgspec.msgpack.Decoder(list[Item])


def within(value: object, most_bytes: float) -> msgspec.Raw:
    """A value to store, or `NOTHING` if it is too large."""
    data = encode(value)
    return msgspec.Raw(data) if len(data) <= most_bytes else NOTHING


def last_numbers(items: Iterable[bytes]) -> dict[int, int]:
    """The `given_up` for these encoded items. It includes that of any `Forget` among them."""
    last: dict[int, int] = {}
    for item in map(_ITEM.decode, items):
        if isinstance(item, Forget):
            last |= item.given_up
        last[item.term] = item.number
    return dict(list(last.items())[-_MOST_TERMS_GIVEN_UP:])


def pack(items: Sequence[bytes]) -> bytes:
    """Encoded items as one message. They repeat so much that it is several times smaller."""
    squeezed = zlib.compress(encode(list(map(msgspec.Raw, items))), 1)
    return encode(Entry(FORMAT, "", [msgspec.Raw(encode(squeezed))]))


def unpack(message: bytes) -> Iterator[Item]:
    """Nothing, for bytes that no Wattshed wrote."""
    entry = decode_entry(message)
    for raw in entry.records if entry else ():
        with contextlib.suppress(msgspec.DecodeError, zlib.error, UnicodeError):
            squeezed = msgspec.msgpack.decode(raw, type=bytes)
            yield from _ITEMS.decode(
                zlib.decompressobj().decompress(squeezed, _MOST_UNPACKED_BYTES)
            )
