"""Follows who holds what, and turns it into spans of use and samples of power. It does no I/O."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec

from wattshed.names import HIERARCHY, LEVELS, level_of
from wattshed_services.history.loads import Account, Load
from wattshed_services.history.metering import Metering
from wattshed_services.store.history import (
    Census,
    DomainSample,
    Forget,
    Held,
    MeterSample,
    NodeState,
    Sampled,
)

HOUR = 3_600

_SAME_MOMENT_SECONDS = 1


class PowerSample(NamedTuple):
    domain: str
    start: float
    end: float
    planned_watts: float
    measured_watts: float | None
    peak_measured_watts: float | None
    limit_watts: float | None
    least_headroom_watts: float | None


class _Saved(msgspec.Struct):
    loads: dict[str, Load] = {}
    """Nodes by their own domains, and other loads by theirs."""
    time: float = 0
    opened: float = 0
    """When the interval began whose meters are yet to be told."""
    pieces: list[Sampled] = []
    census_began: float | None = None
    known_from: float | None = None


class UsageBook:
    """Its reader takes the `spans` that have ended, and the `samples`, and empties both lists."""

    def __init__(self, saved: bytes | None = None) -> None:
        self._state = msgspec.msgpack.decode(saved, type=_Saved) if saved else _Saved()
        self._loads = self._state.loads
        self._members: dict[str, set[str]] = {}
        self.spans: list[Account] = []
        self.samples: list[PowerSample] = []
        for name, load in self._loads.items():
            if level_of(name) == "node":
                self._index(name, (), load.domains)

    @property
    def time(self) -> float:
        """That of the last item."""
        return self._state.time

    @property
    def known_from(self) -> float | None:
        """The start of the first whole census."""
        return self._state.known_from

    def save(self) -> bytes:
        return msgspec.msgpack.encode(self._state)

    def follow(self, item: Held | NodeState | Census | Sampled | Forget) -> None:
        state = self._state
        if isinstance(item, Forget):
            self._remove(list(self._loads))
            self._close()
            state.census_began = None
        if not state.time or item.time < state.time - HOUR:
            self._restart(item.time)
        # Leaders' clocks differ a little, and no second may count twice.
        state.time = max(state.time, item.time)
        match item:
            case Held():
                for name, holding, shard_watts in item.nodes:
                    load = self._node(name)
                    load.hold(item.tenant, holding)
                    load.shard_watts = shard_watts
            case NodeState():
                self._set(item)
            case Census():
                self._count(item)
            case Sampled():
                state.pieces.append(item)
                if not item.more:
                    self._close([piece for piece in state.pieces if piece.start == item.start])

    def place_of(self, domain: str) -> tuple[str, ...]:
        """A domain with those that it lies in, outermost first."""
        if level_of(domain) == "node":
            return self._loads[domain].domains if domain in self._loads else (domain,)
        places = [self._loads[node].domains for node in self._members.get(domain, ())]
        outer = HIERARCHY[: LEVELS.index(level_of(domain))]
        around = (d for d in places[0] if level_of(d) in outer) if places else ()
        return (*(d for d in around if all(d in place for place in places)), domain)

    def open_spans(self, until: float) -> Iterator[Account]:
        """Copies of all that has not ended yet, as if it ended then. It changes nothing."""
        for saved in self._loads.values():
            load = _copy(saved)
            load.advance(max(until, load.at))
            load.move(load.domains)
            for account in load.ended:
                account.planned_joules += account.open_joules
                yield account

    def _node(self, name: str) -> Load:
        """Brought up to the present."""
        key, time = f"node:{name}", self._state.time
        if (load := self._loads.get(key)) is None:
            load = self._loads[key] = Load.new("idle", (key,), time)
            self._index(key, (), load.domains)
        load.advance(time)
        return load

    def _set(self, item: NodeState) -> None:
        if not item.domains:
            self._remove([f"node:{item.name}"])
            return
        load, present = self._node(item.name), {tenant.uid for tenant, _ in item.tenants}
        if load.domains != item.domains:
            self._index(item.domains[-1], load.domains, item.domains)
            load.move(item.domains)
        for account in () if item.continues else list(load.tenants.values()):
            if account.tenant.uid not in present:
                load.hold(account.tenant)
        for row in item.tenants:
            load.hold(*row)
        load.base.watts, load.shard_watts = item.base_watts, item.shard_watts
        load.is_counted, load.is_gone = True, False

    def _remove(self, names: Sequence[str]) -> None:
        """Each stays until its interval closes, to be judged with the rest."""
        for load in filter(None, map(self._loads.get, names)):
            load.advance(self._state.time)
            for account in list(load.tenants.values()):
                load.hold(account.tenant)
            load.base.watts, load.shard_watts, load.is_gone = 0, 0, True

    def _count(self, census: Census) -> None:
        state = self._state
        nodes = [name for name in self._loads if level_of(name) == "node"]
        if not census.is_done:
            for name in nodes:
                self._loads[name].is_counted = False
            self._close()
            state.census_began = state.time
        elif state.census_began is not None:
            self._remove([name for name in nodes if not self._loads[name].is_counted])
            state.known_from = state.known_from or state.census_began

    def _restart(self, time: float) -> None:
        """The clock was set back, so all ends by the old time and begins again by the new."""
        self._close()
        for load in self._loads.values():
            load.move(load.domains)
            self.spans += load.ended
            load.at, load.ended = time, []
            for account in load.accounts():
                account.start = time
        self._state.time = self._state.opened = time

    def _close(self, pieces: Sequence[Sampled] = ()) -> None:
        """End the open interval. Where no sample covers just that, it counts as planned."""
        state, loads = self._state, self._loads
        start, end, state.pieces = state.opened, state.time, []
        is_covered = pieces and abs(pieces[0].start - start) < _SAME_MOMENT_SECONDS and end > start
        domains = [row for piece in pieces for row in piece.domains]
        meters = {row.domain: row for piece in pieces for row in piece.meters if is_covered}
        if pieces:
            self._set_other_loads(domains, meters)
        for load in loads.values():
            load.advance(end)
        plans = {name: load.plan() for name, load in loads.items()}
        metering = Metering(plans, {n: load.domains for n, load in loads.items()}, self._members)
        metering.judge(meters, end - start)
        for row in domains if is_covered else ():
            self.samples.append(_sample(row, start, end, meters.get(row.domain), metering))
        for name, load in list(loads.items()):
            load.settle(plans[name], metering.verdicts[name])
            if load.is_gone or start // HOUR != end // HOUR:
                load.move(load.domains)
            self.spans += load.ended
            load.ended = []
            if load.is_gone:
                self._index(name, load.domains if level_of(name) == "node" else (), ())
                del loads[name]
        state.opened = end

    def _set_other_loads(
        self, domains: Sequence[DomainSample], meters: dict[str, MeterSample]
    ) -> None:
        """A domain with a meter has one too, for what none of its nodes accounts for."""
        metered = (name for name in meters if name in self._members and level_of(name) != "node")
        wanted = dict.fromkeys(metered, 0.0)
        wanted.update((row.domain, row.other_watts) for row in domains if row.other_watts)
        for name, load in self._loads.items():
            if level_of(name) != "node" and name not in wanted:
                load.base.watts, load.is_gone = 0, True
        for name, watts in wanted.items():
            place = self.place_of(name)
            load = self._loads.setdefault(name, Load.new("other", place, self._state.opened))
            if load.domains != place:
                load.move(place)
            load.base.watts = watts

    def _index(self, node: str, before: Sequence[str], after: Sequence[str]) -> None:
        for domain in before:
            self._members[domain].discard(node)
            if not self._members[domain]:
                del self._members[domain]
        for domain in after:
            self._members.setdefault(domain, set()).add(node)


def _sample(
    row: DomainSample, start: float, end: float, meter: MeterSample | None, metering: Metering
) -> PowerSample:
    mean = peak = None
    if meter and meter.core_watts is None:
        mean, peak = meter.mean_watts, meter.peak_watts
    elif (joules := metering.joules_within(row.domain)) is not None:
        mean = peak = joules / (end - start)
    facts = row.limit_watts, row.least_headroom_watts
    return PowerSample(row.domain, start, end, row.planned_watts, mean, peak, *facts)


def _copy(load: Load) -> Load:
    copy = msgspec.structs.replace
    tenants = {uid: copy(account) for uid, account in load.tenants.items()}
    return copy(load, base=copy(load.base), tenants=tenants, ended=list(map(copy, load.ended)))
