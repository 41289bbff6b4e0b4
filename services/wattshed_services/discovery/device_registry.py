"""Every card that a host has had, so that one's going renames or moves no other."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from wattshed import limits
from wattshed.messages import Card
from wattshed_services.hardware.gpu import KINDS, Gpu

_MOST_DEVICES = 4 * limits.CARDS


class KnownDevice(msgspec.Struct, frozen=True, omit_defaults=True):
    """A card, or a MIG slice of the card `parent`, whose `name` it shares."""

    id: str
    name: str
    kind: str
    pci: str | None = None
    parent: str | None = None

    def answers_to(self, word: str) -> bool:
        words = (self.id, self.name, self.pci, self.parent)
        return word.strip().lower() in (known.lower() for known in words if known)


class DeviceRegistry(msgspec.Struct, frozen=True):
    """`seats` has the last seen first. `owners` is how auto-split gave card ids to `agents`."""

    seats: tuple[KnownDevice, ...] = ()
    agents: tuple[str, ...] = ()
    owners: dict[str, str] = {}

    def identify(self, gpus: Sequence[Gpu]) -> list[Gpu]:
        """A failing card may stop telling its UUID: it is still the card last seen in its slot."""
        present = {gpu.id for gpu in gpus}
        absent = {s.pci: s.id for s in reversed(self.seats) if s.pci and s.id not in present}
        return [
            replace(gpu, uuid=absent[gpu.pci])
            if not (gpu.uuid or gpu.healthy) and gpu.pci in absent
            else gpu
            for gpu in gpus
        ]

    def with_gpus(self, gpus: Sequence[Gpu]) -> "DeviceRegistry":
        names = self._names(gpus)
        seats = []
        for gpu in gpus:
            name, kind = names[gpu.id], KINDS[gpu.vendor]
            seats.append(KnownDevice(gpu.id, name, kind, gpu.pci))
            seats += [KnownDevice(part.id, name, kind, parent=gpu.id) for part in gpu.slices or ()]
        return self._with(seats)

    def with_cards(self, cards: Sequence[Card]) -> "DeviceRegistry":
        """For the cards of a cluster file, whose ids are their names."""
        return self._with([KnownDevice(c.id, c.id, _kind(c), parent=c.parent) for c in cards])

    def name_of(self, card_id: str) -> str:
        return next(seat.name for seat in self.seats if seat.id == card_id)

    def _with(self, present: list[KnownDevice]) -> "DeviceRegistry":
        ids = {seat.id for seat in present}
        seats = (*present, *(seat for seat in self.seats if seat.id not in ids))[:_MOST_DEVICES]
        owners = {seat.id: self.owners[seat.id] for seat in seats if seat.id in self.owners}
        return DeviceRegistry(seats, self.agents, owners)

    def _names(self, gpus: Sequence[Gpu]) -> dict[str, str]:
        """A card keeps its name, and a replacement inherits one. New cards count in PCI order."""
        names: dict[str, str] = {}
        for same in ("id", "pci"):
            for seat, gpu in itertools.product(self.seats, gpus):
                known = getattr(gpu, same) and getattr(gpu, same) == getattr(seat, same)
                if known and seat.kind == KINDS[gpu.vendor] and seat.name not in names.values():
                    names.setdefault(gpu.id, seat.name)
        # With none of its old cards left, as when a disk moves to another host, names start again.
        kinds = {KINDS[gpu.vendor] for gpu in gpus if gpu.id in names}
        taken = {seat.name for seat in self.seats if seat.kind in kinds}
        for gpu in sorted(gpus, key=lambda gpu: (gpu.pci or "", gpu.index)):
            if gpu.id not in names:
                numbered = (f"{KINDS[gpu.vendor]}{number}" for number in itertools.count())
                names[gpu.id] = next(name for name in numbered if name not in taken)
                taken.add(names[gpu.id])
        return names


def load_registry(path: Path) -> DeviceRegistry:
    """Raises `OSError` or `msgspec.DecodeError`."""
    if not path.exists():
        return DeviceRegistry()
    return msgspec.json.decode(path.read_bytes(), type=DeviceRegistry)


def _kind(card: Card) -> str:
    named = card.id.rstrip("0123456789")
    return named if named in KINDS.values() else KINDS.get(card.vendor, card.vendor)
