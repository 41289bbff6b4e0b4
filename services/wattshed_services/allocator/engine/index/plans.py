"""The planned draw of one node: its base, what shards declare, and what is derived for the rest."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from wattshed.names import BASE_WATTS
from wattshed.units import parse_milli
from wattshed_services.allocator.engine.model.nodes import LONG_AGO, NEVER, Node, board_of
from wattshed_services.allocator.engine.model.policy import Policy, parse_units, to_units
from wattshed_services.allocator.engine.model.quotas import UNITS_PER_GPU, Use
from wattshed_services.allocator.engine.model.records import Allocation


class Bracket(NamedTuple):
    """What a reading may be showing of the shards' plan: surely `settled`, at most `present`."""

    settled: int
    present: int


class Draw(NamedTuple):
    """Power units, and what each board that is `awake` has of them: its limit, or its floor."""

    units: int
    awake: Mapping[str, int]


_UNKNOWN = (NEVER, LONG_AGO, Bracket(0, 0))


class NodePlan:
    """`base` is what the node draws idle, and `draw` what its shards add, in power units.

    `controlled` has the range of each board whose limit is set, and which counts at its floor.
    """

    def __init__(
        self, node: Node, labels: Mapping[str, str], policy: Policy, other_units: int, control: bool
    ) -> None:
        self._node = node
        self._policy = policy
        self.controlled = node.limit_ranges if control else {}
        self.power = policy.power.under_control if self.controlled else policy.power
        base = labels.get(BASE_WATTS, node.inventory.base_watts)
        self.base = other_units + (policy.power.node_units if base is None else parse_units(base))
        cards = node.inventory.cards
        self._boards = {card.id: board_of(card) for card in cards}
        self.used_boards = frozenset(board_of(card) for card in cards if card.used)
        self.board_units = {
            board_of(c): to_units(c.limit_watts) if c.limit_watts else policy.power.gpu_units
            for c in cards
        }
        self.board_units.update((b, to_units(r.full)) for b, r in node.limit_ranges.items())
        self.all_boards_units = sum(self.board_units.values())
        parts = Counter(self._boards.values())
        self.card_units = {
            card: self.board_units[b] // parts[b] for card, b in self._boards.items()
        }
        """By card: its part of its board's limit."""
        slices = Counter(card.parent for card in cards if card.mig)
        self.gpu_units = {
            card.id: UNITS_PER_GPU // (slices[card.parent] if card.mig and card.parent else 1)
            for card in cards
        }
        """By card: how much of a GPU it counts as in a quota."""
        siblings = Counter(card.parent for card in cards)
        self.quota_units = {
            c.id: self.board_units[board_of(c)] // (siblings[c.parent] if c.parent else 1)
            for c in cards
        }
        """By card: the power units that it counts as in a quota."""
        self._shares = {card.id: parse_milli(card.shares) for card in cards}
        millicores = sum(parse_milli(agent.cpus) for agent in node.inventory.pools)
        cores = policy.power.shard_units(None, millicores, 0)
        self.most = self.base + self.all_boards_units + cores
        """What it would draw with every card and core busy."""
        self.draw = self.count(booking.allocation for booking in node.bookings.values())
        self._known = _UNKNOWN

    @property
    def units(self) -> int:
        return self.base + self.draw.units

    @property
    def asleep_units(self) -> int:
        return self.all_boards_units - sum(map(self.board_units.__getitem__, self.draw.awake))

    @property
    def hunger_units(self) -> int:
        """What its busy cards lack of their full limits, at their floors."""
        awake = self.draw.awake
        return sum(max(self.board_units[b] - awake[b], 0) for b in self.controlled if b in awake)

    def floor_units(self, board: str, min_milliwatts: int | None) -> int:
        if limits := self.controlled.get(board):
            return to_units(self.power.floor_watts(limits, min_milliwatts))
        return self.board_units[board]

    def awake_units(self, board: str, min_milliwatts: int | None) -> int:
        """What a board counts as, with a tenant that has this `min_gpu_watts`."""
        if board not in self.controlled:
            return self.board_units[board]
        pinned = self._node.limits.pinned.get(board, 0) if self._node.limits else 0
        return max(self.floor_units(board, min_milliwatts), pinned)

    def recount(self, added: Allocation | None = None) -> None:
        """After a change to the node's bookings. It is quick if `added` is the only one."""
        self._known = _UNKNOWN
        if added:
            self.draw = self.after(self.draw, added)
        else:
            self.draw = self.count(b.allocation for b in self._node.bookings.values())

    def own_units(self, allocation: Allocation) -> int:
        """What a shard adds besides the boards that it wakes."""
        declared, cards = allocation.declared_milliwatts, 0
        if declared is not None:
            known = ((card, n) for card, n in allocation.cards if card in self._shares)
            cards = sum(self.card_units[card] * n // self._shares[card] for card, n in known)
        return self.power.shard_units(declared, allocation.millicores, cards)

    def use(self, allocation: Allocation) -> Use:
        """What a shard counts as in a quota. A card's tenants divide its watts by their shares."""
        use = Use({}, self.own_units(allocation))
        wakes = self.power.wakes_boards(allocation.declared_milliwatts)
        for card, shares in allocation.cards:
            model, capacity = self._node.card(card).model, self._shares[card]
            use.gpus[model] = use.gpus.get(model, 0) + self.gpu_units[card] * shares // capacity
            board, units = self._boards[card], self.quota_units[card]
            if board in self.controlled:
                floor = self.floor_units(board, allocation.min_gpu_milliwatts)
                units = units * floor // self.board_units[board]
            use.power_units += wakes * units * shares // capacity
        return use

    def parts_of_boards(self, allocation: Allocation) -> Iterator[tuple[int, int, int]]:
        """Each board that a shard wakes and has only part of: its number, that part and all."""
        if self.power.wakes_boards(allocation.declared_milliwatts):
            for card, shares in allocation.cards:
                board = self._boards[card]
                part = self.quota_units[card] * shares // self._shares[card]
                if 0 < part < self.board_units[board] and board not in self.used_boards:
                    whole = self.floor_units(board, allocation.min_gpu_milliwatts)
                    number = list(self.board_units).index(board)
                    yield number, part * whole // self.board_units[board], whole

    def after(self, draw: Draw, allocation: Allocation) -> Draw:
        """The draw with one more shard."""
        units, awake = draw.units + self.own_units(allocation), draw.awake
        if self.power.wakes_boards(allocation.declared_milliwatts):
            # The card of a departed shard may have left the inventory since.
            for board in (self._boards.get(card) for card, _ in allocation.cards):
                counts = self.awake_units(board, allocation.min_gpu_milliwatts) if board else 0
                if board and counts > (before := awake.get(board, 0)):
                    units, awake = units + counts - before, {**awake, board: counts}
        return Draw(units, awake)

    def count(self, allocations: Iterable[Allocation]) -> Draw:
        used = {board: self.awake_units(board, None) for board in self.used_boards}
        draw = Draw(sum(used.values()), used)
        for allocation in allocations:
            draw = self.after(draw, allocation)
        return draw

    def bracket(self, taken: float, settling_from: float, cards_only: bool) -> Bracket:
        """The plan of the shards that a reading `taken` then is compared with.

        A shard placed before `settling_from` settles as if it had been placed at that time.
        """
        start, end, known = self._known
        if start <= taken < end and not cards_only:
            return known
        policy, node = self._policy, self._node
        settled, present, end = [], [], NEVER
        for booking in (*node.bookings.values(), *node.departed):
            placed = max(booking.placed_at, settling_from)
            shows_at = min(booking.ready_at, placed + policy.settle_seconds) + policy.lag_seconds
            fades_at = booking.left_at + policy.lag_seconds
            if booking.placed_at <= taken < fades_at:
                present.append(booking.allocation)
                if shows_at <= taken < booking.left_at:
                    settled.append(booking.allocation)
            turns = (booking.placed_at, shows_at, booking.left_at, fades_at)
            end = min(end, *(time if time > taken else NEVER for time in turns))
        if cards_only:
            return Bracket(self._of_cards(settled), self._of_cards(present))
        self._known = (taken, end, Bracket(self.count(settled).units, self.count(present).units))
        return self._known[2]

    def _of_cards(self, allocations: list[Allocation]) -> int:
        return self.count(replace(a, millicores=0) for a in allocations if a.cards).units
