"""The cluster file: simulated hosts, their facility and, for `plan`, readings."""

import re
from typing import Any

from wattshed import limits
from wattshed.errors import InvalidRequest
from wattshed.messages import Agent, Card, Facility, Inventory, Reading
from wattshed.messages._base import Request, check_given, check_range, checked
from wattshed.messages.inventory import DEFAULT_QUANTUM
from wattshed.names import check_name
from wattshed.units import Power, Size, parse_bytes, parse_watts

_AMD_MODEL = re.compile(r"\b(amd|instinct|radeon|mi\d{2,3}[a-z]?)\b", re.IGNORECASE)


class _CardTraits(Request, kw_only=True):
    model: str = ""
    vendor: str | None = None
    memory: Size | None = None
    limit_watts: Power | None = None
    shares: float = 1
    used: float = 0
    numa: int | None = None
    healthy: bool = True
    mig: str | None = None
    limit_range_watts: tuple[Power, ...] | None = None

    def _limits(self) -> tuple[float | None, tuple[float, float] | None]:
        """The full limit and the range. The top of a range stands for a missing full limit."""
        full = None if self.limit_watts is None else parse_watts(self.limit_watts)
        if self.limit_range_watts is None:
            return full, None
        ends = [checked("limit_range_watts", parse_watts, end) for end in self.limit_range_watts]
        if len(ends) != 2 or ends[0] > ends[1]:
            raise InvalidRequest(
                "limit_range_watts: give the least and then the most, as in [200, 700]"
            )
        if full is not None and not ends[0] <= full <= ends[1]:
            raise InvalidRequest(
                f"limit_watts: {full:g} is outside limit_range_watts; widen the range"
            )
        return full or ends[1], (ends[0], full or ends[1])

    def _vendor(self, card_id: str = "") -> str:
        amd = card_id.startswith("rocm") or _AMD_MODEL.search(self.model)
        return self.vendor.lower() if self.vendor else "amd" if amd else "nvidia"

    def _card(self, card_id: str, **more: Any) -> Card:
        check_given(self, parse_bytes, "memory")
        check_given(self, parse_watts, "limit_watts")
        full, limit_range = self._limits()
        return Card(
            id=card_id,
            vendor=self._vendor(card_id),
            model=self.model,
            memory_bytes=None if self.memory is None else parse_bytes(self.memory),
            limit_watts=full,
            limit_range_watts=limit_range,
            shares=self.shares,
            used=self.used,
            numa=self.numa,
            healthy=self.healthy,
            mig=self.mig,
            **more,
        )


class CardSet(_CardTraits):
    """Identical cards, with the ids cuda0, cuda1 and so on (rocm0 where `vendor` is amd)."""

    count: int

    def cards(self, most: int) -> tuple[Card, ...]:
        check_range("count", self.count, 0, limits.CARDS)
        kind = "rocm" if (self.vendor or "").lower() == "amd" else "cuda"
        return tuple(self._card(f"{kind}{i}") for i in range(min(self.count, most)))


class CardEntry(_CardTraits):
    id: str
    nvlink: tuple[str, ...] = ()
    parent: str | None = None
    busy: bool = False

    def card(self) -> Card:
        return self._card(self.id, nvlink=self.nvlink, parent=self.parent, busy=self.busy)


class NodeEntry(Request):
    name: str
    labels: dict[str, str] = {}
    cpus: float = 0
    memory: Size = 0
    gpus: CardSet | tuple[CardEntry, ...] = ()
    base_watts: Power | None = None
    quantum: float = DEFAULT_QUANTUM
    address: str | None = None

    def __post_init__(self) -> None:
        checked("name", check_name, self.name)
        check_given(self, parse_watts, "base_watts")
        self._inventory(most_alike=1)  # one of a set of identical cards is enough to check

    @property
    def card_count(self) -> int:
        return self.gpus.count if isinstance(self.gpus, CardSet) else len(self.gpus)

    def inventory(self) -> Inventory:
        """The node as a host with one agent, which has the node's name."""
        return self._inventory(limits.CARDS)

    def _inventory(self, most_alike: int) -> Inventory:
        cards = checked("gpus", lambda gpus: _cards(gpus, most_alike), self.gpus)
        agent = Agent(self.name, self.cpus, checked("memory", parse_bytes, self.memory), cards)
        return Inventory(
            self.name,
            (agent,),
            labels=self.labels,
            address=self.address,
            quantum=self.quantum,
            base_watts=None if self.base_watts is None else parse_watts(self.base_watts),
        )


def _cards(gpus: CardSet | tuple[CardEntry, ...], most_alike: int) -> tuple[Card, ...]:
    if isinstance(gpus, CardSet):
        return gpus.cards(most_alike)
    return tuple(checked(repr(entry.id[:60]), CardEntry.card, entry) for entry in gpus)


class Cluster(Request):
    nodes: tuple[NodeEntry, ...] = ()
    facility: Facility | None = None
    readings: tuple[Reading, ...] = ()

    def __post_init__(self) -> None:
        check_range("the number of nodes", len(self.nodes), 0, limits.NODES)
        cards = sum(node.card_count for node in self.nodes)
        check_range("the number of cards", cards, 0, limits.FILE_CARDS)
        seen: set[str] = set()
        for node in self.nodes:
            if node.name in seen:
                raise InvalidRequest(
                    f"nodes: {node.name!r} is listed twice; give each its own name"
                )
            seen.add(node.name)
