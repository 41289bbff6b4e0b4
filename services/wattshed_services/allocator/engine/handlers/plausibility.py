"""Tells a reading that cannot be true from one that shows a real overload."""

from wattshed.messages import Draw
from wattshed.names import level_of
from wattshed.units import format_watts
from wattshed_services.allocator.engine.index.cluster import ClusterIndex
from wattshed_services.allocator.engine.index.domains import Domain
from wattshed_services.allocator.engine.model.policy import to_watts

_TIMES_A_NODES_MOST = 3
_ANY_SERVER_WATTS = 25_000
"""A host may have cards that it does not list. This is above the largest, and below 32,767."""
_TIMES_A_DOMAINS_MOST = 5
"""A domain may hold much that is not known, but no breaker carries five times its cap."""
_ANY_DOMAIN_WATTS = {"rack": 1e6, "pdu": 1e6, "row": 2e7, "room": 5e8, "site": 5e9}


def why_impossible(index: ClusterIndex, draw: Draw) -> str | None:
    if draw.watts is None:
        return None
    domain = index.domains.by_name.get(draw.domain)
    if not draw.watts and domain and domain.level == "node":
        for node in domain.nodes:
            if node.state == "ready" and (node.slots or not draw.cards_only):
                return f"it reads 0 W, and {node.name} is running; check the meter"
    most = _most_watts(index, domain, level_of(draw.domain))
    if draw.watts > most:
        return (
            f"it reads {format_watts(draw.watts)}, and {draw.domain} could not draw over "
            f"{format_watts(most)}; check the meter and its unit"
        )
    return None


def _most_watts(index: ClusterIndex, domain: Domain | None, level: str) -> float:
    power = index.power
    known = to_watts(power.most(domain)) if domain else 0
    if level == "node":
        return max(_TIMES_A_NODES_MOST * known, _ANY_SERVER_WATTS)
    around = (domain, *domain.around()) if domain else ()
    cap = next(filter(None, (power.caps[d].budget_watts for d in around if d in power.caps)), None)
    any_such = _ANY_DOMAIN_WATTS[level]
    by_cap = any_such if cap is None else _TIMES_A_DOMAINS_MOST * cap
    if not (domain in power.caps and power.caps[domain].budget_watts):
        by_cap = min(by_cap, any_such)
    return max(_TIMES_A_DOMAINS_MOST * known, by_cap)
