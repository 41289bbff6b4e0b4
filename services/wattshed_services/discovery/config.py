"""A host's configuration file, and the mistakes that show without looking at the host."""

import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, TypeVar

from msgspec import field

from wattshed import limits
from wattshed._input.strict import convert
from wattshed.errors import InvalidRequest
from wattshed.messages._base import (
    Request,
    check_given,
    check_range,
    check_shares,
    checked,
    node_labels,
)
from wattshed.names import check_name
from wattshed.units import (
    Duration,
    Power,
    Size,
    parse_bytes,
    parse_milli,
    parse_seconds,
    parse_watts,
)
from wattshed_services.discovery.machine import parse_cores
from wattshed_services.files.documents import read_document
from wattshed_services.hardware.gpu import KINDS

T = TypeVar("T")


class Allocation(Request):
    """What manual mode gives an agent. `devices` lists names or UUIDs under `cuda` or `rocm`."""

    cpu: tuple[str, ...] | None = None
    mem: Size | None = None
    devices: dict[str, tuple[str, ...]] | None = None

    def __post_init__(self) -> None:
        check_given(self, parse_bytes, "mem")
        if self.cpu:
            checked("cpu", parse_cores, ",".join(self.cpu))


class Resource(Request, rename="kebab"):
    allocation_mode: Literal["shared", "auto-split", "manual"] = "shared"
    reserved_cpu: float = 0
    reserved_mem: Size = 0
    allocations: Allocation | None = None

    def __post_init__(self) -> None:
        checked("reserved-cpu", parse_milli, self.reserved_cpu)
        checked("reserved-mem", parse_bytes, self.reserved_mem)


class AgentName(Request):
    id: str

    def __post_init__(self) -> None:
        checked("id", check_name, self.id)


class AgentEntry(Request):
    agent: AgentName
    resource: Allocation | None = None


class Node(Request, rename="kebab"):
    """`shares` is the capacity of every card, or of cards by name or UUID.

    `gpu_memory` is that of every card that reports none, or of cards by name or UUID.
    """

    name: str | None = None
    labels: dict[str, str] = {}
    address: str | None = None
    quantum: float | None = None
    base_watts: Power | None = None
    shares: float | dict[str, float] | None = None
    gpu_memory: Size | dict[str, Size] | None = None

    def __post_init__(self) -> None:
        check_given(self, check_name, "name", "address")
        self.labels = checked("labels", node_labels, self.labels)
        if self.base_watts is not None:
            checked("base-watts", parse_watts, self.base_watts)
        for key, amount in _by_key("quantum", self.quantum) + _by_key("shares", self.shares):
            check_shares(key, amount)
        for key, size in _by_key("gpu-memory", self.gpu_memory):
            if not 1 << 20 <= checked(key, parse_bytes, size) <= 1 << 44:
                raise InvalidRequest(f'{key}: {size} is no card\'s memory; write it like "96GiB"')


def _by_key(key: str, setting: T | dict[str, T] | None) -> list[tuple[str, T]]:
    """The values of a setting that is given once, or for each card, with their full keys."""
    if isinstance(setting, dict):
        return [(f"{key}.{card}", value) for card, value in setting.items()]
    return [] if setting is None else [(key, setting)]


class Scanning(Request, rename="kebab"):
    interval: Duration = 30
    timeout: Duration = 20
    state_dir: str | None = None

    def __post_init__(self) -> None:
        for key in ("interval", "timeout"):
            if not checked(key, parse_seconds, getattr(self, key)):
                raise InvalidRequest(f"{key}: must be above 0, as in 30s")


class PowerLimits(Request, rename="kebab"):
    """With `set_limits`, the allocator may lower the power limits of this host's cards."""

    set_limits: bool = False


class Config(Request):
    node: Node = field(default_factory=Node)
    scan: Scanning = field(default_factory=Scanning)
    resource: Resource = field(default_factory=Resource)
    agent: AgentName | None = None
    agents: tuple[AgentEntry, ...] = ()
    power: PowerLimits = field(default_factory=PowerLimits)

    def __post_init__(self) -> None:
        if self.agent and self.agents:
            raise InvalidRequest("agent: names a lone agent; remove it, or remove agents")
        check_range("the number of agents", len(self.agents), 0, limits.AGENTS)
        for agent_id, count in Counter(entry.agent.id for entry in self.agents).items():
            if count > 1:
                raise InvalidRequest(
                    f"agents: the id {agent_id!r} is repeated; give each agent its own"
                )
        allocations = {"resource.allocations": self.resource.allocations}
        allocations |= {f"agents[{i}].resource": e.resource for i, e in enumerate(self.agents)}
        mode = self.resource.allocation_mode
        for key, allocation in allocations.items():
            if mode != "manual" and allocation not in (None, Allocation()):
                raise InvalidRequest(
                    f"{key}: allocations have no effect in {mode} mode; remove them, "
                    'or set allocation-mode = "manual" under [resource]'
                )

    def agent_ids(self, node: str) -> tuple[str, ...]:
        """A lone agent that is not named takes the node's name."""
        listed = tuple(entry.agent.id for entry in self.agents)
        return listed or (self.agent.id if self.agent else node,)


def load_config(path: Path | None) -> Config:
    if path is None:
        return Config()
    data = read_document(path)
    for key, allocation in _allocations(data):
        if faults := list(_slot_faults(allocation)):
            raise InvalidRequest(f"{path}: {key}: " + "; also ".join(faults))
    return convert(data, Config, str(path))


def _allocations(data: Any) -> Iterator[tuple[str, Any]]:
    yield "resource.allocations", _fields(_fields(data).get("resource")).get("allocations")
    agents = _fields(data).get("agents")
    for i, entry in enumerate(agents if isinstance(agents, list) else [agents]):
        resource = _fields(entry).get("resource")
        yield f"agents[{i}].resource", resource
        yield f"agents[{i}].resource.allocations", _fields(resource).get("allocations")


def _fields(value: Any) -> dict[str, Any]:
    return {k.strip().lower(): v for k, v in value.items()} if isinstance(value, dict) else {}


def _slot_faults(allocation: Any) -> Iterator[str]:
    """Allocations were once amounts of slots. Leniency must not read `cpu = 4` as core 4."""
    fields = _fields(allocation)
    if _is_amount(count := fields.get("cpu", "")):
        last = max(0, round(float(count)) - 1)
        cores = [str(core) for core in range(last + 1)] if last < 8 else [f"0-{last}"]
        yield (
            f"cpu = {count} is the old slot format; list core ids instead, "
            f"as in cpu = {json.dumps(cores)}"
        )
    misplaced = {k: v for k, v in fields.items() if k.partition(".")[0] in KINDS.values()}
    for key, value in (misplaced | _fields(fields.get("devices"))).items():
        # TOML reads an unquoted `cuda.mem = 0.5` as a table.
        slots = {f"{key}.{slot}": v for slot, v in _fields(value).items()} or {key: value}
        for slot, amount in slots.items():
            if "." in slot or _is_amount(amount):
                kind = slot.partition(".")[0]
                yield (
                    f'"{slot}" = {amount} is the old slot format; list whole devices instead, '
                    f'as in devices = {{ {kind} = ["{kind}0", "{kind}1"] }}'
                )


def _is_amount(value: Any) -> bool:
    """YAML's numbers arrive as text."""
    digits = str(value).removeprefix("-").replace(".", "", 1)
    return digits.isascii() and digits.isdigit() and len(digits) < 20
