"""The objects of Dynamic Resource Allocation, in `resource.k8s.io/v1`."""

from typing import Any

from msgspec import field

from wattshed_services.kubernetes.objects import Json, NodeSelector, Object, Part

_API = "/apis/resource.k8s.io/v1"


class Capacity(Part):
    value: str


class Device(Part):
    """An attribute is one value under the name of its type, as in `{"string": "H100"}`."""

    name: str
    attributes: dict[str, dict[str, Any]] = {}
    capacity: dict[str, Capacity] = {}
    consumes_counters: tuple[Json, ...] = ()
    taints: tuple[Json, ...] = ()
    binding_conditions: tuple[str, ...] = ()
    allow_multiple_allocations: bool = False


class Pool(Part):
    name: str
    generation: int = 0


class SliceSpec(Part):
    driver: str
    pool: Pool
    node_name: str = ""
    devices: tuple[Device, ...] = ()


class ResourceSlice(Object):
    api, plural = _API, "resourceslices"

    spec: SliceSpec


class Expression(Part):
    expression: str


class Selector(Part):
    cel: Expression


class ClassSpec(Part):
    selectors: tuple[Selector, ...] = ()
    config: tuple[Json, ...] = ()


class DeviceClass(Object):
    api, plural = _API, "deviceclasses"

    spec: ClassSpec = field(default_factory=ClassSpec)


class ExactRequest(Part):
    device_class_name: str
    selectors: tuple[Selector, ...] = ()
    allocation_mode: str = "ExactCount"
    count: int = 1
    admin_access: bool = False


class Request(Part):
    name: str
    exactly: ExactRequest | None = None
    first_available: tuple[ExactRequest, ...] = ()


class Requests(Part):
    requests: tuple[Request, ...] = ()
    constraints: tuple[Json, ...] = ()
    config: tuple[Json, ...] = ()


class ClaimSpec(Part):
    devices: Requests = field(default_factory=Requests)


class Result(Part, omit_defaults=True):
    request: str
    driver: str
    pool: str
    device: str
    admin_access: bool = False


class Results(Part, omit_defaults=True):
    results: tuple[Result, ...] = ()
    config: tuple[Json, ...] = ()


class Allocation(Part):
    devices: Results = field(default_factory=Results)
    node_selector: NodeSelector | None = None


class Consumer(Part):
    resource: str
    name: str
    uid: str


class ClaimStatus(Part):
    allocation: Allocation | None = None
    reserved_for: tuple[Consumer, ...] = ()


class ResourceClaim(Object):
    api, plural = _API, "resourceclaims"

    spec: ClaimSpec = field(default_factory=ClaimSpec)
    status: ClaimStatus = field(default_factory=ClaimStatus)

    @property
    def devices(self) -> list[tuple[str, str, str]]:
        """The driver, pool and name of each that it has taken. A monitor takes none."""
        results = self.status.allocation.devices.results if self.status.allocation else ()
        return [(one.driver, one.pool, one.device) for one in results if not one.admin_access]

    def is_only_for(self, pod_uid: str) -> bool:
        return [consumer.uid for consumer in self.status.reserved_for] == [pod_uid]
