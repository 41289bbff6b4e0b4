"""From the cards that a vendor reports to the devices that can be granted."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from wattshed.messages import Card
from wattshed_services.discovery.device_registry import DeviceRegistry
from wattshed_services.hardware.gpu import Gpu

UNKNOWN_PROFILE = "unknown"


def grantable(gpus: Sequence[Gpu], registry: DeviceRegistry) -> Iterator[Card]:
    """Each card, or in MIG mode its slices in its place."""
    by_address, indexes = {gpu.pci: gpu.id for gpu in gpus}, _certain_indexes(gpus)
    for gpu in gpus:
        card = Card(
            id=gpu.id,
            vendor=gpu.vendor,
            model=gpu.model,
            limit_watts=gpu.limit_watts,
            numa=gpu.numa,
            healthy=gpu.healthy,
            fault=gpu.fault,
        )
        if gpu.slices is None:
            yield replace(
                card,
                name=registry.name_of(gpu.id),
                memory_bytes=gpu.memory_bytes,
                nvlink=tuple(by_address[peer] for peer in gpu.nvlink if peer in by_address),
                busy=gpu.busy,
                parent=gpu.board,
                # The runtimes take a UUID or an index, and no PCI address.
                visible_as=gpu.visible_as or (None if gpu.uuid else str(gpu.index)),
                index=indexes.get(gpu.id),
            )
        for part in gpu.slices or ():
            yield replace(
                card,
                id=part.id,
                memory_bytes=part.memory_bytes,
                busy=part.busy,
                mig=part.profile or UNKNOWN_PROFILE,
                parent=gpu.id,
            )


def _certain_indexes(gpus: Sequence[Gpu]) -> dict[str, int]:
    """By id. A wrong index is another workload's card, so a vendor in any doubt gets none."""
    amd = [gpu for gpu in gpus if gpu.vendor == "amd"]
    indexes = {gpu.id: gpu.index for gpu in amd if gpu.in_runtime_order}
    nvidia = [gpu for gpu in gpus if gpu.vendor == "nvidia"]
    # CUDA may count a failed card or pass it over, and MIG mode changes what it counts.
    plain = all(gpu.pci and gpu.healthy and gpu.slices is None for gpu in nvidia)
    if plain and {gpu.index for gpu in nvidia} == set(range(len(nvidia))):
        in_order = sorted(nvidia, key=lambda gpu: gpu.pci or "")
        indexes |= {gpu.id: index for index, gpu in enumerate(in_order)}
    return indexes


def mig_warnings(gpus: Sequence[Gpu], registry: DeviceRegistry) -> Iterator[str]:
    for gpu in gpus:
        name = registry.name_of(gpu.id)
        if gpu.slices == ():
            yield f"{name} is in MIG mode and has no slices; create some, or turn MIG off"
        elif any(part.profile is None for part in gpu.slices or ()):
            yield (
                f"the profile of a MIG slice of {name} is not known; ask for it as "
                f"mig: {UNKNOWN_PROFILE}, or install a driver whose NVML names it"
            )


def memory_warnings(cards: Sequence[Card]) -> Iterator[str]:
    if names := [c.name for c in cards if c.name and c.healthy and not c.memory_bytes]:
        yield (
            f"the memory of {', '.join(names)} is not reported, so a request for gpu_memory finds "
            "none there; set gpu-memory under [node], and if that memory is the host's own, as on "
            "a GB10, add it to reserved-mem"
        )
