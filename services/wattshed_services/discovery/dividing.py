"""Divides a host's cards, cores and memory among its agents. Nothing here looks at the host."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from msgspec.structs import replace

from wattshed.errors import InvalidRequest
from wattshed.messages import Agent, Card
from wattshed.names import in_natural_order
from wattshed.units import MILLI, Size, format_bytes, format_milli, parse_bytes, parse_milli
from wattshed_services.discovery.config import Allocation, Config, Node
from wattshed_services.discovery.device_registry import DeviceRegistry, KnownDevice
from wattshed_services.discovery.machine import Machine, format_cores, parse_cores
from wattshed_services.hardware.gpu import KINDS

T = TypeVar("T")


@dataclass
class Division:
    agents: list[Agent]
    registry: DeviceRegistry
    warnings: list[str] = field(default_factory=list)


def divide(
    config: Config,
    node: str,
    machine: Machine,
    cards: Sequence[Card],
    registry: DeviceRegistry,
    unscanned: Collection[str] = (),
) -> Division:
    """`registry` has every card. No name of an `unscanned` kind is taken for a mistake."""
    ids, spare = config.agent_ids(node), _less_reserves(machine, config)
    cards = sorted(
        cards,
        key=lambda card: (in_natural_order(registry.name_of(card.id)), in_natural_order(card.id)),
    )
    cards = _as_configured(cards, config.node, registry, unscanned)
    if config.resource.allocation_mode == "shared":
        whole = (spare.millicores / MILLI, spare.memory_bytes, tuple(cards), spare.cores)
        return Division([Agent(agent_id, *whole) for agent_id in ids], registry)
    if config.resource.allocation_mode == "auto-split":
        division = _auto_split(ids, spare, cards, registry)
    else:
        division = _Manual(config, ids, registry, unscanned).divide(machine, spare, cards)
    division.warnings += [
        f"agent {agent.id!r} gets no cores, so it takes only shards that ask for none"
        for agent in division.agents
        if machine.cores and not agent.cores
    ]
    return division


def _less_reserves(machine: Machine, config: Config) -> Machine:
    millicores = parse_milli(config.resource.reserved_cpu)
    memory_bytes = parse_bytes(config.resource.reserved_mem)
    if millicores > machine.millicores:
        raise InvalidRequest(
            f"resource.reserved-cpu: {format_milli(millicores)} is more than the host's "
            f"{format_milli(machine.millicores)} cores; lower it"
        )
    if memory_bytes > machine.memory_bytes:
        raise InvalidRequest(
            f"resource.reserved-mem: {format_bytes(memory_bytes)} is more than the host's "
            f"{format_bytes(machine.memory_bytes)}; lower it"
        )
    return Machine(
        machine.cores[millicores // MILLI :],
        machine.millicores - millicores,
        machine.memory_bytes - memory_bytes,
    )


def _as_configured(
    cards: list[Card], node: Node, registry: DeviceRegistry, unscanned: Collection[str]
) -> list[Card]:
    """Cards with their configured capacity and memory. A MIG slice keeps its own."""

    def by_id(key: str, setting: T | dict[str, T] | None, others: list[Card]) -> dict[str, T]:
        if not isinstance(setting, dict):
            return {} if setting is None else {card.id: setting for card in others}
        return {
            seat.id: value
            for word, value in setting.items()
            for seat in _named(key, word, registry.seats, registry, bool(unscanned))
        }

    shares: dict[str, float] = by_id("node.shares", node.shares, cards)
    unreported = [card for card in cards if not card.memory_bytes]
    memory: dict[str, Size] = by_id("node.gpu-memory", node.gpu_memory, unreported)
    return [
        card
        if card.mig
        else replace(
            card,
            shares=shares.get(card.id, card.shares),
            memory_bytes=parse_bytes(memory[card.id]) if card.id in memory else card.memory_bytes,
        )
        for card in cards
    ]


def _named(
    key: str, word: str, seats: Sequence[KnownDevice], registry: DeviceRegistry, lenient: bool
) -> list[KnownDevice]:
    found = [seat for seat in seats if seat.answers_to(word)]
    if not (found or lenient):
        raise InvalidRequest(f"{key}: unknown device {word[:80]!r}; {_what_exists(registry)}")
    return found


def _what_exists(registry: DeviceRegistry) -> str:
    kinds: dict[str, list[str]] = {}
    for seat in sorted(registry.seats, key=lambda seat: in_natural_order(seat.name)):
        shown = seat.id if seat.parent or seat.id == seat.name else f"{seat.name} ({seat.id})"
        kinds.setdefault(seat.kind, []).append(shown)
    listed = "; ".join(f"under {kind}: {', '.join(names)}" for kind, names in kinds.items())
    return f"use what this host has, {listed}" if listed else "this host has no GPUs, so remove it"


def _parts(total: int, count: int) -> list[int]:
    """`total` in `count` near-equal parts, the larger first."""
    return [total // count + (i < total % count) for i in range(count)]


def _runs(cores: Sequence[int], count: int) -> Iterator[tuple[int, ...]]:
    start = 0
    for size in _parts(len(cores), count):
        yield tuple(cores[start : start + size])
        start += size


def _cpus(own: Sequence[int], cores_in_use: int, millicores: int) -> float:
    """A core each, unless the host's quota is less: then each core has its part of that."""
    return min(len(own) * MILLI, millicores * len(own) // max(1, cores_in_use)) / MILLI


def _auto_split(
    ids: tuple[str, ...], spare: Machine, cards: Sequence[Card], registry: DeviceRegistry
) -> Division:
    """A card stays with its agent. The others, at first all, fill the agents in order."""
    owners = dict(registry.owners) if registry.agents == ids else {}
    newcomers = [card.id for card in cards if owners.get(card.id) not in ids]
    agents = []
    for agent_id, due, cores, memory_bytes in zip(
        ids,
        _parts(len(cards), len(ids)),
        _runs(spare.cores, len(ids)),
        _parts(spare.memory_bytes, len(ids)),
        strict=True,
    ):
        room = max(0, due - sum(owners.get(card.id) == agent_id for card in cards))
        owners |= dict.fromkeys(newcomers[:room], agent_id)
        del newcomers[:room]
        own = tuple(card for card in cards if owners.get(card.id) == agent_id)
        cpus = _cpus(cores, len(spare.cores), spare.millicores)
        agents.append(Agent(agent_id, cpus, memory_bytes, own, cores))
    return Division(agents, DeviceRegistry(registry.seats, ids, owners))


class _Manual:
    """Gives out what the file lists. Agents that list no cores, or no memory, split the rest."""

    def __init__(
        self,
        config: Config,
        ids: tuple[str, ...],
        registry: DeviceRegistry,
        unscanned: Collection[str],
    ) -> None:
        self._ids, self._registry, self._unscanned = ids, registry, unscanned
        self._defaults = config.resource.allocations or Allocation()
        self._own = {entry.agent.id: entry.resource or Allocation() for entry in config.agents}

    def divide(self, machine: Machine, spare: Machine, cards: Sequence[Card]) -> Division:
        owners, cores = self._devices(), self._cores(machine, spare)
        memory = self._memory(machine, spare)
        in_use = sum(map(len, cores.values()))
        agents = [
            Agent(
                agent_id,
                _cpus(cores[agent_id], in_use, machine.millicores),
                memory[agent_id],
                tuple(card for card in cards if owners.get(card.id) == agent_id),
                cores[agent_id],
            )
            for agent_id in self._ids
        ]
        division = Division(agents, self._registry)
        if unassigned := [card.name or card.id for card in cards if card.id not in owners]:
            division.warnings.append(
                f"unassigned, so never granted: {', '.join(unassigned)}; "
                "list each under an agent's devices to use it"
            )
        if in_use > len(spare.cores):
            division.warnings.append(
                "the agents' cores leave fewer free than resource.reserved-cpu; list fewer"
            )
        return division

    def _given(self, name: str) -> Iterator[tuple[str, str, Allocation]]:
        """Each agent that has the field, with the key and the allocation that it comes from."""
        for i, agent_id in enumerate(self._ids):
            if getattr(own := self._own.get(agent_id, Allocation()), name) is not None:
                yield agent_id, f"agents[{i}].resource.{name}", own
            elif getattr(self._defaults, name) is not None:
                yield agent_id, f"resource.allocations.{name}", self._defaults

    def _devices(self) -> dict[str, str]:
        owners: dict[str, str] = {}
        kinds = {*KINDS.values(), *(seat.kind for seat in self._registry.seats)}
        for agent_id, key, allocation in self._given("devices"):
            for written, words in (allocation.devices or {}).items():
                if (kind := written.strip().lower()) not in kinds:
                    raise InvalidRequest(
                        f"{key}: unknown kind {written[:80]!r}, not one of "
                        f"{', '.join(sorted(kinds))}; {_what_exists(self._registry)}"
                    )
                seats = [seat for seat in self._registry.seats if seat.kind == kind]
                where, lenient = f"{key}.{kind}", kind in self._unscanned
                for word in words:
                    for seat in _named(where, word, seats, self._registry, lenient):
                        if seat.id in owners:
                            label = seat.id if seat.parent else seat.name
                            raise _twice(where, label, owners[seat.id], agent_id)
                        owners[seat.id] = agent_id
        return owners

    def _cores(self, machine: Machine, spare: Machine) -> dict[str, tuple[int, ...]]:
        known, owners = set(machine.cores), dict[int, str]()
        cores: dict[str, tuple[int, ...]] = {}
        for agent_id, key, allocation in self._given("cpu"):
            listed = parse_cores(",".join(allocation.cpu)) if allocation.cpu else []
            for core in listed:
                if core not in known:
                    raise InvalidRequest(
                        f"{key}: unknown core {core}; use what this host has: "
                        f"{format_cores(known) or 'none'}"
                    )
                if core in owners:
                    raise _twice(key, f"core {core}", owners[core], agent_id)
                owners[core] = agent_id
            cores[agent_id] = tuple(sorted(listed))
        others = [agent_id for agent_id in self._ids if agent_id not in cores]
        reserved = len(machine.cores) - len(spare.cores)
        rest = [core for core in machine.cores if core not in owners][reserved:]
        return cores | dict(zip(others, _runs(rest, len(others)), strict=True))

    def _memory(self, machine: Machine, spare: Machine) -> dict[str, int]:
        memory: dict[str, int] = {}
        for agent_id, key, allocation in self._given("mem"):
            memory[agent_id] = parse_bytes(allocation.mem or 0)
            if (total := sum(memory.values())) > spare.memory_bytes:
                reserved = machine.memory_bytes - spare.memory_bytes
                less = f" less the reserved-mem of {format_bytes(reserved)}" if reserved else ""
                raise InvalidRequest(
                    f"{key}: with agent {agent_id!r} the agents' memory is {format_bytes(total)}, "
                    f"past the host's {format_bytes(machine.memory_bytes)}{less}; "
                    f"lower it by {format_bytes(total - spare.memory_bytes)}"
                )
        others = [agent_id for agent_id in self._ids if agent_id not in memory]
        rest = _parts(spare.memory_bytes - sum(memory.values()), len(others))
        return memory | dict(zip(others, rest, strict=True))


def _twice(key: str, what: str, first: str, second: str) -> InvalidRequest:
    if first == second:
        return InvalidRequest(f"{key}: {what} is given twice to agent {first!r}; list it once")
    return InvalidRequest(
        f"{key}: {what} is given twice, to agents {first!r} and {second!r}; "
        "give each agent its own, or use shared mode"
    )
