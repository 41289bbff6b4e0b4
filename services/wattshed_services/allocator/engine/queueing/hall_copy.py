"""A private copy of the hall as of one moment, on which anything may be supposed.

A long report on the live index would count a hall that changes under it, and could not try other
caps or nodes. So what differs from the copy is noted in one short step, and put in slice by slice.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from wattshed.messages import Inventory
from wattshed_services.allocator.engine.index.calendar import Calendar
from wattshed_services.allocator.engine.index.holdback import Holdback
from wattshed_services.allocator.engine.model.host_limits import HostLimits
from wattshed_services.allocator.engine.model.meters import Meter, Sample
from wattshed_services.allocator.engine.model.nodes import NEVER, Booking, Liveness, Node
from wattshed_services.allocator.engine.model.policy import Policy
from wattshed_services.allocator.engine.model.slices import Sliced
from wattshed_services.allocator.engine.state import State
from wattshed_services.store.facility import FacilityState

KEPT_SECONDS = 600

_COPIED_BETWEEN_PAUSES = 10
_COPIED_BETWEEN_SYNCS = 300
_METERS_BETWEEN_PAUSES = 30


class _NodeView(NamedTuple):
    inventory: Inventory
    state: Liveness
    bookings: dict[tuple[str, str, int], Booking]
    pinned: Mapping[str, int]

    @classmethod
    def of(cls, node: Node) -> "_NodeView":
        pinned = dict(node.limits.pinned) if node.limits else {}
        return cls(node.inventory, node.state, dict(node.bookings), pinned)


class HallCopy:
    """It is kept between uses, so that the next copies only what has changed.

    Users take `turns`: only the first may touch it. Its `state` has nodes, bookings and meters, but
    no workloads.
    """

    def __init__(self, live: State) -> None:
        self._live = live
        self.state = State()
        self.turns: list[object] = []
        self.kept_until = NEVER
        self._spare: dict[str, Node] = {}
        """The nodes of an earlier state, as making and collecting them is most of the cost."""

    def take(
        self,
        facility: FacilityState,
        added: Sequence[Inventory],
        holdbacks: Sequence[Holdback],
        wall: float,
    ) -> Sliced[list[Holdback]]:
        """Become the live hall as it is before the first pause, with this facility and more nodes.

        The live index must be in sync. Gives its `holdbacks` as they apply to the copy.
        """
        live = self._live
        self._start_afresh_if_quicker(facility, wall)
        state, index = self.state, self.state.index
        nodes: dict[str, _NodeView | None] = dict.fromkeys(state.nodes.keys() - live.nodes.keys())
        nodes.update((n.name, _NodeView.of(n)) for n in live.index.nodes if self._differs(n))
        nodes.update((one.node, _NodeView(one, "ready", {}, {})) for one in added)
        meters = {(m.domain, m.name): (m.cards_only, m.stale, m.taken, m.peak) for m in live.meters}
        cap_names = {number: cap.domain.name for number, cap in live.index.power.by_index.items()}
        positions = {pool: pool.node.pools.index(pool) for h in holdbacks for pool in h.rooms}
        state.packing.weights = live.packing.weights
        state.packing.load(live.packing.dump())
        yield from _pauses(len(live.nodes) // _COPIED_BETWEEN_SYNCS)

        state.set_facility(facility)
        index.sync(wall)
        for number, name in enumerate(sorted(nodes), 1):
            self._copy_node(name, nodes[name])
            if not number % _COPIED_BETWEEN_PAUSES:
                yield
            if not number % _COPIED_BETWEEN_SYNCS:
                index.sync(wall)
                yield from _pauses(_COPIED_BETWEEN_SYNCS // _COPIED_BETWEEN_PAUSES)
        index.sync(wall)
        self._spare = {}
        yield from self._copy_meters(meters, self._bases_of(added))

        by_name, caps = index.domains.by_name, index.power.caps
        same = {n: caps.get(d) for n, name in cap_names.items() if (d := by_name.get(name))}
        return [
            Holdback(
                {state.nodes[p.node.name].pools[positions[p]]: room for p, room in rooms.items()},
                {cap.index: units for n, units in power_units.items() if (cap := same.get(n))},
                {state.nodes[node.name]: boards for node, boards in sleeping.items()},
                why,
            )
            for rooms, power_units, sleeping, why in holdbacks
        ]

    def _start_afresh_if_quicker(self, facility: FacilityState, wall: float) -> None:
        """A new cap or policy makes an index go through its nodes in one step, with no pause."""
        index, calendar = self.state.index, Calendar(facility, wall)
        had = {domain.name: cap.control for domain, cap in index.power.caps.items()}
        controls = dict.fromkeys(calendar.cap_watts, False)
        controls.update((name, one.control) for name, one in facility.settings.budgets.items())
        turned = {name for name, _ in had.items() ^ controls.items()}
        domains = map(index.domains.by_name.get, turned | (calendar.dark ^ index.calendar.dark))
        changed = sum(len(domain.all_nodes) for domain in domains if domain)
        changed += len(list(index.relabelled(index.facility, facility)))
        is_replanned = Policy.of(facility.settings).of_plans != index.policy.of_plans
        if changed > _COPIED_BETWEEN_SYNCS or is_replanned or bool(had) != bool(controls):
            self._spare, self.state = self.state.nodes, State()

    def drop_if_idle(self) -> None:
        """A second hall costs memory, and lengthens the garbage collector's pauses."""
        if not self.turns:
            self.state, self.kept_until = State(), NEVER

    def _differs(self, node: Node) -> bool:
        copy = self.state.nodes.get(node.name)
        return (
            copy is None
            or copy.inventory is not node.inventory
            or copy.state != node.state
            or copy.bookings != node.bookings
            or (copy.limits.pinned if copy.limits else {})
            != (node.limits.pinned if node.limits else {})
        )

    def _copy_node(self, name: str, view: _NodeView | None) -> None:
        nodes, index = self.state.nodes, self.state.index
        if view is None:
            index.note_node(nodes.pop(name))
            return
        if (node := nodes.get(name)) is None:
            node = nodes[name] = self._spare.get(name) or Node(view.inventory)
            index.note_node(node)
        elif node.inventory is not view.inventory or node.state != view.state:
            index.note_node(node)
        node.state, node.limits = view.state, HostLimits() if view.pinned else None
        if node.limits:
            node.limits.pinned = dict(view.pinned)
        if node.bookings or view.bookings or node.inventory is not view.inventory:
            node.bookings = view.bookings
            node.stock(view.inventory)
        index.rebook(node)

    def _bases_of(self, added: Iterable[Inventory]) -> dict[str, int]:
        """By domain: what its meter would see of these nodes."""
        index, bases = self.state.index, dict[str, int]()
        for node in (self.state.nodes[one.node] for one in added):
            location, base = index.domains.of[node], index.power.plans[node].base
            for domain in location.domains:
                bases[domain.name] = bases.get(domain.name, 0) + base // location.feeds(domain)
        return bases

    def _copy_meters(
        self,
        views: Mapping[tuple[str, str], tuple[bool, bool, float, Sample | None]],
        bases: Mapping[str, int],
    ) -> Sliced[None]:
        """Readings rise by the `bases` of supposed nodes, which would else hide an excess."""
        meters, index = self.state.meters, self.state.index
        gone = [(m.domain, m.name) for m in meters if (m.domain, m.name) not in views]
        for number, (domain, name) in enumerate([*gone, *views], 1):
            if not number % _METERS_BETWEEN_PAUSES:
                yield
            if (view := views.get((domain, name))) is None:
                meters.remove(domain, name)
            else:
                cards_only, stale, taken, peak = view
                if peak and domain in bases and not cards_only:
                    peak = peak._replace(load=peak.load + bases[domain])
                had = meters.of(domain).get(name)
                if had and (had.cards_only, had.stale, had.peak) == (cards_only, stale, peak):
                    had.taken = taken
                    continue
                meters.add(Meter(domain, name, cards_only, stale, taken=taken, peak=peak))
            index.remeasure(domain, staleness_changed=True)


def _pauses(count: int) -> Sliced[None]:
    """After a long step, so that the slice ends with it."""
    for _ in range(count):
        yield
