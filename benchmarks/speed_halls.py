"""A building for the trace's nodes: racks of 8 on two PDUs each, in rows of 20 racks."""

from collections import Counter

from msgspec.structs import replace

from wattshed import Budget, Facility, Reading
from wattshed.names import domains_of
from wattshed_services.files.cluster import Cluster

NODE_WATTS = 400
GPU_WATTS = 300
CORE_WATTS = 5


def located(cluster: Cluster) -> Cluster:
    def labels(rack: int) -> dict[str, str]:
        return {"row": f"w{rack // 20}", "rack": f"r{rack}", "pdu": f"r{rack}a,r{rack}b"}

    return Cluster(
        tuple(replace(node, labels=labels(i // 8)) for i, node in enumerate(cluster.nodes))
    )


def capped(cluster: Cluster, rack_load: float = 0.85, row_load: float = 0.8) -> Cluster:
    """Caps that bind: each pays for the idle nodes and that part of their full load.

    Every node, PDU, rack and row has a meter, which reads 2% above the plan.
    """
    idle: Counter[str] = Counter()
    busy: Counter[str] = Counter()
    for node in cluster.nodes:
        for domain in domains_of(node.name, node.labels):
            idle[domain] += NODE_WATTS
            busy[domain] += node.gpus.count * GPU_WATTS + node.cpus * CORE_WATTS
    budgets = {
        domain: Budget(watts + busy[domain] * (row_load if domain.startswith("row") else rack_load))
        for domain, watts in idle.items()
        if not domain.startswith("node")
    }
    readings = tuple(
        Reading(domain=domain, watts=1.02 * watts / (2 if domain.startswith("pdu") else 1))
        for domain, watts in idle.items()
    )
    facility = Facility(0, NODE_WATTS, GPU_WATTS, CORE_WATTS, budgets=budgets)
    return Cluster(cluster.nodes, facility, readings)
