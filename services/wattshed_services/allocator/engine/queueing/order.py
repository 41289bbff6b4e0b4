"""Who goes first: work within its guarantee, by priority, by fair share, and then by its wait."""

from collections.abc import Mapping
from dataclasses import dataclass

from wattshed_services.allocator.engine.model.records import RejectionRecord, Rules
from wattshed_services.allocator.engine.model.workloads import WorkloadState
from wattshed_services.allocator.engine.queueing.sizes import Size, Uses, gpus_of
from wattshed_services.allocator.engine.state import State

_OVERDUE_SECONDS = 48 * 3_600
_HEAD_START_SECONDS = 600
_WIDTH_EXPONENT = 0.25

Standing = tuple[bool, int, float]
Rank = tuple[bool, Standing, bool, float, int]


@dataclass(slots=True, eq=False)
class Entry:
    """A workload in the line. A change to its `size` or `rules` makes a new entry.

    `number` is its place among those that came at the same time. `never_fits` is as of the index's
    layout `judged_in`. `why` and `expected_start` are from the last explanation that was asked for.
    """

    workload: WorkloadState
    size: Size
    rules: Rules
    since: float
    number: int
    joined: float = 0
    """When this leader saw it come, or come back, by its own clock."""
    never_fits: bool = False
    judged_in: int = -1
    why: tuple[RejectionRecord, ...] = ()
    expected_start: float | None = None
    too_large: tuple[RejectionRecord, ...] = ()
    """Why it cannot start though there is room, once that has been tried."""


class Order:
    """As of the wall-clock time `wall`. `used` is each team's recent use."""

    def __init__(self, state: State, uses: Uses, used: Mapping[str, float], wall: float) -> None:
        self._state, self._uses, self._wall = state, uses, wall
        self._used = {team: use / state.teams.policy(team).weight for team, use in used.items()}
        self._has_quotas = bool(state.facility.settings.teams)
        self._guaranteed: dict[tuple[str, Size], bool] = {}

    def rank(self, entry: Entry) -> Rank:
        """The least goes first.

        Among equals, that is the longest wait for the time that it is expected to run. So short
        work goes early, and long work in the end. Wide work has fewer chances to backfill, so its
        wait counts for more. After two days, the oldest goes first whatever its length.
        """
        waited, rules = self._wall - entry.since, entry.rules
        if is_overdue := waited > _OVERDUE_SECONDS:
            urgency = waited
        else:
            width = max(gpus_of(entry.size), 1) ** _WIDTH_EXPONENT
            expected = self._state.run_times.expected_seconds(rules)
            urgency = (waited + _HEAD_START_SECONDS) * width / expected
        standing = self.standing(rules, entry.size)
        return entry.never_fits, standing, not is_overdue, -urgency, entry.number

    def standing(self, rules: Rules, size: Size) -> Standing:
        """The part of a rank that does not come of waiting."""
        borrows = not (self._has_quotas and self.is_guaranteed(rules, size))
        return borrows, -rules.priority, self._used.get(rules.team, 0)

    def is_guaranteed(self, rules: Rules, size: Size) -> bool:
        """Whether its team would be within its guarantee, in every measure, were it to start."""
        teams, key = self._state.teams, (rules.team, size)
        if not teams.policy(rules.team).guarantee:
            return False
        if key not in self._guaranteed:
            allowance = teams.allowance(rules, guaranteed=True)
            is_within = allowance is not None and min(allowance.left) >= 0
            self._guaranteed[key] = is_within and self._uses.may_take(allowance, size)
        return self._guaranteed[key]
