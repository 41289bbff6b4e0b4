"""The environment variables that show a shard its own cards and no others.

CUDA reads `CUDA_VISIBLE_DEVICES`. AMD has two layers: ROCr reads `ROCR_VISIBLE_DEVICES`, and HIP
picks from what that leaves by `HIP_VISIBLE_DEVICES`, or for want of it by CUDA's variable.
"""

from collections.abc import Iterable, Sequence

from wattshed.messages import Card
from wattshed_services.allocator.engine.model.nodes import Node


def by_id(node: Node, cards: Sequence[Card]) -> dict[str, str]:
    """A vendor with nothing granted gets an empty list, so the shard sees none of its cards."""
    env: dict[str, str] = {}
    if "nvidia" in node.vendors:
        env |= _cuda([c.visible_as or c.id for c in cards if c.vendor == "nvidia"])
    if "amd" in node.vendors:
        names = [c.visible_as or c.id for c in cards if c.vendor == "amd"]
        env["ROCR_VISIBLE_DEVICES"] = _listed(names)
        # Ray refuses ROCr's variable alone, and on a mixed host HIP would obey CUDA's empty list.
        env["HIP_VISIBLE_DEVICES"] = _listed(range(len(names)))
    return env


def by_index(node: Node, cards: Sequence[Card]) -> dict[str, str] | None:
    """For programs that take no UUID. None unless the host is sure of every card's index."""
    if None in [card.index for card in cards]:
        return None
    env = by_id(node, ())
    for vendor in {card.vendor for card in cards}:
        indexes = [str(card.index) for card in cards if card.vendor == vendor]
        if vendor == "nvidia":
            env |= _cuda(indexes)
        elif vendor == "amd":
            del env["ROCR_VISIBLE_DEVICES"]
            env["HIP_VISIBLE_DEVICES"] = _listed(indexes)
    return env


def _cuda(names: Sequence[str]) -> dict[str, str]:
    """Unless it is told otherwise, CUDA counts the fastest card first."""
    order = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"} if any(map(str.isdigit, names)) else {}
    return {"CUDA_VISIBLE_DEVICES": _listed(names)} | order


def _listed(names: Iterable[object]) -> str:
    return ",".join(map(str, names))
