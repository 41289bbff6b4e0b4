"""The cards that a pod asks for, of a device plugin or in ResourceClaims."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from wattshed.errors import InvalidRequest
from wattshed_services.kubernetes import cel
from wattshed_services.kubernetes.cluster import Cluster
from wattshed_services.kubernetes.dra import (
    Allocation,
    ExactRequest,
    Request,
    ResourceClaim,
    Result,
    Results,
)
from wattshed_services.kubernetes.gpus import Gpu, is_gpu_driver
from wattshed_services.kubernetes.objects import NodeSelector
from wattshed_services.kubernetes.pods import CARD_RESOURCE, Pod, mig_profile


class NotYetError(Exception):
    """Something that the pod needs has yet to be made, or to happen."""


@dataclass(frozen=True, eq=False)
class Choice:
    """The GPUs that some selectors match, by node."""

    by_node: dict[str, list[Gpu]]
    models: tuple[str, ...]
    profiles: frozenset[str | None]


@dataclass(frozen=True)
class Ask:
    """One request of a claim, for GPUs."""

    claim: ResourceClaim
    name: str
    exactly: ExactRequest
    choice: Choice


@dataclass
class Cards:
    """`count` in all. Of those, some are `asks` that are still open, and some are allocated."""

    count: int = 0
    profiles: set[str | None] = field(default_factory=set)
    asks: list[Ask] = field(default_factory=list)
    allocated: list[str] = field(default_factory=list)
    reach: list[NodeSelector] = field(default_factory=list)
    """Where the claims that are allocated already can be used."""

    @property
    def mig(self) -> str | None:
        return next(iter(self.profiles)) if len(self.profiles) == 1 else None

    @property
    def models(self) -> tuple[str, ...]:
        narrowed = (ask.choice.models for ask in self.asks if ask.exactly.selectors)
        return tuple(sorted({model for models in narrowed for model in models}))


class Claims:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._choices: dict[tuple[str, ...], Choice] = {}
        self._version = -1

    def cards_of(self, pod: Pod) -> Cards:
        """For a gated pod, it raises if a claim is missing or cannot be served."""
        cards = Cards(sum(pod.plugin_cards.values()))
        resources = filter(None, map(CARD_RESOURCE.fullmatch, pod.plugin_cards))
        cards.profiles.update(map(mig_profile, resources))
        for name, key in pod.claims.items():
            try:
                if (claim := self._cluster.claims.items.get(key or "")) is None:
                    raise NotYetError(f"its ResourceClaim {key or name} does not exist yet")
                self._add(cards, pod, claim)
            except (NotYetError, InvalidRequest):
                if pod.is_gated:
                    raise
        return cards

    def is_free(self, gpu: Gpu, pod: Pod) -> bool:
        holders = self._cluster.by_device[gpu.key]
        return gpu.device.allow_multiple_allocations or all(
            claim.is_only_for(pod.uid) for claim in holders
        )

    def allocations(
        self, pod: Pod, cards: Cards, node: str, granted: Sequence[str]
    ) -> dict[str, Allocation]:
        """By claim: the granted cards. It is empty where the scheduler has to choose instead."""
        results: dict[str, list[Result]] = {}
        left = set(granted)
        for ask in sorted(cards.asks, key=lambda ask: len(ask.choice.by_node.get(node, ()))):
            suitable = (gpu for gpu in ask.choice.by_node.get(node, ()) if gpu.id in left)
            taken = [gpu for gpu in suitable if gpu.is_plain and self.is_free(gpu, pod)]
            if len(taken := taken[: ask.exactly.count]) < ask.exactly.count:
                return {}
            left -= {gpu.id for gpu in taken}
            results.setdefault(ask.claim.key, []).extend(
                Result(request=ask.name, driver=gpu.driver, pool=gpu.pool, device=gpu.device.name)
                for gpu in taken
            )
        allocations = {}
        for key, found in results.items():
            asks = [ask for ask in cards.asks if ask.claim.key == key]
            asked = asks[0].claim.spec.devices
            if asked.constraints or len(asks) < len(asked.requests):
                return {}
            devices = Results(results=tuple(found), config=tuple(self._config(asks)))
            allocations[key] = Allocation(devices=devices, node_selector=NodeSelector.of(node))
        return allocations

    def _config(self, asks: Sequence[Ask]) -> Iterator[dict[str, object]]:
        """The driver reads its settings from the allocation: the classes', and then the claim's."""
        for ask in asks:
            for one in self._cluster.classes.items[ask.exactly.device_class_name].spec.config:
                yield {"source": "FromClass", "requests": [ask.name], **one}
        for one in asks[0].claim.spec.devices.config:
            yield {"source": "FromClaim", **one}

    def _add(self, cards: Cards, pod: Pod, claim: ResourceClaim) -> None:
        """The cards of a claim that several pods share are booked with the most senior."""
        first = min(self._cluster.by_claim[claim.key], key=lambda p: p.seniority, default=pod)
        allocation = claim.status.allocation
        if allocation and not (pod.is_gated and claim.is_only_for(pod.uid)):
            cards.reach += filter(None, [allocation.node_selector])
            if first.uid == pod.uid:
                self._add_allocated(cards, claim)
            return
        asks = [ask for one in claim.spec.devices.requests if (ask := self._ask(claim, one))]
        if asks and first.uid != pod.uid:
            raise NotYetError(f"it shares {claim.key} with {first.key}, which is placed first")
        cards.asks += asks
        cards.count += sum(ask.exactly.count for ask in asks)
        cards.profiles.update(profile for ask in asks for profile in ask.choice.profiles)

    def _add_allocated(self, cards: Cards, claim: ResourceClaim) -> None:
        for key in (key for key in claim.devices if is_gpu_driver(key[0])):
            cards.count += 1
            if gpu := self._cluster.gpu_by_key.get(key):
                cards.allocated.append(gpu.id)
                cards.profiles.add(gpu.mig)

    def _ask(self, claim: ResourceClaim, request: Request) -> Ask | None:
        """None if it is not for GPUs."""
        where = f"the request {request.name} of the ResourceClaim {claim.metadata.name}"
        if (exactly := request.exactly) is None:
            if any(self._choose(one) for one in request.first_available):
                raise InvalidRequest(f"{where} has firstAvailable; ask for GPUs with exactly")
            return None
        if exactly.admin_access or not (choice := self._choose(exactly)):
            return None
        if exactly.allocation_mode != "ExactCount":
            raise InvalidRequest(f"{where} asks for all of a node's GPUs; give a count")
        return Ask(claim, request.name, exactly, choice)

    def _choose(self, request: ExactRequest) -> Choice | None:
        name = request.device_class_name
        if (device_class := self._cluster.classes.items.get(name)) is None:
            raise NotYetError(f"its DeviceClass {name} does not exist yet")
        of_class = tuple(one.cel.expression for one in device_class.spec.selectors)
        if not (name.startswith(("gpu.", "mig.")) or self._matching(of_class).by_node):
            return None
        return self._matching(of_class + tuple(one.cel.expression for one in request.selectors))

    def _matching(self, expressions: tuple[str, ...]) -> Choice:
        if self._version != self._cluster.version:
            self._version, self._choices = self._cluster.version, {}
        if expressions not in self._choices:
            by_node: dict[str, list[Gpu]] = {}
            for node, gpus in self._cluster.gpus.items():
                for gpu in gpus:
                    if all(cel.is_selected(one, gpu.driver, gpu.device) for one in expressions):
                        by_node.setdefault(node, []).append(gpu)
            every = [gpu for gpus in by_node.values() for gpu in gpus]
            models = tuple(sorted({gpu.model for gpu in every if gpu.model}))
            self._choices[expressions] = Choice(by_node, models, frozenset(g.mig for g in every))
        return self._choices[expressions]
