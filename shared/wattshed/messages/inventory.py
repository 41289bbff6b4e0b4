"""What agents say of their host."""

from collections import Counter
from collections.abc import Iterable

from wattshed import limits
from wattshed.errors import InvalidRequest
from wattshed.messages._base import (
    Report,
    check_given,
    check_names,
    check_range,
    check_shares,
    checked,
    node_labels,
)
from wattshed.names import check_name, check_text
from wattshed.units import parse_milli, parse_watts

HEARTBEAT_SECONDS = 5.0
DEFAULT_QUANTUM = 0.01


class Card(Report, gc=False):
    """A device that can be granted: a GPU, or a MIG slice, partition or die of the board `parent`.

    `id` lasts across reboots and `name` (`cuda0`) may not. `visible_as` is what the vendor's
    runtime calls the card, where that is not its id, and `index` its number there (for CUDA, in PCI
    order), where that is certain. A part carries its parent's `limit_watts`. `used` shares are
    taken by something outside Wattshed; `busy` says that a process is on it. `fault` says why it is
    not `healthy`. A host that sets power limits gives the `limit_range_watts` that it accepts, and
    `limit_watts` stays the full limit.
    """

    id: str
    name: str | None = None
    vendor: str = "nvidia"
    model: str = ""
    memory_bytes: int | None = None
    limit_watts: float | None = None
    shares: float = 1
    used: float = 0
    numa: int | None = None
    nvlink: tuple[str, ...] = ()
    healthy: bool = True
    busy: bool = False
    mig: str | None = None
    parent: str | None = None
    visible_as: str | None = None
    index: int | None = None
    fault: str | None = None
    limit_range_watts: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        check_given(self, check_name, "id", "name", "vendor", "mig", "parent", "visible_as")
        checked("model", check_text, self.model)
        check_given(self, check_text, "fault")
        check_shares("shares", self.shares)
        check_range("used", self.used, 0, self.shares)
        checked("used", parse_milli, self.used)
        if self.limit_watts is not None:
            check_range("limit_watts", self.limit_watts, 1, 100_000)
        if self.limit_range_watts is not None:
            least, most = self.limit_range_watts
            check_range("limit_range_watts", least, 1, 100_000)
            check_range("limit_range_watts", most, least, 100_000)
        if self.memory_bytes is not None:
            check_range("memory_bytes", self.memory_bytes, 1, 1 << 44)
        if self.numa is not None:
            check_range("numa", self.numa, 0, 1023)
        if self.index is not None:
            check_range("index", self.index, 0, 1023)
        if self.nvlink:
            check_names("nvlink", self.nvlink, limits.CARDS)


class Agent(Report):
    """A part of a host: a shard lies within one."""

    id: str
    cpus: float = 0
    memory_bytes: int = 0
    gpus: tuple[Card, ...] = ()
    cores: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        checked("id", check_name, self.id)
        checked("cpus", parse_milli, self.cpus)
        check_range("memory_bytes", self.memory_bytes, 0, limits.BYTES)
        if self.cores:
            check_range("cores", min(self.cores), 0, limits.CPUS)
            check_range("cores", max(self.cores), 0, limits.CPUS)


class Inventory(Report):
    """A node's devices. Sent again every `HEARTBEAT_SECONDS`, it is also the node's heartbeat.

    In a `shared` host every agent lists the same resources, which are booked once; otherwise the
    agents' resources are disjoint. `host_id` tells apart two hosts that claim one node name.
    """

    node: str
    agents: tuple[Agent, ...]
    shared: bool = False
    labels: dict[str, str] = {}
    address: str | None = None
    host_id: str | None = None
    quantum: float = DEFAULT_QUANTUM
    base_watts: float | None = None

    def __post_init__(self) -> None:
        check_given(self, check_name, "node", "address", "host_id")
        check_given(self, parse_watts, "base_watts")
        self.labels = checked("labels", node_labels, self.labels)
        check_shares("quantum", self.quantum)
        check_range("the number of agents", len(self.agents), 1, limits.AGENTS)
        _check_distinct("agents", (agent.id for agent in self.agents))
        _check_distinct("gpus", (card.id for card in self.cards))
        check_range("the number of gpus", len(self.cards), 0, limits.CARDS)

    @property
    def pools(self) -> tuple[Agent, ...]:
        """The agents whose resources add up to the host's."""
        return self.agents[:1] if self.shared else self.agents

    @property
    def cards(self) -> list[Card]:
        return [card for agent in self.pools for card in agent.gpus]


class RollCall(Report):
    """An allocator that has just started listening asks for inventory and readings now."""


class Presence(Report):
    """A running copy of a front end, for the others. `clock` means something only to its sender."""

    front_end: str
    id: str
    leading: bool = False
    clock: float = 0


def _check_distinct(field: str, ids: Iterable[str]) -> None:
    for repeated, count in Counter(ids).most_common(1):
        if count > 1:
            raise InvalidRequest(f"{field}: the id {repeated!r} is repeated; give each its own")
