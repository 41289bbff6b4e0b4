"""A pod, and what follows from its fields alone."""

import re
from collections import Counter
from datetime import datetime
from functools import cached_property

import msgspec
from msgspec import field
from msgspec.structs import replace

from wattshed.units import MILLI
from wattshed_services.kubernetes.objects import (
    PREFIX,
    Condition,
    NodeSelector,
    NodeTerm,
    Object,
    Owner,
    Part,
    Requirement,
    thousandths,
)

GATE = PREFIX + "placement"
GANG = PREFIX + "gang"
GRANT = PREFIX + "grant"
CARD_RESOURCE = re.compile(
    r"(?P<vendor>nvidia|amd)\.com/(gpu|mig-(?P<mig>[\w.-]+?))(\.shared)?", re.ASCII
)
"""The resources of the vendors' device plugins."""

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


class Grant(Part):
    """The annotation that is written with the pin. It has the pod's uid, so a copy is void."""

    pod: str
    workload: str
    node: str
    time: datetime


class Resources(Part):
    requests: dict[str, str] = {}


class Port(Part):
    host_port: int = 0
    protocol: str = "TCP"


class Container(Part):
    resources: Resources = field(default_factory=Resources)
    ports: tuple[Port, ...] = ()
    restart_policy: str = ""


class Toleration(Part):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""


class LabelSelector(Part):
    match_labels: dict[str, str] = {}
    match_expressions: tuple[Requirement, ...] = ()


class PodTerm(Part):
    topology_key: str
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None


class NodeAffinity(Part):
    required: NodeSelector | None = field(default=None, name=REQUIRED)


class AntiAffinity(Part):
    required: tuple[PodTerm, ...] = field(default=(), name=REQUIRED)


class Affinity(Part):
    node_affinity: NodeAffinity = field(default_factory=NodeAffinity)
    pod_anti_affinity: AntiAffinity = field(default_factory=AntiAffinity)


class Gate(Part):
    name: str


class ClaimReference(Part):
    name: str
    resource_claim_name: str | None = None


class VolumeSource(Part):
    claim_name: str


class PodVolume(Part):
    persistent_volume_claim: VolumeSource | None = None


class PodSpec(Part):
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: Resources = field(default_factory=Resources)
    overhead: dict[str, str] = {}
    node_name: str = ""
    node_selector: dict[str, str] = {}
    affinity: Affinity = field(default_factory=Affinity)
    tolerations: tuple[Toleration, ...] = ()
    scheduling_gates: tuple[Gate, ...] = ()
    resource_claims: tuple[ClaimReference, ...] = ()
    volumes: tuple[PodVolume, ...] = ()
    priority: int = 0

    @property
    def has_gate(self) -> bool:
        return any(gate.name == GATE for gate in self.scheduling_gates)


class PodStatus(Part):
    phase: str = "Pending"
    reason: str = ""
    message: str = ""
    conditions: tuple[Condition, ...] = ()
    start_time: datetime | None = None
    resource_claim_statuses: tuple[ClaimReference, ...] = ()


