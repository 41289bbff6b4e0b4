"""The price of a watt on each node: nothing, unless a cap above it is tight.

A cap is tight when its headroom could not wake all the cards that still sleep under it. The price
grows with the share of those sleeping watts that it cannot carry.
"""

from typing import NamedTuple

from wattshed_services.allocator.engine.index.power import Power
from wattshed_services.allocator.engine.model.arrays import Floats, Ints
from wattshed_services.allocator.engine.model.nodes import Node
from wattshed_services.allocator.engine.model.policy import UNITS_PER_WATT


class PowerScore(NamedTuple):
    """Prices are for one power unit, in the score's own costs."""

    power: Power
    dearest_watt: float

    @property
    def applies(self) -> bool:
        return bool(self.power.caps and self.dearest_watt)

    def price(self, node: Node) -> float:
        headroom, asleep = self.power.headroom, self.power.asleep
        carried = 1.0
        for cap, _ in self.power.caps_over[node]:
            carried = min(carried, headroom.item(cap) / asleep.item(cap))
        return self.dearest_watt / UNITS_PER_WATT * (1 - max(carried, 0))

    def prices(self, nodes: Ints) -> Floats:
        """`price`, for many nodes at once."""
        circuits = self.power.circuits
        carried = (self.power.headroom / self.power.asleep).clip(0, 1)
        unpaid = 1 - carried.take(circuits.caps).min(axis=0)
        prices: Floats = self.dearest_watt / UNITS_PER_WATT * unpaid
        return prices.take(circuits.of.take(nodes))
