"""Works out the limit that each card should have, from the hall as it is."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from wattshed_services.allocator.engine.model.arrays import Ints
from wattshed_services.allocator.engine.model.host_limits import Board
from wattshed_services.allocator.engine.model.nodes import Node
from wattshed_services.allocator.engine.model.policy import UNITS_PER_WATT
from wattshed_services.allocator.engine.model.slices import Sliced
from wattshed_services.allocator.engine.state import State
from wattshed_services.allocator.engine.steering.allotment import Cards, Wiring, allot
from wattshed_services.allocator.engine.steering.control import Control

_HOSTS_BETWEEN_PAUSES = 16


class Outlook(NamedTuple):
    """What steering must allow for besides the plan. Power units are by cap."""

    awaited: Counter[int]
    """Of the grants that wait for their watts."""
    floors: Mapping[Node, Mapping[str, float]]
    """Of the boards that those will have."""
    deficits: Mapping[int, int]
    """What cards must give up below their floors, for each timed cap that is being met."""


class Survey:
    """Some hosts' cards. `gather` them, and then `aim` them all at once."""

    def __init__(self, state: State, control: Control) -> None:
        self._state, self._control = state, control
        self._nodes: list[Node] = []
        self._boards: list[Board] = []
        self._rows: list[tuple[float, ...]] = []
        self._groups: dict[object, int] = {}
        self._is_loose: dict[int, bool] = {}

    def gather(self, nodes: Sequence[Node], outlook: Outlook) -> Sliced[None]:
        """Idle cards, and those of a host that does not obey, get their targets here."""
        for node in nodes:
            self._nodes.append(node)
            if self._state.index.power.plans[node].controlled:
                self._gather(node, outlook.floors.get(node, {}))
            if not len(self._nodes) % _HOSTS_BETWEEN_PAUSES:
                yield

    def aim(self, outlook: Outlook) -> None:
        if not self._rows:
            return
        power, control = self._state.index.power, self._control
        node, least, floor, high, full, use, told, extra, priority, group = np.array(self._rows).T
        cards = Cards(floor, high, full, use, told, priority.astype(int), group.astype(int))
        wiring = self._wiring(node.astype(int))
        taken = outlook.awaited.copy()
        if len(self._nodes) < len(control.hosts):
            taken.update(control.above)
            taken.subtract(control.above_of(self._nodes))
        headroom = power.headroom.copy()
        headroom[list(taken)] -= np.array(list(taken.values()), np.int64)
        room = headroom / UNITS_PER_WATT - wiring.load(extra, len(headroom))
        limits, tightest = allot(cards, wiring, room)
        if deficits := {cap: units for cap, units in outlook.deficits.items() if units}:
            caps, room = list(deficits), np.full(len(headroom), np.inf)
            is_under = np.bincount(wiring.card, np.isin(wiring.cap, caps), len(floor)) > 0
            low = np.where(is_under, least, limits)
            short = np.array(list(deficits.values())) / UNITS_PER_WATT
            room[caps] = wiring.load(limits - low - extra, len(room))[caps] - short
            limits = allot(cards._replace(low=low, high=limits), wiring, room).limits
        for board, watts, cap in zip(self._boards, limits.tolist(), tightest.tolist(), strict=True):
            board.target = watts
            board.limited_by = power.by_index[cap].domain.name if watts < board.range.most else None

    def _gather(self, node: Node, awaited: Mapping[str, float]) -> None:
        host, plan = self._control.hosts[node], self._state.index.power.plans[node]
        is_loose = all(map(self._has_room_for_all, self._state.index.power.caps_over[node]))
        for name, board in host.boards.items():
            if board.floor is None or host.is_ignoring:
                # A parked card is low enough for most grants, and slows no unknown job much.
                parked = board.range.most if is_loose else plan.power.floor_watts(board.range, None)
                board.target = board.floor or min(parked, awaited.get(name, math.inf))
                board.limited_by = None
                continue
            priority, group = self._leading_tenant(board)
            # Its draw above its limit, where the plan does not count that already.
            extra = board.floor + board.overshoot - plan.draw.awake[name] / UNITS_PER_WATT
            use, told = (math.nan if watts is None else watts for watts in (board.use, board.told))
            least, most, full = board.range
            self._boards.append(board)
            self._rows.append(
                (node.index, least, board.floor, most, full, use, told, extra, priority, group)
            )

    def _leading_tenant(self, board: Board) -> tuple[int, int]:
        """Its priority, and the number of its replica's group."""
        workloads = self._state.workloads
        ranked = [(workloads[name].rules.priority, replica) for name, replica in board.tenants]
        priority, replica = max(ranked, default=(0, board))
        return priority, self._groups.setdefault(replica, len(self._groups))

    def _has_room_for_all(self, wire: tuple[int, int]) -> bool:
        if (number := wire[0]) not in self._is_loose:
            power = self._state.index.power
            cap = power.by_index[number]
            most = power.most(cap.domain) + power.above_plan(cap.domain)
            self._is_loose[number] = most <= cap.limit_units
        return self._is_loose[number]

    def _wiring(self, nodes: Ints) -> Wiring:
        circuits = self._state.index.power.circuits
        caps, divisors = (
            np.array(rows)[:, nodes] for rows in zip(*circuits.by_node(), strict=True)
        )
        row, card = caps[::-1].nonzero()  # outermost first, so that a tie goes to the innermost
        return Wiring(card, caps[::-1][row, card], 1 / divisors[::-1][row, card])