class Pod(Object):
    plural = "pods"

    spec: PodSpec
    status: PodStatus = field(default_factory=PodStatus)

    @property
    def uid(self) -> str:
        return self.metadata.uid

    @property
    def is_gated(self) -> bool:
        return self.spec.has_gate

    @property
    def is_terminating(self) -> bool:
        return self.metadata.deletion_timestamp is not None

    @property
    def has_ended(self) -> bool:
        """One that is deleted draws power until its kubelet has stopped it."""
        never_ran = self.is_terminating and not self.spec.node_name
        return never_ran or self.status.phase in ("Succeeded", "Failed")

    @property
    def is_ready(self) -> bool:
        return any(c.type == "Ready" and c.status == "True" for c in self.status.conditions)

    @property
    def unschedulable(self) -> str | None:
        """Why the scheduler has turned it down, if it has."""
        for one in self.status.conditions:
            if (one.type, one.status, one.reason) == ("PodScheduled", "False", "Unschedulable"):
                return one.message
        return None

    @property
    def controller(self) -> Owner | None:
        return next((one for one in self.metadata.owner_references if one.controller), None)

    @property
    def belongs_to_its_node(self) -> bool:
        """A DaemonSet's or a static pod, which would only come back where it was."""
        return self.controller is not None and self.controller.kind in ("DaemonSet", "Node")

    @property
    def gang(self) -> str:
        return self.metadata.labels.get(GANG, "")

    @cached_property
    def seniority(self) -> tuple[bool, float, str]:
        """A sort key: those with a node first, and then the oldest."""
        created = self.metadata.creation_timestamp
        return not self.node, created.timestamp() if created else 0, self.metadata.name

    @cached_property
    def grant(self) -> Grant | None:
        if self.is_gated or GRANT not in self.metadata.annotations:
            return None
        try:
            grant = msgspec.json.decode(self.metadata.annotations[GRANT], type=Grant)
        except msgspec.DecodeError:
            return None
        return grant if grant.pod == self.uid else None

    @cached_property
    def node(self) -> str:
        """Where it takes room: the node that it is bound or pinned to, until it ends."""
        if self.has_ended:
            return ""
        return self.spec.node_name or (self.grant.node if self.grant else "")

    @cached_property
    def own_affinity(self) -> NodeSelector | None:
        """Its required node affinity, less the pin, which its replacement will not have."""
        required = self.spec.affinity.node_affinity.required
        if required is None or self.grant is None:
            return required
        terms = (replace(t, match_fields=t.match_fields[:-1]) for t in required.node_selector_terms)
        own = tuple(term for term in terms if term != NodeTerm())
        return NodeSelector(node_selector_terms=own) if own else None

    def pinned_to(self, node: str) -> NodeSelector:
        """Affinity may only narrow, so each term that is there gains the node's name."""
        (pin,) = NodeSelector.of(node).node_selector_terms
        terms = self.own_affinity.node_selector_terms if self.own_affinity else (NodeTerm(),)
        pinned = (replace(t, match_fields=t.match_fields + pin.match_fields) for t in terms)
        return NodeSelector(node_selector_terms=tuple(pinned))

    @cached_property
    def requests(self) -> Counter[str]:
        """In thousandths, as the scheduler adds them up."""
        lasting: Counter[str] = Counter()
        peak: Counter[str] = Counter()
        for container in self.spec.init_containers:
            with_it = lasting + _amounts(container.resources.requests)
            peak |= with_it
            if container.restart_policy == "Always":  # a sidecar
                lasting = with_it
        for container in self.spec.containers:
            lasting += _amounts(container.resources.requests)
        total = Counter({**(lasting | peak), **_amounts(self.spec.resources.requests)})
        return total + _amounts(self.spec.overhead) + Counter(pods=MILLI)

    @cached_property
    def plugin_cards(self) -> dict[str, int]:
        """How many it asks of each device plugin's resource."""
        asked = self.requests.items()
        return {name: amount // MILLI for name, amount in asked if CARD_RESOURCE.fullmatch(name)}

    @cached_property
    def host_ports(self) -> set[tuple[int, str]]:
        ports = (port for container in self.spec.containers for port in container.ports)
        return {(port.host_port, port.protocol) for port in ports if port.host_port}

    @cached_property
    def claims(self) -> dict[str, str | None]:
        """The key of each of its ResourceClaims, or None while that is yet to be made."""
        made = {one.name: one.resource_claim_name for one in self.status.resource_claim_statuses}
        keys: dict[str, str | None] = {}
        for reference in self.spec.resource_claims:
            if name := reference.resource_claim_name or made.get(reference.name):
                keys[reference.name] = f"{self.metadata.namespace}/{name}"
            elif reference.name not in made:  # a status with no name says that it needs none
                keys[reference.name] = None
        return keys


def mig_profile(resource: re.Match[str]) -> str | None:
    """Of a `CARD_RESOURCE`, whose name cannot hold the + of a profile such as 1g.10gb+me."""
    return resource["mig"] and resource["mig"].replace("gb.", "gb+")


def _amounts(quantities: dict[str, str]) -> Counter[str]:
    return Counter({name: thousandths(quantity) for name, quantity in quantities.items()})
