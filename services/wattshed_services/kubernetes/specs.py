"""Pods as a workload: one replica, with a shard for each pod."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from wattshed import Decision, Shard, ShardGroup, Workload, limits
from wattshed.errors import InvalidRequest
from wattshed.units import MILLI
from wattshed_services.front_end.naming import IMMOVABLE
from wattshed_services.kubernetes import annotations, matching
from wattshed_services.kubernetes.claims import Cards
from wattshed_services.kubernetes.eligibility import Eligible
from wattshed_services.kubernetes.objects import Json
from wattshed_services.kubernetes.pods import Pod


@dataclass(frozen=True)
class Member:
    """A pod, with the cards that it asks for and the nodes that it may have."""

    pod: Pod
    cards: Cards
    eligible: Eligible

    @property
    def amounts(self) -> tuple[int, float, int]:
        """Cards, cores and bytes. A shard must ask for something."""
        memory = math.ceil(self.pod.requests["memory"] / MILLI)
        millicores = self.pod.requests["cpu"] or int(not (self.cards.count or memory))
        return self.cards.count, millicores / MILLI, memory

    def is_like(self, shard: Shard) -> bool:
        return (len(shard.gpus), shard.cpus, shard.memory_bytes) == self.amounts


def spec_of(
    name: str, owner: str, members: Sequence[Member], *, plain: bool = False
) -> tuple[Workload, list[Member]]:
    """Also the members by rank. A `plain` one has nothing of what their annotations say."""
    pods = [member.pod for member in members]
    groups: list[tuple[Json, list[Member]]] = []
    for member in members:
        keys = _shard(member, plain)
        if not plain or len(members) <= limits.GROUPS:
            keys |= member.eligible.as_keys()
        if like := next((those for known, those in groups if known == keys), None):
            like.append(member)
        else:
            groups.append((keys, [member]))
    rules: Json = {"shards_per_node": 1 if _keep_apart(pods) and not plain else len(pods)}
    if not plain:
        rules |= {"team": pods[0].metadata.namespace} | annotations.of_workload(pods)
        rules["priority"] = max(pod.spec.priority for pod in pods)
        rules.pop("gang_size", None)
    if len(groups) == 1:
        rules |= groups[0][0] | {"shards": len(pods)}
    else:
        rules["groups"] = tuple(
            ShardGroup(f"group{number}", len(those), **keys)
            for number, (keys, those) in enumerate(groups, 1)
        )
    ranked = [member for _, those in groups for member in those]
    return Workload(name, owner=owner, queue=True, **rules), ranked


def but_for_nodes(spec: Workload) -> Workload:
    groups = tuple(replace(group, nodes=(), exclude_nodes=()) for group in spec.groups)
    return replace(spec, nodes=(), exclude_nodes=(), groups=groups)


def node_lists(spec: Json) -> list[object]:
    """Of a spec as a decision shows it."""
    groups = spec.get("groups") or [spec]
    return [[*one.get(key, ())] for one in groups for key in ("nodes", "exclude_nodes")]


def is_immovable(decision: Decision) -> bool:
    return (decision.spec or {}).get("selector") == IMMOVABLE


def _shard(member: Member, plain: bool) -> Json:
    count, cpus, memory = member.amounts
    cards = member.cards
    keys: Json = {"gpus": count or None, "mig": cards.mig, "cpus": cpus, "memory": f"{memory}B"}
    if plain:
        return keys
    if len(cards.profiles) > 1:
        kinds = " and ".join(sorted(profile or "whole cards" for profile in cards.profiles))
        raise InvalidRequest(f"{member.pod.metadata.name} may take {kinds}; ask for one kind")
    said = {k: v for k, v in annotations.of_pod(member.pod).items() if k in annotations.OF_A_POD}
    if not count:  # a launcher may be made from its workers' annotations
        said = {key: value for key, value in said.items() if key == "watts"}
    return keys | {"gpu_models": cards.models} | said


def _keep_apart(pods: Sequence[Pod]) -> bool:
    """Whether the last two members could not share a node. Those are workers, if any are."""
    if len(pods) < 2:
        return False
    one, other = sorted(pods, key=lambda pod: bool(pod.plugin_cards or pod.claims))[-2:]
    terms = one.spec.affinity.pod_anti_affinity.required
    is_repelled = any(
        term.topology_key == matching.HOSTNAME and matching.repels(one, term, other)
        for term in terms
    )
    return is_repelled or bool(one.host_ports & other.host_ports)
