"""Keeps count of what the limits that may be in force allow above the plan, under each cap.

The plan has each busy card at its floor. Whatever is booked or raised must fit a cap's headroom
together with this surplus, which is what makes the caps hold at every instant.
"""

from collections import Counter, deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from wattshed_services.allocator.engine.index.domains import Domain
from wattshed_services.allocator.engine.index.plans import Bracket, Draw
from wattshed_services.allocator.engine.index.transaction import Assignment
from wattshed_services.allocator.engine.model.host_limits import HostLimits
from wattshed_services.allocator.engine.model.nodes import LONG_AGO, Node
from wattshed_services.allocator.engine.model.policy import to_units
from wattshed_services.allocator.engine.model.slices import Sliced
from wattshed_services.allocator.engine.state import State

_HISTORY_SECONDS = 120
_HISTORY_KEPT = 64


@dataclass(slots=True)
class _Counted:
    """A host's surplus. `net` takes off what cards under their floors lack; `above` does not."""

    caps: list[tuple[int, int]] = field(default_factory=list)
    above: int = 0
    net: int = 0
    history: deque[tuple[float, int, int]] = field(default_factory=deque)
    """Times, each with the `net` and the plan of its busy cards from then on."""


class Control:
    """Call `sync` before reading it. `above` and `net` are by cap, in power units."""

    def __init__(self, state: State) -> None:
        self._state = state
        self.hosts: dict[Node, HostLimits] = {}
        self.above: Counter[int] = Counter()
        self.net: Counter[int] = Counter()
        self.revision = state.revisions.last
        """The last that was given out."""
        self.unconfirmed: dict[Node, None] = {}
        self.ignoring: dict[Node, None] = {}
        self.raising: dict[Node, None] = {}
        """Hosts with a limit that is to rise once others have been confirmed lower."""
        self.urgent: dict[Node, None] = {}
        """Hosts whose cuts, or whose rise to a new floor, cannot wait for the next round."""
        self.has_news = False
        """Whether a report may have freed watts."""
        self.round: Sliced[None] | None = None
        self.round_at = LONG_AGO
        self._counted: dict[Node, _Counted] = {}
        self._layout = self._clock = -1

    def sync(self, now: float) -> None:
        """The index must be in sync."""
        index = self._state.index
        if self._layout != index.layout:
            for node in [node for node in self.hosts if node not in index.changed_in]:
                self._forget(node)
            for node in index.changed_since(self._layout):
                self._restock(node, now)
            self._layout, self.round_at = index.layout, LONG_AGO
        if self.hosts and self._clock != index.arrays.clock:
            changed = index.arrays.node[index.arrays.changed_at > self._clock].tolist()
            for node in (index.nodes[number] for number in changed):
                if node in self.hosts:
                    self._retenant(node, now)
        self._clock = index.arrays.clock

    def recount(self, node: Node, now: float) -> None:
        """After a command to a host, or a report from it."""
        counted, power = self._counted[node], self._state.index.power
        draw, history = power.plans[node].draw, counted.history
        (above, net), planned = self._surplus(node, draw), sum(draw.awake.values())
        if (above, net, power.caps_over[node]) != (counted.above, counted.net, counted.caps):
            self.has_news |= net < counted.net
            self._count(counted, -1)
            counted.caps, counted.above, counted.net = power.caps_over[node], above, net
            self._count(counted, 1)
        if history[-1][1:] != (net, planned):
            history.append((now, net, planned))
            while len(history) > _HISTORY_KEPT or history[1][0] < now - _HISTORY_SECONDS:
                history.popleft()

    def above_of(self, nodes: Iterable[Node]) -> Counter[int]:
        """Their part of `above`."""
        total: Counter[int] = Counter()
        for counted in map(self._counted.__getitem__, nodes):
            for cap, divisor in counted.caps:
                total[cap] += counted.above // divisor
        return total

    def net_in(self, domain: Domain) -> int:
        if cap := self._state.index.power.caps.get(domain):
            return self.net[cap.index]
        if not self.hosts:
            return 0
        of, hosts = self._state.index.domains.of, filter(self.hosts.__contains__, domain.nodes)
        return sum(self._counted[node].net // of[node].divisor(domain) for node in hosts)

    def caps_short_for(self, assignments: Iterable[Assignment]) -> list[int]:
        """The caps under which limits must come down before these may be booked."""
        power = self._state.index.power
        draws: dict[Node, Draw] = {}
        for allocation, pool, _ in assignments:
            plan = power.plans[pool.node]
            draws[pool.node] = plan.after(draws.get(pool.node, plan.draw), allocation)
        added: Counter[int] = Counter()
        for node, draw in draws.items():
            units = draw.units - power.plans[node].draw.units
            if node in self.hosts:
                units += self._surplus(node, draw)[0] - self._counted[node].above
            for cap, divisor in power.caps_over[node]:
                added[cap] += units // divisor
        return [cap for cap, n in added.items() if n + self.above[cap] > power.headroom.item(cap)]

    def bracket(self, domain: Domain, since: float, until: float) -> Bracket:
        """The least and the most of the surplus that a domain's meter may be showing."""
        least = most = 0
        plans = self._state.index.power.plans
        for node in (node for node in domain.nodes if plans[node].controlled):
            seen = []
            for time, net, planned in reversed(self._counted[node].history):
                seen += [(net, planned)] if time <= until else []
                if time <= since:
                    break
            # From before this leader, anything up to the full limits may be showing.
            seen = seen or [(0, 0), (plans[node].hunger_units, 0)]
            feeds = self._state.index.domains.of[node].feeds(domain)
            least += min(net for net, _ in seen) // feeds
            # Where a floor has risen, the plan has taken in some of what was steered before.
            most += (max(map(sum, seen)) - max(planned for _, planned in seen)) // feeds
        return Bracket(least, most)

    def _surplus(self, node: Node, draw: Draw) -> tuple[int, int]:
        above = net = 0
        awake: Mapping[str, int] = draw.awake
        if self._state.index.power.plans[node].controlled:
            for name, board in self.hosts[node].boards.items():
                if name in awake:
                    units = to_units(board.exposure) - awake[name]
                    above, net = above + max(units, 0), net + units
        return above, net

    def _count(self, counted: _Counted, sign: int) -> None:
        for cap, divisor in counted.caps:
            self.above[cap] += sign * (counted.above // divisor)
            self.net[cap] += sign * (counted.net // divisor)

    def _restock(self, node: Node, now: float) -> None:
        if node.limit_ranges and node not in self.hosts:
            self.hosts[node] = node.limits = HostLimits()
            self._counted[node] = _Counted(history=deque([(now, 0, 0)]))
        if node.limit_ranges:
            self.hosts[node].stock(node.limit_ranges)
            self._retenant(node, now)
        elif node in self.hosts:
            self._forget(node)

    def _retenant(self, node: Node, now: float) -> None:
        boards, plan = self.hosts[node].boards, self._state.index.power.plans[node]
        for board in boards.values():
            board.floor, board.tenants = None, []
        for name in boards.keys() & plan.used_boards:
            boards[name].floor = plan.power.floor_watts(boards[name].range, None)
        for booking in node.bookings.values():
            for card, _ in booking.allocation.cards:
                pool, slot = node.slots[card]
                if one := boards.get(pool.boards[slot]):
                    floor = plan.power.floor_watts(one.range, booking.allocation.min_gpu_milliwatts)
                    one.floor = max(one.floor or 0, floor)
                    one.tenants.append((booking.workload, booking.replica))
        if any((board.told or board.range.full) < (board.floor or 0) for board in boards.values()):
            self.urgent[node] = None
        self.has_news = True
        self.recount(node, now)

    def _forget(self, node: Node) -> None:
        self._count(self._counted.pop(node), -1)
        for by_node in (self.hosts, self.unconfirmed, self.ignoring, self.raising, self.urgent):
            by_node.pop(node, None)
        node.limits = None
