"""Alibaba's 2023 GPU trace, as prepared for the FGD paper. docs/packing.md has the credit."""

import csv
import json
from collections.abc import Iterable
from functools import cache
from typing import Any

from msgspec.structs import replace

from benchmarks import data
from wattshed.messages import Workload
from wattshed.units import MILLI
from wattshed_services.files.cluster import CardSet, Cluster, NodeEntry

TRACES = ("default", "cpu250", "gpushare60", "gpushare100", "gpuspec33", "multigpu50")
SEEDS = (42, 43, 44)

_MIB = 1 << 20


@cache
def nodes() -> tuple[NodeEntry, ...]:
    """The 1,213 nodes with GPUs, unlabelled."""
    return tuple(
        NodeEntry(
            name=row["sn"],
            cpus=int(row["cpu_milli"]) / MILLI,
            memory=int(row["memory_mib"]) * _MIB,
            gpus=CardSet(count=int(row["gpu"]), model=row["model"]),
        )
        for row in _rows("openb_node_list_gpu_node.csv")
    )


@cache
def pods(trace: str = "default") -> tuple[Workload, ...]:
    """Each pod of a trace once."""
    return tuple(
        Workload(
            name=row["name"],
            gpus=int(row["num_gpu"]) * int(row["gpu_milli"]) / MILLI or None,
            cpus=int(row["cpu_milli"]) / MILLI,
            memory=int(row["memory_mib"]) * _MIB,
            gpu_models=tuple(sorted(set(row.get("gpu_spec", "").split("|")) - {""})),
        )
        for row in _rows(f"openb_pod_list_{trace}.csv")
    )


def cluster(trace: str = "default", seed: int = SEEDS[0], copies: int = 1) -> Cluster:
    """The nodes in the order of the paper's run, `copies` times over."""
    return cluster_of(nodes()[row] for row in _order(trace, seed)["nodes"] * copies)


def workloads(trace: str = "default", seed: int = SEEDS[0], copies: int = 1) -> list[Workload]:
    """The pods of the paper's run, which ask for 130% of the GPUs of as many `copies`."""
    return numbered(pods(trace)[row] for row in _order(trace, seed)["pods"] * copies)


def cluster_of(entries: Iterable[NodeEntry]) -> Cluster:
    """The engine breaks ties by name, so the nodes are named in their order."""
    return Cluster(tuple(replace(node, name=f"n{i:05}") for i, node in enumerate(entries)))


def numbered(specs: Iterable[Workload]) -> list[Workload]:
    return [replace(spec, name=f"p{i}") for i, spec in enumerate(specs)]


def published(trace: str, seed: int, scheduler: str) -> list[float]:
    """The paper's percent allocated at 100% and 130% demand, for `FGD` or `BestFit`."""
    return list(_json("published.json")[trace][str(seed)][scheduler])


def _order(trace: str, seed: int) -> dict[str, list[int]]:
    return dict(_json(f"order_{trace}.json")[str(seed)])


def _rows(name: str) -> list[dict[str, str]]:
    with (data.folder("openb") / name).open(newline="") as file:
        return list(csv.DictReader(file))


def _json(name: str) -> Any:
    return json.loads((data.folder("openb") / name).read_text())
