"""The environment variables that show a shard its own cards and no others."""

from collections.abc import Sequence

from wattshed.messages import Card
from wattshed_services.allocator.engine.fleet import Node

_VISIBLE_DEVICES = {"nvidia": "CUDA_VISIBLE_DEVICES", "amd": "ROCR_VISIBLE_DEVICES"}


def visible_devices(node: Node, cards: Sequence[Card]) -> dict[str, str]:
    """A vendor with nothing granted gets an empty list, so the shard sees none of its cards."""
    return {
        name: ",".join(card.visible_as or card.id for card in cards if card.vendor == vendor)
        for vendor in node.vendors
        if (name := _VISIBLE_DEVICES.get(vendor))
    }
