"""Teams: what each is guaranteed, what it may not pass, and what it uses."""

from wattshed import limits
from wattshed.errors import InvalidRequest
from wattshed.messages._base import Report, Request, check_given, check_names, check_range, checked
from wattshed.names import words_of
from wattshed.units import MILLI, Power, parse_watts

DEFAULT_TEAM = "default"

_MOST_GPUS = limits.NODES * limits.CARDS


class Quota(Request):
    """`gpus` is a number, or a number for each of some models. `watts` leaves out nodes' bases."""

    gpus: float | dict[str, float] | None = None
    watts: Power | None = None

    def __post_init__(self) -> None:
        check_given(self, parse_watts, "watts")
        if isinstance(self.gpus, dict):
            _check_models(self.gpus)
        elif self.gpus is not None:
            check_range("gpus", self.gpus, 0, _MOST_GPUS)
        elif self.watts is None:
            raise InvalidRequest("is empty; give gpus, watts or both, or leave it out")


class Team(Request):
    """Past its `guarantee` a team borrows, which only preemptible work may do."""

    guarantee: Quota | None = None
    limit: Quota | None = None
    weight: float = 1
    max_priority: int | None = None

    def __post_init__(self) -> None:
        check_range("weight", self.weight, 1 / MILLI, MILLI * MILLI)
        if self.max_priority is not None:
            check_range("max_priority", self.max_priority, -limits.PRIORITY - 1, limits.PRIORITY)
        if self.guarantee and self.limit:
            _check_within(self.guarantee, self.limit)


class TeamUse(Report):
    """`gpus` counts a share of a card, or a MIG slice, as that part of one GPU."""

    gpus: float = 0
    watts: float = 0
    gpus_by_model: dict[str, float] = {}


class TeamStatus(Report):
    """`share` is the team's part of all recent use, and `fair_share` its part of all weights.

    A team that is not `known` has work from before it was taken out of the facility.
    """

    name: str
    used: TeamUse
    guarantee: Quota | None = None
    limit: Quota | None = None
    weight: float = 1
    max_priority: int | None = None
    borrowing: bool = False
    waiting: int = 0
    share: float = 0
    fair_share: float = 0
    known: bool = True


class QuotaStatus(Report):
    """All teams. A warning says, for one, that guarantees add up to more than the hall."""

    teams: tuple[TeamStatus, ...]
    warnings: tuple[str, ...] = ()


def _check_models(gpus: dict[str, float]) -> None:
    if not gpus:
        raise InvalidRequest("gpus: names no model; write it like {H100: 64}, or give a number")
    check_names("gpus", list(gpus), limits.MODELS)
    seen: dict[frozenset[str], str] = {}
    for model, count in gpus.items():
        check_range(f"gpus.{model}", count, 0, _MOST_GPUS)
        if not words_of(model):
            raise InvalidRequest(f"gpus: {model!r} names no model; write it like H100")
        if (first := seen.setdefault(words_of(model), model)) != model:
            raise InvalidRequest(f"gpus: {first} and {model} are the same model; keep one")


def _check_within(guarantee: Quota, limit: Quota) -> None:
    assured, most = _by_measure(guarantee), _by_measure(limit)
    for measure in assured.keys() & most.keys():
        if assured[measure] > most[measure]:
            raise InvalidRequest(
                f"guarantee: {assured[measure]:,g} {measure} is above the limit of "
                f"{most[measure]:,g}; lower the guarantee, or raise the limit"
            )
    if isinstance(guarantee.gpus, dict) and "gpus" in most:
        _check_within(Quota(sum(guarantee.gpus.values())), limit)


def _by_measure(quota: Quota) -> dict[str, float]:
    amounts = {} if quota.watts is None else {"watts": checked("watts", parse_watts, quota.watts)}
    if isinstance(quota.gpus, dict):
        return amounts | {model.upper(): count for model, count in quota.gpus.items()}
    return amounts if quota.gpus is None else amounts | {"gpus": quota.gpus}
