"""Turns Slurm's trackable resources, which are a job's totals, into shards for one hall."""

import re
from collections import Counter
from typing import Any

from wattshed.errors import InvalidRequest
from wattshed.messages import ShardGroup
from wattshed.messages._base import checked
from wattshed.names import words_of
from wattshed.units import MILLI, parse_bytes
from wattshed_services.files.cluster import CardSet, Cluster

_GPU = "gres/gpu"
_COUNT = re.compile(r"(\d{1,9}(?:\.\d{1,3})?)(k?)", re.IGNORECASE)
_MIG_PROFILE = re.compile(r"\d+g\.\d+gb")


class Shapes:
    """`unknown_types` counts the jobs that ask for a type of GPU that the hall does not have."""

    def __init__(self, cluster: Cluster) -> None:
        # A cluster file that leaves out cores or memory is about cards and watts alone.
        self._has_cpus = any(node.cpus for node in cluster.nodes)
        self._has_memory = any(parse_bytes(node.memory) for node in cluster.nodes)
        self._models = {
            card.model
            for node in cluster.nodes
            for card in ((node.gpus,) if isinstance(node.gpus, CardSet) else node.gpus)
            if words_of(card.model)
        }
        self._known: dict[tuple[str, str | None, str], tuple[dict[str, Any], list[str]]] = {}
        self.unknown_types: Counter[str] = Counter()

    def keys_of(self, allocated: str, requested: str | None, nodes: str) -> dict[str, Any]:
        """A workload's keys, or none if the job asks for nothing that the hall describes."""
        asked = allocated, requested, nodes
        if asked not in self._known:
            self._known[asked] = self._read(*asked)
        keys, unknown = self._known[asked]
        self.unknown_types.update(unknown)
        return keys

    def _read(
        self, allocated: str, requested: str | None, nodes: str
    ) -> tuple[dict[str, Any], list[str]]:
        total = _pairs(allocated or requested or "")
        shards = checked("nodes", _count, total.get("node") or nodes or "1") or 1
        typed = _typed(total)
        gpus = checked(_GPU, _count, total[_GPU]) if _GPU in total else sum(typed.values())
        each: dict[str, Any] = {}
        if self._has_cpus and (cpus := checked("cpu", _count, total.get("cpu", "0"))):
            each["cpus"] = cpus * MILLI // shards / MILLI
        if self._has_memory and (memory := checked("mem", _bytes, total.get("mem", "0"))):
            each["memory"] = f"{memory // shards}B"
        # The type that it was given is no requirement, where the log says what it asked for.
        types = list(_typed(_pairs(requested)) if requested else typed)
        cards, unknown = self._cards(types, list(typed))
        fewer, with_more = divmod(gpus, shards)
        kinds: list[dict[str, Any]] = [
            {"shards": count} | each | ({"gpus": per_shard} | cards if per_shard else {})
            for count, per_shard in ((with_more, fewer + 1), (shards - with_more, fewer))
            if count and (per_shard or each)
        ]
        if len(kinds) < 2:
            return (kinds[0] if kinds else {}), unknown
        groups = (ShardGroup(f"{kind.get('gpus', 0)}-gpus", **kind) for kind in kinds)
        return {"groups": tuple(groups)}, unknown

    def _cards(self, asked: list[str], given: list[str]) -> tuple[dict[str, Any], list[str]]:
        if profile := _MIG_PROFILE.search(" ".join(asked or given)):
            return {"mig": profile[0]}, []
        models = {name: self._models_like(words_of(name)) for name in asked}
        if unknown := [name for name in asked if not models[name]]:
            return {}, unknown
        every = tuple(sorted({model for like in models.values() for model in like}))
        return {"gpu_models": every, "mix_models": len(asked) > 1}, []

    def _models_like(self, words: frozenset[str]) -> list[str]:
        """Sites name their types freely: `a100` is an "NVIDIA A100", and `a100_80gb` an "A100"."""
        fuller = [model for model in self._models if words and words <= words_of(model)]
        return fuller or [model for model in self._models if words_of(model) <= words]


def _pairs(text: str) -> dict[str, str]:
    pairs = [part.strip().partition("=") for part in text.lower().split(",") if part.strip()]
    if not all(equals for _, equals, _ in pairs):
        raise InvalidRequest(f"cannot read {text[:60]!r}; write it like cpu=8,gres/gpu=2,node=1")
    return {name: amount for name, _, amount in pairs}


def _typed(resources: dict[str, str]) -> dict[str, int]:
    return {
        name.partition(":")[2]: checked(name[:60], _count, amount)
        for name, amount in resources.items()
        if name.startswith(f"{_GPU}:")
    }


def _count(text: str) -> int:
    """Without `--noconvert`, sacct writes 1,024 as `1K`."""
    if not (found := _COUNT.fullmatch(text)):
        raise InvalidRequest(f"got {text[:40]!r}; give a whole number")
    return round(float(found[1]) * (1024 if found[2] else 1))


def _bytes(text: str) -> int:
    return parse_bytes(f"{text}M" if text[-1:].isdigit() else text)
