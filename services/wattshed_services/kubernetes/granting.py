"""Turns granted shards into pins, all or none, once they are seen to be good still."""

from collections.abc import Iterator, Sequence

from wattshed import Shard
from wattshed_services.kubernetes.bookings import Booking
from wattshed_services.kubernetes.dra import ResourceClaim
from wattshed_services.kubernetes.pods import Pod
from wattshed_services.kubernetes.specs import Member
from wattshed_services.kubernetes.steps import Allocate, Pin, Recheck, Step
from wattshed_services.kubernetes.view import View

_STREAM_LAG_SECONDS = 1


class MisfitError(Exception):
    """The grant cannot be used."""


class Granting:
    """For one round, whose pins count against the nodes before the API server has them."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._pins: list[tuple[Pod, str]] = []

    def steps(self, booking: Booking, pairs: Sequence[tuple[Member, Shard]]) -> list[Step]:
        view, pins = self._view, list(self._pins)
        for member, shard in pairs:
            if why := self._closure(booking, member, shard.node):
                if view.hall.asked_at < booking.seen_at:
                    return [Recheck()]
                raise MisfitError(f"{shard.node} is {why}")
            if why := view.fit.obstacle(member.pod, member.cards, shard.node, pins):
                alike = [one.pod for one, _ in pairs if one.amounts == member.amounts]
                view.fit.note_misfit(alike, member.cards, {shard.node: why}, self._pins)
                raise MisfitError(f"{shard.node} is a node {why}")
            pins.append((member.pod, shard.node))
        self._pins = pins
        # The pins follow in a later round, once the claims are seen to have no rival.
        if allocations := [step for pair in pairs for step in self._allocations(*pair)]:
            return allocations
        return [Pin(member.pod, shard.node, booking.decision.workload) for member, shard in pairs]

    def take_back(self, pod: Pod) -> Iterator[Step]:
        """A pod with no grant holds no device."""
        return (Allocate(pod, claim, None) for claim in self._allocated_for(pod))

    def _closure(self, booking: Booking, member: Member, node: str) -> str | None:
        """What may have closed the node since it was granted."""
        hall = self._view.hall
        if node not in member.eligible.nodes:
            return member.eligible.closed.get(node, "unknown")
        if hall.nodes[node].held_by:
            return "held"
        is_blind = booking.seen_at < self._view.adopted_at + _STREAM_LAG_SECONDS
        if is_blind and any(domain.over for domain in hall.domains(node)):
            return "over a cap, with the pods that came with no gate"
        return None

    def _allocations(self, member: Member, shard: Shard) -> Iterator[Step]:
        pod, claims = member.pod, self._view.cluster.claims.items
        granted = [card.id for card in shard.gpus]
        wanted = self._view.claims.allocations(pod, member.cards, shard.node, granted)
        if wanted and self._is_scheduler_allocating(shard.node):
            wanted = {}
        for claim in self._allocated_for(pod):
            allocation = wanted.pop(claim.key, None)
            has = claim.status.allocation
            if not (allocation and has and allocation.devices.results == has.devices.results):
                yield Allocate(pod, claim, None)
        for key, allocation in wanted.items():
            yield Allocate(pod, claims[key], allocation)

    def _is_scheduler_allocating(self, node: str) -> bool:
        """The API server would let both of us allocate one device, so it then does them all."""
        unbound = (pod for pod in self._view.cluster.by_node[node] if not pod.spec.node_name)
        return any(self._view.claims.cards_of(pod).asks for pod in unbound)

    def _allocated_for(self, pod: Pod) -> list[ResourceClaim]:
        claims = map(self._view.cluster.claims.items.get, filter(None, pod.claims.values()))
        return [c for c in claims if c and c.status.allocation and c.is_only_for(pod.uid)]
