"""The baseline: best-fit as the FGD paper defines it, in Wattshed's own engine."""

from wattshed.units import MILLI
from wattshed_services.allocator.engine.index.hardware import Hardware
from wattshed_services.allocator.engine.index.pools import Rows
from wattshed_services.allocator.engine.model.arrays import Floats, Ints
from wattshed_services.allocator.engine.model.shapes import CardKind, Shape
from wattshed_services.allocator.engine.scheduler.packing import Packing
from wattshed_services.allocator.engine.scheduler.packing.weights import Weights

_LARGEST_NODE_GPU = 8 * MILLI
_LARGEST_NODE_MILLICORES = 128 * MILLI


class BestFit(Packing):
    """The node with the least GPU and cores left, weighted alike, and there the fullest card."""

    def __init__(self) -> None:
        super().__init__(Weights(watts=0))

    def refit(self, hardware: Hardware) -> None:
        """Its costs never change."""

    def card_cost(self, kind: CardKind, free: int, taken: int) -> float:
        return free

    def cost(self, shape: Shape, rows: Rows, free: Ints, need: Ints) -> Floats:
        millicores, _, _, gpu, *_ = rows.amounts
        return gpu / _LARGEST_NODE_GPU + millicores / _LARGEST_NODE_MILLICORES


SCORERS = {"Wattshed": Packing, "Best-fit": BestFit}
