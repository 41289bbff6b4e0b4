"""Replays records that come after a gap, and notes what they reveal of it."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from wattshed.units import parse_milli
from wattshed_services.allocator.engine.model import format1
from wattshed_services.allocator.engine.model import records as r
from wattshed_services.allocator.engine.state import State

_Replicas = Sequence[r.Replica | format1.Replica]


class LenientReplay:
    """`base` must fit together. What is applied after it may name things that it lacks."""

    def __init__(self, base: Iterable[format1.AnyRecord]) -> None:
        self.state = State()
        for record in base:
            self.state.apply(record)
        self._before_the_gap = {one for w in self.state.workloads.values() for one in w.replicas}
        self._unknown: dict[str, str] = {}
        """Workloads that seem to be running and cannot be rebuilt, with what is known."""
        self._inferred: list[str] = []

    def apply(self, record: format1.AnyRecord) -> None:
        state = self.state
        match record:
            case r.Changed() | format1.Changed() if not self._is_known(record):
                self._unknown[record.name] = _where(record.put) or self._unknown.get(
                    record.name, ""
                )
            case format1.Placed() | format1.Changed():
                for upgraded in format1.upgrade(record, state.workloads):
                    self.apply(upgraded)
            case r.Placed(name=name):
                self.apply(r.Freed(name))
                if self._make_way(name, record.replicas):
                    state.apply(record)
            case r.Changed():
                self._change(record)
            case r.Freed(name=name):
                self._unknown.pop(name, None)
                if name in state.workloads:
                    state.apply(record)
            case r.NodeRemoved(name=name) | r.NodeLost(name=name) if name not in state.nodes:
                pass
            case r.NodeRemoved(name=name) if state.nodes[name].bookings:
                pass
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

    def _is_known(self, change: r.Changed | format1.Changed) -> bool:
        """A replica's id begins with its workload's uid, which tells a namesake."""
        workload = self.state.workloads.get(change.name)
        ids = (*change.gone, *(replica.id for replica in change.put))
        if workload and not all(replica.startswith(workload.uid[:12]) for replica in ids):
            self.apply(r.Freed(change.name))
        return change.name in self.state.workloads

    def _change(self, change: r.Changed) -> None:
        workload = self.state.workloads[change.name]
        new = [replica for replica in change.put if replica.id not in workload.replicas]
        if not self._make_way(change.name, new):
            return
        revisions = {template.revision for template in change.templates or workload.templates}
        status = change.status or workload.status
        needed = {*status.current, *(replica.revision for replica in change.put)}
        if not revisions >= needed:
            self._unknown[change.name] = _where([*workload.replicas.values(), *new])
            self.state.apply(r.Freed(change.name))
            return
        if change.templates:  # replicas that stopped in the gap may still have an older revision
            older = [t for t in workload.templates if t.revision not in revisions]
            change = replace(change, templates=(*change.templates, *older))
        gone = tuple(replica for replica in change.gone if replica in workload.replicas)
        self.state.apply(replace(change, gone=gone))

    def _make_way(self, name: str, replicas: Sequence[r.Replica]) -> bool:
        """Drop what must have left these cards during the gap. False if they are not known."""
        allocations = [one for replica in replicas for one in replica.allocations if not one.kept]
        nodes = self.state.nodes
        if not all(
            one.node in nodes and all(card in nodes[one.node].slots for card, _ in one.cards)
            for replica in replicas
            for one in replica.allocations
        ):
            self._unknown[name] = _where(replicas)
            return False
        for allocation in allocations:
            node = nodes[allocation.node]
            for card, shares in allocation.cards:
                holders = node.holders(card)
                full = node.booked_shares()[card] + shares > parse_milli(node.card(card).shares)
                if full and len(holders) == 1 and holders[0].replica in self._before_the_gap:
                    self._drop(holders[0].workload, holders[0].replica, name, card)
        return True

    def _drop(self, name: str, replica: str, successor: str, card: str) -> None:
        if len(self.state.workloads[name].replicas) == 1 and name != successor:
            self.state.apply(r.Freed(name))
        else:
            self.state.apply(r.Changed(name, gone=(replica,)))
        self._inferred.append(
            f"{name}'s replica {replica} is taken as stopped, since {card} went to {successor}"
        )

    def _overbooked(self) -> Iterator[str]:
        for node in self.state.nodes.values():
            for card, shares in node.booked_shares().items():
                if shares > parse_milli(node.card(card).shares):
                    names = ", ".join(sorted({booking.workload for booking in node.holders(card)}))
                    yield f"{card} of {node.name} is overbooked by {names}; release what has gone"


def _where(replicas: _Replicas) -> str:
    places = [
        f"{shard.node} ({', '.join(card for card, _ in shard.cards) or 'no cards'})"
        for replica in replicas
        for shard in (replica.allocations if isinstance(replica, r.Replica) else replica.shards)
    ]
    return f" on {', '.join(places[:8])}{' and more' if len(places) > 8 else ''}" if places else ""
