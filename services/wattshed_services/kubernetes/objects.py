"""The fields of Kubernetes objects that the front end reads. It keeps no others in memory."""

import math
from datetime import datetime
from functools import lru_cache
from typing import Any, ClassVar

import msgspec
from lightkube.utils.quantity import parse_quantity
from msgspec import field

from wattshed.units import MILLI

PREFIX = "wattshed.io/"

_MOST_THOUSANDTHS = MILLI << 63


class Part(msgspec.Struct, rename="camel", kw_only=True):
    pass


class Owner(Part):
    kind: str
    name: str
    uid: str
    controller: bool = False


class Metadata(Part):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: tuple[Owner, ...] = ()
    finalizers: tuple[str, ...] = ()
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None


class Object(Part, dict=True):
    api: ClassVar[str] = "/api/v1"
    plural: ClassVar[str]

    metadata: Metadata

    @property
    def key(self) -> str:
        namespace, name = self.metadata.namespace, self.metadata.name
        return f"{namespace}/{name}" if namespace else name

    @property
    def path(self) -> str:
        within = f"/namespaces/{self.metadata.namespace}" if self.metadata.namespace else ""
        return f"{self.api}{within}/{self.plural}/{self.metadata.name}"


class Condition(Part):
    type: str
    status: str
    reason: str = ""
    message: str = ""


class Requirement(Part, omit_defaults=True):
    key: str
    operator: str
    values: tuple[str, ...] = ()


class NodeTerm(Part, omit_defaults=True):
    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()


class NodeSelector(Part):
    """A node must match one of the terms."""

    node_selector_terms: tuple[NodeTerm, ...] = ()

    @classmethod
    def of(cls, node: str) -> "NodeSelector":
        by_name = Requirement(key="metadata.name", operator="In", values=(node,))
        return cls(node_selector_terms=(NodeTerm(match_fields=(by_name,)),))


class Taint(Part):
    key: str
    effect: str
    value: str = ""


class NodeSpec(Part):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class NodeCondition(Part):
    type: str
    status: str


class NodeState(Part):
    capacity: dict[str, str] = {}
    allocatable: dict[str, str] = {}
    conditions: tuple[NodeCondition, ...] = ()


class Node(Object):
    plural = "nodes"

    spec: NodeSpec = field(default_factory=NodeSpec)
    status: NodeState = field(default_factory=NodeState)

    @property
    def is_ready(self) -> bool:
        return any(c.type == "Ready" and c.status == "True" for c in self.status.conditions)

    def allocatable(self, resource: str) -> int:
        return thousandths(self.status.allocatable.get(resource, "0"))


class VolumeClaimSpec(Part):
    volume_name: str = ""


class VolumeClaim(Object):
    plural = "persistentvolumeclaims"

    spec: VolumeClaimSpec


class VolumeAffinity(Part):
    required: NodeSelector | None = None


class VolumeSpec(Part):
    node_affinity: VolumeAffinity = field(default_factory=VolumeAffinity)


class Volume(Object):
    plural = "persistentvolumes"

    spec: VolumeSpec


Json = dict[str, Any]


@lru_cache(maxsize=4096)
def thousandths(quantity: str) -> int:
    """Of a core, a byte or a device, rounded up as Kubernetes does."""
    try:
        return min(math.ceil((parse_quantity(quantity) or 0) * MILLI), _MOST_THOUSANDTHS)
    except (ValueError, ArithmeticError):  # the API server takes exponents that are past ours
        return _MOST_THOUSANDTHS
