"""A team's use against its quotas, as bars."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from wattshed import Quota, TeamStatus
from wattshed.names import words_of
from wattshed.units import format_watts, parse_watts

_ROOM_AT_THE_END = 1.04


class Measure(NamedTuple):
    """GPUs, the GPUs of one model, or watts."""

    name: str
    used: float
    guarantee: float | None
    limit: float | None
    word: Callable[[float], str] = "{:,g}".format

    def x(self, amount: float) -> float:
        """As a percentage of its bar."""
        longest = max(self.used, self.guarantee or 0, self.limit or 0) * _ROOM_AT_THE_END
        return round(100 * amount / longest, 1) if longest else 0


def measures_of(team: TeamStatus) -> Iterator[Measure]:
    assured, most = (_amounts(quota) for quota in (team.guarantee, team.limit))
    yield Measure("GPUs", team.used.gpus, assured.pop("GPUs", None), most.pop("GPUs", None))
    watts = assured.pop("power", None), most.pop("power", None)
    for model in assured | most:
        cards = team.used.gpus_by_model.items()
        used = sum(count for name, count in cards if words_of(model) <= words_of(name))
        yield Measure(model, used, assured.get(model), most.get(model))
    yield Measure("power", team.used.watts, *watts, format_watts)


def _amounts(quota: Quota | None) -> dict[str, float]:
    """By measure. Models are in upper case, so that two spellings are one."""
    if quota is None:
        return {}
    amounts = {} if quota.watts is None else {"power": parse_watts(quota.watts)}
    if isinstance(quota.gpus, dict):
        return amounts | {model.upper(): count for model, count in quota.gpus.items()}
    return amounts if quota.gpus is None else amounts | {"GPUs": quota.gpus}
