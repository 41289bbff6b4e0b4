"""What Kubernetes has, indexed by the questions that the front end asks."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from typing import Any, Generic, TypeVar

from wattshed_services.kubernetes import gpus
from wattshed_services.kubernetes.api import Api
from wattshed_services.kubernetes.dra import DeviceClass, ResourceClaim, ResourceSlice
from wattshed_services.kubernetes.gpus import DeviceKey, Gpu
from wattshed_services.kubernetes.informer import Informer
from wattshed_services.kubernetes.objects import Node, NodeSelector, Object, Volume, VolumeClaim
from wattshed_services.kubernetes.pods import Pod
from wattshed_services.kubernetes.settings import Settings

Item = TypeVar("Item", bound=Object)


class Index(Generic[Item]):
    """Objects under each of the keys that a function gives for them."""

    def __init__(self, keys: Callable[[Item], Iterable[Hashable]]) -> None:
        self._keys = keys
        self._groups: dict[Any, dict[str, Item]] = {}

    def __getitem__(self, key: Hashable) -> list[Item]:
        return list(self._groups.get(key, {}).values())

    def keys(self) -> list[Any]:
        return list(self._groups)

    def change(self, old: Item | None, new: Item | None) -> set[Any]:
        """Gives the keys that it touched."""
        touched = set()
        if old:
            for key in set(filter(None, self._keys(old))):
                touched.add(key)
                del self._groups[key][old.key]
                if not self._groups[key]:
                    del self._groups[key]
        if new:
            for key in filter(None, self._keys(new)):
                touched.add(key)
                self._groups.setdefault(key, {})[new.key] = new
        return touched


class Cluster:
    """`on_workload` is told the name of each workload whose pods or claims have changed.

    `version` rises when the nodes that a pod may have could be others.
    """

    def __init__(self, api: Api, settings: Settings, on_workload: Callable[[str], None]) -> None:
        self._settings, self._on_workload = settings, on_workload
        self.version = 0
        self.changed_nodes: set[str] = set()
        """Those whose inventory may be another, until someone empties this."""
        self.gpus: dict[str, list[Gpu]] = {}
        self.gpu_by_key: dict[DeviceKey, Gpu] = {}
        self._apart: set[str] = set()
        self._used: dict[str, Counter[str]] = {}

        self.by_workload = Index[Pod](lambda pod: [self.workload_of(pod)])
        self.by_node = Index[Pod](lambda pod: [pod.node])
        self.by_gang = Index[Pod](lambda pod: [pod.gang and (pod.metadata.namespace, pod.gang)])
        self.by_claim = Index[Pod](lambda pod: () if pod.has_ended else pod.claims.values())
        self.by_device = Index[ResourceClaim](lambda claim: claim.devices)
        self._slices = Index[ResourceSlice](
            lambda one: [gpus.is_gpu_driver(one.spec.driver) and one.spec.node_name]
        )

        self.pods = Informer(api, Pod, self.on_pod)
        self.nodes = Informer(api, Node, self._on_node)
        self.claims = Informer(api, ResourceClaim, self._on_claim)
        self.classes = Informer(api, DeviceClass, self._on_class)
        self.slices = Informer(api, ResourceSlice, self._on_slice)
        self.volumes = Informer(api, Volume, lambda *_: None)
        self.volume_claims = Informer(api, VolumeClaim, lambda *_: None)
        self.informers: list[Informer[Any]] = [
            *(self.pods, self.nodes, self.claims, self.classes, self.slices),
            *(self.volumes, self.volume_claims),
        ]

    @property
    def synced(self) -> bool:
        return all(informer.synced for informer in self.informers)

    def workload_of(self, pod: Pod) -> str | None:
        """The name that it is booked under, if it is any of Wattshed's business."""
        name_of, namespace = self._settings.workload_name, pod.metadata.namespace
        own = name_of(namespace, pod.metadata.name)
        of_gang = name_of(namespace, "gang", pod.gang)
        if pod.has_ended:
            return None
        if pod.is_gated:
            return of_gang if pod.gang and pod.uid not in self._apart else own
        if pod.grant:
            return of_gang if pod.gang and pod.grant.workload == of_gang else own
        return own if pod.node and (pod.plugin_cards or pod.claims) else None

    def is_apart(self, pod: Pod) -> bool:
        return pod.uid in self._apart

    def set_apart(self, pod: Pod, is_apart: bool) -> None:
        """A member that comes late to its gang is a workload of its own."""
        names = self.by_workload.change(pod, None)
        (self._apart.add if is_apart else self._apart.discard)(pod.uid)
        for name in names | self.by_workload.change(None, pod):
            self._on_workload(name)

    def used(self, node: str) -> Counter[str]:
        """The requests of all that is bound or pinned there. Do not change the result."""
        if node not in self._used:
            self._used[node] = total = Counter[str]()
            for pod in self.by_node[node]:
                total.update(pod.requests)
        return self._used[node]

    def volume_selectors(self, pod: Pod) -> list[NodeSelector]:
        """Where its bound volumes can be reached."""
        selectors = []
        for source in filter(None, (one.persistent_volume_claim for one in pod.spec.volumes)):
            claim = self.volume_claims.items.get(f"{pod.metadata.namespace}/{source.claim_name}")
            volume = self.volumes.items.get(claim.spec.volume_name) if claim else None
            if volume and volume.spec.node_affinity.required:
                selectors.append(volume.spec.node_affinity.required)
        return selectors

    def on_pod(self, old: Pod | None, new: Pod | None) -> None:
        names = self.by_workload.change(old, new)
        self.by_gang.change(old, new)
        claims = self.by_claim.change(old, new)
        if new is None or new.has_ended:  # a shared claim's cards pass to its next pod
            self._note_users(claims)
        for node in self.by_node.change(old, new):
            self._used.pop(node, None)
            if not names:
                self.changed_nodes.add(node)
        if old and not (new and new.uid == old.uid and new.is_gated):
            self._apart.discard(old.uid)
        for name in names:
            self._on_workload(name)

    def _on_node(self, old: Node | None, new: Node | None) -> None:
        def facts(node: Node | None) -> object:
            return node and (
                node.metadata.labels,
                node.metadata.annotations,
                node.spec,
                node.status,
            )

        if facts(old) != facts(new):
            self.version += 1
            self.changed_nodes.update(node.key for node in (old, new) if node)

    def _on_claim(self, old: ResourceClaim | None, new: ResourceClaim | None) -> None:
        self.by_device.change(old, new)
        self._note_users({claim.key for claim in (old, new) if claim})

    def _note_users(self, claims: Iterable[str]) -> None:
        for key in claims:
            for name in filter(None, map(self.workload_of, self.by_claim[key])):
                self._on_workload(name)

    def _on_class(self, *_: DeviceClass | None) -> None:
        self.version += 1

    def _on_slice(self, old: ResourceSlice | None, new: ResourceSlice | None) -> None:
        for node in self._slices.change(old, new):
            for gpu in self.gpus.pop(node, ()):
                self.gpu_by_key.pop(gpu.key, None)
            if offered := gpus.offered(self._slices[node]):
                self.gpus[node] = offered
                self.gpu_by_key.update((gpu.key, gpu) for gpu in offered)
            self.version += 1
            self.changed_nodes.add(node)
