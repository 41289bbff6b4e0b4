"""`wattshed teams`."""

from collections.abc import Iterator, Sequence

from wattshed.messages import Quota, Team, TeamStatus
from wattshed.names import in_natural_order, words_of
from wattshed.units import format_watts, parse_watts
from wattshed_services.cli.output import Cell, Output, Styled, print_table, show, warn_briefly
from wattshed_services.cli.remote import Remote, on_bus

_AMOUNTS = ("USED", "GUARANTEE", "LIMIT")
_STANDING = ("WEIGHT", "SHARE", "FAIR SHARE", "WAITING")


@on_bus
def teams(remote: Remote, output: Output = "table") -> None:
    """List each team's use against its guarantee and its limit."""
    status = remote.call(lambda client: client.teams())
    show(output, status.teams, print_teams)
    warn_briefly(status.warnings)


def print_teams(listed: Sequence[TeamStatus]) -> None:
    rows: list[list[Cell]] = []
    for team in listed:
        first, *more = _measures(team)
        notes = ["borrowing"] * team.borrowing + ["no longer in the facility"] * (not team.known)
        if team.max_priority is not None:
            notes.append(f"priority up to {team.max_priority}")
        standing = (f"{team.weight:g}", f"{team.share:.0%}", f"{team.fair_share:.0%}")
        notable = team.borrowing or not team.known
        said = Styled(", ".join(notes) or "-", "notable" if notable else None)
        rows.append([team.name, *first, *standing, f"{team.waiting:,}", said])
        rows += [[" ", *measure, *[" "] * (len(_STANDING) + 1)] for measure in more]
    print_table(("TEAM", "OF", *_AMOUNTS, *_STANDING, "NOTES"), rows, right=_AMOUNTS + _STANDING)


def word_team(team: Team) -> str:
    """As in "guarantee 16 GPUs and 12000 W, weight 2"."""
    quotas = {"guarantee": team.guarantee, "limit": team.limit}
    words = [f"{word} {_word_quota(quota)}" for word, quota in quotas.items() if quota]
    words += [f"weight {team.weight:g}"] * (team.weight != 1)
    words += [f"max_priority {team.max_priority}"] * (team.max_priority is not None)
    return ", ".join(words) or "no quota"


def _word_quota(quota: Quota) -> str:
    gpus = quota.gpus if isinstance(quota.gpus, dict) else {"GPUs": quota.gpus}
    words = [f"{_number(count)} {model}" for model, count in gpus.items() if count is not None]
    if quota.watts is not None:
        words.append(f"{_number(parse_watts(quota.watts))} W")
    return " and ".join(words)


def _measures(team: TeamStatus) -> Iterator[list[Cell]]:
    """A row for GPUs, one for each model that a quota names, and one for watts."""
    quotas = team.guarantee, team.limit
    gpus = [quota.gpus if quota else None for quota in quotas]
    totals = (None if isinstance(count, dict | None) else _number(count) for count in gpus)
    yield ["GPUs", _number(team.used.gpus), *totals]
    by_model = [count if isinstance(count, dict) else {} for count in gpus]
    models = {words_of(model): model for counts in by_model for model in counts}
    for words, model in sorted(models.items(), key=lambda item: in_natural_order(item[1])):
        used = sum(n for name, n in team.used.gpus_by_model.items() if words <= words_of(name))
        yield [f"  {model}", _number(used), *(_of_model(counts, words) for counts in by_model)]
    watts = (quota.watts if quota else None for quota in quotas)
    yield [
        "watts",
        format_watts(team.used.watts),
        *(None if amount is None else format_watts(parse_watts(amount)) for amount in watts),
    ]


def _of_model(counts: dict[str, float], words: frozenset[str]) -> str | None:
    return next((_number(n) for model, n in counts.items() if words_of(model) == words), None)


def _number(amount: float) -> str:
    return f"{amount:,.3f}".rstrip("0").removesuffix(".")
