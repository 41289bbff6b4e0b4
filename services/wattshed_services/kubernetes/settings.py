"""What an operator may set of the front end."""

from dataclasses import dataclass

from wattshed_services.front_end.naming import check_cluster_name

DEFAULT_NAME = "kubernetes"


@dataclass(frozen=True, kw_only=True)
class Settings:
    """`name` is the cluster's, and owns its workloads. A sweep looks at every pod again."""

    name: str = DEFAULT_NAME
    observe: bool = False
    bind_seconds: float = 120
    gang_grace_seconds: float = 60
    lease_seconds: int = 10
    sweep_seconds: float = 2

    def __post_init__(self) -> None:
        check_cluster_name(self.name)

    def workload_name(self, namespace: str, *parts: str) -> str:
        """Clusters that share a cell have different names, which keeps their workloads apart."""
        prefix = "" if self.name == DEFAULT_NAME else f"{self.name}:"
        return prefix + "/".join((namespace, *parts))
