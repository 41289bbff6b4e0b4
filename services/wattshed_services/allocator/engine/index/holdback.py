"""Room that is free now, and is kept for a request that will start later.

Say that a reservation needs 16 cards and 11 kW, and that the work which ends before it frees 8 of
those cards and 6 kW. Then the other 8 cards and 5 kW are held back. Holdbacks add up, as long as no
two count on the same work ending.
"""

from collections.abc import Mapping, Set
from typing import NamedTuple

from wattshed_services.allocator.engine.index.pools import Room
from wattshed_services.allocator.engine.model.nodes import Node, Pool
from wattshed_services.allocator.engine.model.records import RejectionRecord


class Holdback(NamedTuple):
    """What is kept of each pool, and the power units that are kept under each cap.

    The `sleeping` boards are awake only for work that ends first, so a new tenant pays to wake
    them. `why` explains a refusal that it causes.
    """

    rooms: Mapping[Pool, Room]
    power_units: Mapping[int, int]
    sleeping: Mapping[Node, Set[str]]
    why: RejectionRecord


def less(room: Pool | Room, kept: Pool | Room) -> Room:
    return Room(
        [free - shares for free, shares in zip(room.free, kept.free, strict=True)],
        room.millicores - kept.millicores,
        room.memory_bytes - kept.memory_bytes,
    )


def shortfall(now: Pool | Room, later: Pool | Room) -> Room:
    """By how much each amount that is free now will have shrunk."""
    lost = less(now, later)
    return Room([max(n, 0) for n in lost.free], max(lost.millicores, 0), max(lost.memory_bytes, 0))
