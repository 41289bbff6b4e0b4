"""Takes a host's limits toward their targets: down at once, and up only into confirmed room."""

from wattshed_services.allocator.engine.index.power import UNCAPPED, Power
from wattshed_services.allocator.engine.model.host_limits import TOLERANCE_WATTS, HostLimits
from wattshed_services.allocator.engine.model.nodes import Node
from wattshed_services.allocator.engine.model.policy import to_units
from wattshed_services.allocator.engine.steering.control import Control
from wattshed_services.allocator.engine.steering.targets import Outlook


def next_limits(
    power: Power, control: Control, node: Node, outlook: Outlook
) -> tuple[dict[str, float], bool]:
    """What the host may be told now, and whether that leaves some limit short of its target."""
    host, plan, caps = control.hosts[node], power.plans[node], power.caps_over[node]
    rooms, spares = [UNCAPPED], [UNCAPPED]
    for cap, divisor in caps:
        headroom = power.headroom.item(cap)
        spares.append((headroom - control.above[cap] - outlook.awaited[cap]) * divisor)
        if cap in outlook.deficits and power.by_index[cap].is_timed:
            # Until it starts, a timed cap need not leave out the work that is stopping for it.
            headroom = max(headroom, -outlook.deficits[cap])
        rooms.append((headroom - control.net[cap]) * divisor)
    room, spare = min(rooms), min(spares)
    if not plan.controlled:
        return _giving_back(host, has_room=min(room, spare) >= 0)
    is_short = any(outlook.deficits.get(cap) for cap, _ in caps)
    limits, is_held_back = {}, False
    for name, board in host.boards.items():
        if board.floor is None:
            limits[name] = board.target or plan.power.floor_watts(board.range, None)
            continue
        # Before its first command, no more than an earlier leader must have left room for.
        lowest = board.range.least if is_short else board.floor
        present, target = board.told or lowest, max(board.target or lowest, lowest)
        added = max(to_units(target) - to_units(board.exposure), 0)
        above = max(to_units(target) - max(to_units(board.exposure), plan.draw.awake[name]), 0)
        if target <= present:
            limits[name] = target
        elif may_raise(added, room) and may_raise(above, max(spare, 0)):
            limits[name], room, spare = target, room - added, spare - above
        else:
            limits[name], is_held_back = present, True
    return limits, is_held_back


def may_raise(units: int, room: int) -> bool:
    return units <= room


def _giving_back(host: HostLimits, *, has_room: bool) -> tuple[dict[str, float], bool]:
    """With control turned off, the plan has the cards in full. They get that once it fits."""
    boards = host.boards.items()
    lowest = {n: min(b.told or b.range.most, b.reported or b.range.most) for n, b in boards}
    is_limited = any(lowest[name] <= board.range.most - TOLERANCE_WATTS for name, board in boards)
    if not (is_limited and (host.revision or host.host_revision)):
        return host.told, False
    if not has_room:
        return host.told, True
    for _, board in boards:
        board.limited_by = None
    return {name: board.range.most for name, board in boards}, False
