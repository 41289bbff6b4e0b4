"""Chooses the open nodes: as many as could all run flat out, and first those that jobs wait for.

A rack with two nodes of 2.8 kW has 2.8 kW to give, and n1 is open and half busy. A job asks for
n2. Opening that would allow 1.4 + 2.8 kW, so both are closed until n1's job has ended.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field

from wattshed_services.slurm.demand import Free, Need

_SLACK_WATTS = 1e-6


@dataclass(frozen=True)
class Load:
    """A node's jobs draw `busy_watts`, and it could draw `idle_watts` more if it were open.

    `caps` has the part of its draw that each cap above it carries.
    """

    busy_watts: float
    idle_watts: float
    caps: Mapping[str, float]
    is_usable: bool = True

    @property
    def full_watts(self) -> float:
        return self.busy_watts + self.idle_watts


@dataclass
class Opening:
    """`closed` gives the cap that each of the other nodes would pass."""

    open: set[str] = field(default_factory=set)
    closed: dict[str, str] = field(default_factory=dict)


class _Room:
    """The watts that are left under each cap, where a node costs so many."""

    def __init__(
        self, left: Mapping[str, float], loads: Mapping[str, Load], cost: Callable[[Load], float]
    ) -> None:
        self.left, self.taken = dict(left), set[str]()
        self._loads, self._cost = loads, cost

    def short_cap(self, node: str, more: Mapping[str, float] | None = None) -> str | None:
        load = self._loads[node]
        for cap, part in load.caps.items() if node not in self.taken else ():
            needed = part * self._cost(load) + (more.get(cap, 0) if more else 0)
            if needed > self.left[cap] + _SLACK_WATTS:
                return cap
        return None

    def pick(self, need: Need, in_order: Iterable[str]) -> list[str] | None:
        """The first nodes that fit together. Nothing is taken yet."""
        picked: list[str] = []
        more: dict[str, float] = defaultdict(float)
        for node in in_order:
            if self.short_cap(node, more):
                continue
            picked.append(node)
            for cap, part in self._loads[node].caps.items() if node not in self.taken else ():
                more[cap] += part * self._cost(self._loads[node])
            if len(picked) == need.nodes:
                return picked if need.required.issubset(picked) else None
        return None

    def take(self, nodes: Iterable[str]) -> None:
        for node in set(nodes) - self.taken:
            self.taken.add(node)
            for cap, part in self._loads[node].caps.items():
                self.left[cap] -= part * self._cost(self._loads[node])


def choose(
    loads: Mapping[str, Load],
    headroom: Mapping[str, float],
    was_open: Set[str],
    needs: Sequence[Need] = (),
    free: Free | None = None,
) -> Opening:
    """`headroom` is by cap, with what runs now counted. `needs` are in Slurm's order."""
    now = _Room(headroom, loads, lambda load: load.idle_watts)
    drained = _Room(headroom, loads, lambda load: load.full_watts)
    for load in loads.values():
        for cap, part in load.caps.items():
            drained.left[cap] += part * load.busy_watts
    opening, free = Opening(), free.copy() if free else Free(Counter(), Counter())

    def preference(node: str) -> tuple[bool, bool, bool, float, str]:
        load = loads[node]
        return (
            not load.is_usable,
            node not in now.taken,
            node not in was_open,
            load.idle_watts,
            node,
        )

    waited_for: set[Need] = set()
    for need in needs if _is_tight(loads, headroom) else ():
        if need in waited_for:  # its like has its nodes, and it follows that
            continue
        known = (node for node in need.candidates if node in loads)
        in_order = sorted(known, key=lambda node: (node not in need.required, preference(node)))
        if nodes := now.pick(need, (node for node in in_order if free.has(need, node))):
            free.take(need, nodes)
        else:
            waited_for.add(need)
            nodes = now.pick(need, in_order)
        if nodes:
            opening.open.update(set(nodes) - now.taken)
        else:
            # Their watts are taken, which keeps others closed until enough jobs have ended.
            nodes = drained.pick(need, in_order) or []
            for node in set(nodes) - now.taken:
                if caps := loads[node].caps:
                    opening.closed[node] = min(caps, key=now.left.__getitem__)
                else:
                    opening.open.add(node)
        now.take(nodes)
        drained.take(nodes)
    for node in sorted(loads.keys() - now.taken, key=preference):
        if short := now.short_cap(node):
            opening.closed[node] = short
        else:
            now.take([node])
            opening.open.add(node)
    return opening


def _is_tight(loads: Mapping[str, Load], headroom: Mapping[str, float]) -> bool:
    everything = _Room(headroom, loads, lambda load: load.idle_watts)
    everything.take(loads)
    return any(left < -_SLACK_WATTS for left in everything.left.values())
