"""Replays records that come after a gap, and notes what they reveal of it."""

from collections.abc import Iterable, Iterator

from wattshed.units import parse_milli
from wattshed_services.allocator.engine import records as r
from wattshed_services.allocator.engine.state import State


class LenientReplay:
    """`base` must fit together. What is applied after it may name things that it lacks."""

    def __init__(self, base: Iterable[r.Record]) -> None:
        self.state = State()
        for record in base:
            self.state.apply(record)
        self._before_the_gap = set(self._replicas())
        self._unknown: dict[str, str] = {}
        """Workloads that seem to be running and cannot be rebuilt, with what is known."""
        self._inferred: list[str] = []

    def apply(self, record: r.Record) -> None:
        state = self.state
        match record:
            case r.Placed(spec=spec):
                self.apply(r.Freed(spec.name))
                if self._make_way(spec.name, record.replicas):
                    state.apply(record)
            case r.Changed(name=name):
                self._change(name, record)
            case r.Freed(name=name):
                self._unknown.pop(name, None)
                if name in state.placements:
                    state.apply(record)
            case r.NodeRemoved(name=name):
                if name in state.nodes and not state.nodes[name].bookings:
                    state.apply(record)
            case r.NodeSeen(inventory=inventory):
                node = state.nodes.get(inventory.node)
                state.apply(r.NodeSeen(node.keeping_booked_cards(inventory)) if node else record)
            case r.MeterRemoved(domain=domain, name=name) if name not in state.meters.of(domain):
                pass
            case _:
                state.apply(record)

    def findings(self) -> list[str]:
        unknown = (
            f"{name} is not recovered, and may be running{where}; adopt it"
            for name, where in self._unknown.items()
        )
        return [*unknown, *self._inferred, *self._overbooked()]

    def _change(self, name: str, change: r.Changed) -> None:
        placed = self.state.placements.get(name)
        # A replica's id begins with its workload's uid, which tells a namesake.
        ids = (*change.gone, *(replica.id for replica in change.put))
        if placed and not all(replica_id.startswith(placed.uid[:12]) for replica_id in ids):
            self.apply(r.Freed(name))
            placed = None
        if placed is None:
            self._unknown[name] = _where(change.put) or self._unknown.get(name, "")
            return
        known = {replica.id for replica in placed.replicas}
        if self._make_way(name, [replica for replica in change.put if replica.id not in known]):
            known = {replica.id for replica in self.state.placements[name].replicas}
            gone = tuple(replica_id for replica_id in change.gone if replica_id in known)
            self.state.apply(r.Changed(name, change.standing, change.put, gone))

    def _make_way(self, name: str, replicas: Iterable[r.StoredReplica]) -> bool:
        """Drop what must have left these cards during the gap. False if they are not known."""
        grants = [grant for replica in replicas for grant in replica.shards]
        nodes = self.state.nodes
        if not all(
            g.node in nodes and all(card in nodes[g.node].slots for card, _ in g.cards)
            for g in grants
        ):
            self._unknown[name] = _where(replicas)
            return False
        for grant in grants:
            node = nodes[grant.node]
            for card, shares in grant.cards:
                holders = [key for key, b in node.bookings.items() if card in dict(b.grant.cards)]
                full = node.booked_shares()[card] + shares > parse_milli(node.card(card).shares)
                if full and len(holders) == 1 and holders[0] in self._before_the_gap:
                    self._drop(*holders[0], keep=name, why=f"{card} went to {name}")
        return True

    def _drop(self, name: str, replica_id: str, keep: str, why: str) -> None:
        placed = self.state.placements[name]
        if len(placed.replicas) == 1 and name != keep:
            self.state.apply(r.Freed(name))
        else:
            self.state.apply(r.Changed(name, placed.standing, gone=(replica_id,)))
        self._inferred.append(f"{name}'s replica {replica_id} is taken as stopped, since {why}")

    def _replicas(self) -> Iterator[tuple[str, str]]:
        for name, placed in self.state.placements.items():
            yield from ((name, replica.id) for replica in placed.replicas)

    def _overbooked(self) -> Iterator[str]:
        for node in self.state.nodes.values():
            for card, shares in node.booked_shares().items():
                if shares > parse_milli(node.card(card).shares):
                    on_it = (b for b in node.bookings.values() if card in dict(b.grant.cards))
                    names = ", ".join(sorted({booking.workload for booking in on_it}))
                    yield f"{card} of {node.name} is overbooked by {names}; release what has gone"


def _where(replicas: Iterable[r.StoredReplica]) -> str:
    places = [
        f"{grant.node} ({', '.join(card for card, _ in grant.cards) or 'no cards'})"
        for replica in replicas
        for grant in replica.shards
    ]
    return f" on {', '.join(places[:8])}{' and more' if len(places) > 8 else ''}" if places else ""
