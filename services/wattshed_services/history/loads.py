"""One load's energy, divided among accounts as its tenants come and go."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import msgspec

from wattshed_services.store.history import Holding, Tenant

Kind = Literal["work", "idle", "other"]

_NOBODY, _NOTHING = Tenant(), Holding()
_LEAST_WATTS = 1e-6


class Account(msgspec.Struct, array_like=True, gc=False):
    """What one tenant, or the idle draw, has used in one place since `start`.

    `open_joules` are planned, and wait for their interval's meters to be judged.
    """

    kind: Kind
    tenant: Tenant
    domains: tuple[str, ...]
    start: float
    holding: Holding = msgspec.field(default_factory=Holding)
    watts: float = 0
    mark: float = 0
    """Its load's `joules_per_watt` when `open_joules` was last brought up to date."""
    end: float = 0
    open_joules: float = 0
    measured_joules: float = 0
    planned_joules: float = 0


class Verdict(NamedTuple):
    """A load's energy in an interval, and the part of each figure that was measured."""

    base_joules: float
    shard_joules: float
    base_measured: float = 0
    shard_measured: float = 0

    @property
    def joules(self) -> float:
        return self.base_joules + self.shard_joules

    def measured_as(self, joules: float) -> "Verdict":
        """The base comes first. What is above it is the shards', unless there were none."""
        base = min(joules, self.base_joules) if self.shard_joules else joules
        return Verdict(base, joules - base, 1, 1)


class Load(msgspec.Struct, array_like=True):
    """A node, or a domain's other load, which is all base.

    Tenants divide `shard_watts` in proportion to their own watts. `joules_per_watt` sums that
    rate over time, so that a change touches only the tenants of shared cards.
    """

    base: Account
    at: float
    shard_watts: float = 0
    tenants: dict[str, Account] = {}
    ended: list[Account] = []
    weight: float = 0
    joules_per_watt: float = 0
    cards_changed: bool = False
    is_counted: bool = True
    is_gone: bool = False

    @classmethod
    def new(cls, kind: Kind, domains: tuple[str, ...], time: float) -> "Load":
        return cls(Account(kind, _NOBODY, domains, time), time)

    @property
    def domains(self) -> tuple[str, ...]:
        return self.base.domains

    def advance(self, time: float) -> None:
        seconds, self.at = time - self.at, time
        if self.cards_changed and seconds:
            self._divide_cards()
        self.base.open_joules += self.base.watts * seconds
        if self.weight > _LEAST_WATTS:
            self.joules_per_watt += self.shard_watts / self.weight * seconds
        else:
            self.base.open_joules += self.shard_watts * seconds

    def hold(self, tenant: Tenant, holding: Holding = _NOTHING) -> None:
        """From `at` on, a tenant has this much here. With nothing, it has left."""
        old = self.tenants.get(tenant.uid)
        if old and (old.tenant, old.domains, old.holding) == (tenant, self.domains, holding):
            return
        if old:
            self._end(self.tenants.pop(tenant.uid))
            self.weight = self.weight - old.watts if self.tenants else 0
        if holding.gpus or holding.watts:
            kind: Kind = "work" if tenant.uid else "other"
            facts = tenant, self.domains, self.at, holding, holding.watts, self.joules_per_watt
            self.tenants[tenant.uid] = Account(kind, *facts)
            self.weight += holding.watts
        self.cards_changed |= bool(holding.parts or (old and old.holding.parts))

    def move(self, domains: tuple[str, ...]) -> None:
        """End every account, and begin each again in these domains."""
        tenants, base = list(self.tenants.values()), self.base
        for account in tenants:
            self.hold(account.tenant)
        base.end = self.at
        self.ended.append(base)
        self.base = Account(base.kind, _NOBODY, domains, self.at, watts=base.watts)
        for account in tenants:
            self.hold(account.tenant, account.holding)

    def plan(self) -> Verdict:
        """The open interval up to `at`, as it was planned."""
        base = shards = 0.0
        for account in self.tenants.values():
            self._update(account)
        for account in self.accounts():
            if self._is_base(account):
                base += account.open_joules
            else:
                shards += account.open_joules
        return Verdict(base, shards)

    def settle(self, planned: Verdict, verdict: Verdict) -> None:
        """Close the interval. Each account gets its planned part of what the verdict gives."""
        base_scale = verdict.base_joules / planned.base_joules if planned.base_joules else 0
        shard_scale = verdict.shard_joules / planned.shard_joules if planned.shard_joules else 0
        for account in self.accounts():
            is_base = self._is_base(account)
            joules = account.open_joules * (base_scale if is_base else shard_scale)
            if account is self.base and not planned.base_joules:
                joules = verdict.base_joules
            measured = verdict.base_measured if is_base else verdict.shard_measured
            account.measured_joules += joules * measured
            account.planned_joules += joules * (1 - measured)
            account.open_joules = 0

    def accounts(self) -> Iterator[Account]:
        yield self.base
        yield from self.tenants.values()
        yield from self.ended

    def _divide_cards(self) -> None:
        """What nobody has booked of a busy card is weighed with those who share that card."""
        sharing = [account for account in self.tenants.values() if account.holding.parts]
        cards: dict[int, tuple[float, float]] = {}
        for account in sharing:
            for card, (part, whole) in account.holding.parts.items():
                booked, most = cards.get(card, (0, 0))
                cards[card] = booked + part, max(most, whole)
        for account in sharing:
            self._update(account)
            parts = ((part, *cards[card]) for card, (part, _) in account.holding.parts.items())
            unbooked = sum(part * (whole / booked - 1) for part, booked, whole in parts if part)
            account.watts = account.holding.watts + unbooked
        self.weight = sum(account.watts for account in self.tenants.values())
        self.cards_changed = False

    def _is_base(self, account: Account) -> bool:
        return account.kind == self.base.kind

    def _update(self, account: Account) -> None:
        account.open_joules += account.watts * (self.joules_per_watt - account.mark)
        account.mark = self.joules_per_watt

    def _end(self, account: Account) -> None:
        self._update(account)
        account.end = self.at
        self.ended.append(account)
