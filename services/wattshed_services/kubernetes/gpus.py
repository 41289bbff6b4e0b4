"""The GPUs that DRA's drivers offer in their ResourceSlices."""

from collections.abc import Iterable
from dataclasses import dataclass

from wattshed.messages import Card
from wattshed.units import MILLI
from wattshed_services.kubernetes.dra import Device, ResourceSlice
from wattshed_services.kubernetes.objects import thousandths

DeviceKey = tuple[str, str, str]
"""A driver, a pool and a device's name."""


@dataclass(frozen=True, eq=False)
class Gpu:
    driver: str
    pool: str
    device: Device

    @property
    def key(self) -> DeviceKey:
        return self.driver, self.pool, self.device.name

    @property
    def id(self) -> str:
        """Its UUID, which is also what discovery calls it."""
        return self.attribute("uuid") or self.device.name

    @property
    def model(self) -> str:
        return self.attribute("productName") or self.attribute("model")

    @property
    def mig(self) -> str | None:
        return self.attribute("profile") if self.attribute("type") == "mig" else None

    @property
    def is_plain(self) -> bool:
        """Whether it can be allocated with none of the rules that only the scheduler knows."""
        device = self.device
        has_rules = device.taints or device.consumes_counters or device.binding_conditions
        return not (has_rules or device.allow_multiple_allocations)

    def attribute(self, name: str) -> str:
        attributes = self.device.attributes
        typed = attributes.get(name) or attributes.get(f"{self.driver}/{name}") or {}
        return str(typed.get("string", "")).strip()

    def card(self) -> Card:
        memory = self.device.capacity.get("memory")
        return Card(
            id=self.id,
            name=self.device.name,
            vendor=self.driver.split(".")[1],
            model=self.model,
            memory_bytes=(memory and thousandths(memory.value) // MILLI) or None,
            mig=self.mig,
            parent=self.attribute("parentUUID") or None,
        )


def is_gpu_driver(driver: str) -> bool:
    """As `gpu.nvidia.com` and `gpu.amd.com` are."""
    return driver.startswith("gpu.")


def offered(slices: Iterable[ResourceSlice]) -> list[Gpu]:
    """Those of one node's slices, in the latest generation of each pool."""
    specs = [one.spec for one in sorted(slices, key=lambda one: one.key)]
    latest: dict[tuple[str, str], int] = {}
    for spec in specs:
        pool = spec.driver, spec.pool.name
        latest[pool] = max(latest.get(pool, 0), spec.pool.generation)
    gpus = (
        Gpu(spec.driver, spec.pool.name, device)
        for spec in specs
        if spec.pool.generation == latest[spec.driver, spec.pool.name]
        for device in spec.devices
    )
    return [gpu for gpu in gpus if not _is_another_view(gpu)]


def _is_another_view(gpu: Gpu) -> bool:
    """A card is listed again for passthrough, and once for each way in which it could be cut."""
    return gpu.attribute("type") == "vfio" or bool(gpu.mig and gpu.device.consumes_counters)
