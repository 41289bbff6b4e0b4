"""What an operator may set of the front end."""

from dataclasses import dataclass

from wattshed.errors import InvalidRequest
from wattshed_services.front_end.naming import check_cluster_name


@dataclass(frozen=True, kw_only=True)
class Settings:
    """`preemptible` holds the QOSs and partitions whose jobs a timed cap may requeue."""

    name: str = "slurm"
    observe: bool = False
    poll_seconds: float = 5
    preemptible: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        check_cluster_name(self.name)
        if not 0.1 <= self.poll_seconds <= 300:
            raise InvalidRequest("--poll: must be from 0.1s to 5m, as in 5s")
