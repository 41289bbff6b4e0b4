"""The hall with nothing booked and nothing measured, to tell what could never fit."""

from wattshed_services.allocator.engine.index.cluster import ClusterIndex
from wattshed_services.allocator.engine.index.transaction import Transaction
from wattshed_services.allocator.engine.model.meters import Meters
from wattshed_services.allocator.engine.model.nodes import Node
from wattshed_services.allocator.engine.model.slices import Sliced, patiently
from wattshed_services.allocator.engine.queueing.sizes import Size
from wattshed_services.allocator.engine.scheduler.explain import Records
from wattshed_services.allocator.engine.scheduler.packing import Packing
from wattshed_services.allocator.engine.scheduler.scheduler import Demand, Scheduler
from wattshed_services.store.facility import FacilityState

_COPIED_BETWEEN_PAUSES = 20
_COPIED_BETWEEN_SYNCS = 1_000
_MOST_STEPS = 100
_SIZES_KEPT = 10_000


class EmptyHall:
    """It follows the `live` index when it is asked, by copying the nodes that have changed."""

    def __init__(self, live: ClusterIndex) -> None:
        self._live = live
        self._nodes: dict[str, Node] = {}
        self._index = ClusterIndex(self._nodes, Meters())
        self._scheduler = Scheduler(self._index, Packing())
        self._layout = -1
        self._refusals: dict[Size, Records] = {}

    def refusal(self, size: Size) -> Sliced[Records]:
        """Why it would not fit. Nothing if it may."""
        if self._layout == self._live.layout and size in self._refusals:
            return self._refusals[size]
        return (yield from patiently(lambda: self._search(size), lambda: self._live.layout))

    def _search(self, size: Size) -> Sliced[Records]:
        if self._layout != self._live.layout:
            yield from self._follow()
        demand = Demand(*size, most_steps=_MOST_STEPS)
        found = yield from self._scheduler.find_on(Transaction(self._index), demand, 0)
        gave_up = any(record.kind == "search_limit" for record in found.refusal)
        refusal = () if gave_up else found.refusal
        if len(self._refusals) < _SIZES_KEPT:
            self._refusals[size] = refusal
        return refusal

    def _follow(self) -> Sliced[None]:
        live, index = self._live, self._index
        index.note_facility(FacilityState(0, live.facility.settings, {}, live.facility.labels))
        for name in self._nodes.keys() - live.by_name.keys():
            index.note_node(self._nodes.pop(name))
        outdated = [
            node
            for node in live.nodes
            if node.name not in self._nodes
            or self._nodes[node.name].inventory is not node.inventory
        ]
        for number, node in enumerate(outdated, 1):
            if copy := self._nodes.get(node.name):
                copy.stock(node.inventory)
            else:
                copy = self._nodes[node.name] = Node(node.inventory)
            copy.state = "ready"
            index.note_node(copy)
            if not number % _COPIED_BETWEEN_SYNCS:
                index.sync(0)
            if not number % _COPIED_BETWEEN_PAUSES:
                yield
        index.sync(0)
        self._layout, self._refusals = live.layout, {}
