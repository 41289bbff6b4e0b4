"""How far above its plan each domain is measured to be, with no load counted twice."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from wattshed.names import LEVELS
from wattshed_services.allocator.engine.index.domains import Domain, Domains
from wattshed_services.allocator.engine.model.meters import Meter, Meters


class Above(NamedTuple):
    """Power units above plan, by `fresh` meters and with `stale` ones `kept` as well."""

    fresh: int = 0
    kept: int = 0
    stale: int = 0


_NOTHING = Above()


class Excess:
    """A domain's excess is the larger of its own meters' and the sum of its parts'.

    `idle` gives the bases and other load that a domain's meter sees, and `other` the latter.
    """

    def __init__(
        self,
        domains: Domains,
        meters: Meters,
        idle: Callable[[Domain], int],
        other: Callable[[Domain], int],
    ) -> None:
        self._domains, self._meters = domains, meters
        self._idle, self._other = idle, other
        self._of: dict[Domain, Above] = {}
        self._of_parts: dict[Domain, Above] = {}
        self._passed_on: dict[Domain, Mapping[Domain, Above]] = {}
        """By part: what it has added to the sum of each of its wholes."""

    def of(self, domain: Domain) -> Above:
        return self._of.get(domain, _NOTHING)

    def of_meter(self, meter: Meter, domain: Domain) -> int:
        """A meter's own peak above the plan. Only a PDU's may be negative."""
        if meter.peak is None:
            return 0
        above = meter.peak.units - (0 if meter.cards_only else self._idle(domain))
        # One feed may run under its share while its partner runs over: only their sum is floored.
        return above if domain.level == "pdu" else max(above, 0)

    def recount(self, domains: Iterable[Domain]) -> Iterator[Domain]:
        """After a change to these domains or their meters. Gives those whose excess has changed."""
        due: dict[str, dict[Domain, None]] = {level: {} for level in reversed(LEVELS)}
        for domain in domains:
            for pdu in (domain, *domain.partners) if domain.level == "pdu" else ():
                due["pdu"][pdu] = None
                if pdu.rack:
                    due["rack"][pdu.rack] = None
            due[domain.level][domain] = None
        for level in due.values():
            for domain in level:
                before = self.of(domain)
                for whole in self._settle(domain):
                    due[whole.level][whole] = None
                if self.of(domain) != before:
                    yield domain

    def witness(self, domain: Domain, keep: bool) -> Meter | None:
        """The meter that contributes most to a domain's excess."""
        if self.is_by_parts(domain, keep):
            return self.witness(max(domain.parts, key=lambda p: (self.of(p)[keep], p.name)), keep)
        counted = ((m, d) for m, d in self._meters_on(domain) if m.peak and (keep or not m.stale))
        return max(counted, key=lambda pair: self.of_meter(*pair), default=(None,))[0]

    def is_by_parts(self, domain: Domain, keep: bool) -> bool:
        """Whether the meters within a domain show more than those on it."""
        return self._of_parts.get(domain, _NOTHING)[keep] > self._measured(domain, keep)

    def stale_meter(self, domain: Domain) -> Meter:
        """One of the stale meters that feed a domain. There must be one."""
        own = next((meter for meter, _ in self._meters_on(domain) if meter.stale), None)
        parts = (part for part in domain.parts if self.of(part).stale)
        return own or self.stale_meter(min(parts, key=lambda part: part.name))

    def _settle(self, domain: Domain) -> Iterable[Domain]:
        """Count one domain, and pass the change to its wholes. Gives those whose sum changed."""
        parts = self._of_parts.get(domain, _NOTHING)
        stale = any(meter.stale for meter, _ in self._meters_on(domain))
        fresh = self._measured(domain, keep=False)
        kept = max(fresh, self._measured(domain, keep=True)) if stale else fresh
        new = Above(max(fresh, parts.fresh), max(kept, parts.kept), stale or parts.stale > 0)
        _keep(self._of, domain, new)

        before = self._passed_on.pop(domain, {})
        after = {whole: self._share(new, domain, whole) for whole in domain.wholes if any(new)}
        if after:
            self._passed_on[domain] = after
        if after == before:
            return ()
        for shares, sign in ((before, -1), (after, 1)):
            for whole, share in shares.items():
                total = zip(self._of_parts.get(whole, _NOTHING), share, strict=True)
                _keep(self._of_parts, whole, Above(*(had + sign * more for had, more in total)))
        return {*before, *after}

    def _share(self, above: Above, part: Domain, whole: Domain) -> Above:
        divisor = self._domains.of[next(iter(part.nodes))].divisor(whole)
        return Above(above.fresh // divisor, above.kept // divisor, above.stale)

    def _meters_on(self, domain: Domain) -> Iterator[tuple[Meter, Domain]]:
        """The meters that see this domain's load as a whole, each with its own domain."""
        sides = sorted(domain.partners or domain.own_pdus, key=lambda pdu: pdu.name)
        for metered in (domain, *sides):
            yield from ((meter, metered) for meter in self._live_meters(metered))

    def _live_meters(self, domain: Domain) -> Iterable[Meter]:
        """A PDU that is out reads nothing, and its meter may be dead too."""
        return () if domain.name in self._domains.dark else self._meters.of(domain.name).values()

    def _measured(self, domain: Domain, keep: bool) -> int:
        if domain.level == "pdu":
            return self._after_a_feed_fails(domain, keep)
        own = self._peak(domain, keep) or 0
        sides = [(pdu, self._side(pdu, keep)) for pdu in domain.own_pdus]
        read = [side + self._other(pdu) for pdu, side in sides if side is not None]
        return max(own, sum(read) - self._other(domain)) if read else own

    def _after_a_feed_fails(self, pdu: Domain, keep: bool) -> int:
        side = self._side(pdu, keep)
        if side is None:
            return 0
        others = (self._brought_by(partner, pdu, side, keep) for partner in pdu.partners)
        return max(0, side + max(others, default=0))

    def _brought_by(self, partner: Domain, pdu: Domain, side: int, keep: bool) -> int:
        """What a failed partner's side would add. With no reading, it mirrors the PDU's own."""
        peak = self._peak(partner, keep)
        if peak is None:
            return side
        # A partner that also feeds other nodes may be under its plan because of those.
        return peak if peak >= 0 or partner.nodes.keys() <= pdu.nodes.keys() else 0

    def _side(self, pdu: Domain, keep: bool) -> int | None:
        """What one PDU carries above its share. With no reading, it mirrors its worst partner."""
        if (own := self._peak(pdu, keep)) is not None:
            return own
        mirrored = (self._peak(partner, keep) for partner in pdu.partners)
        return max((peak for peak in mirrored if peak is not None), default=None)

    def _peak(self, domain: Domain, keep: bool) -> int | None:
        meters = self._live_meters(domain)
        counted = (self.of_meter(m, domain) for m in meters if m.peak and (keep or not m.stale))
        return max(counted, default=None)


def _keep(by_domain: dict[Domain, Above], domain: Domain, above: Above) -> None:
    if any(above):
        by_domain[domain] = above
    else:
        by_domain.pop(domain, None)
