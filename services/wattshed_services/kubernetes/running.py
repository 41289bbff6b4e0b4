"""A workload whose pods have nodes: whether its record is true, and whether it has to stop."""

import time
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

import msgspec

from wattshed import Replica, Shard
from wattshed.errors import InvalidRequest
from wattshed.units import format_seconds
from wattshed_services.kubernetes import specs
from wattshed_services.kubernetes.claims import Cards
from wattshed_services.kubernetes.notices import REASONS
from wattshed_services.kubernetes.pods import Pod
from wattshed_services.kubernetes.steps import ClearExplanation, Evict, Recheck, ReportReady, Step
from wattshed_services.kubernetes.view import View


class Running:
    """`replica` is the one that has a shard for each pod, and `vacant` are its other shards.

    Wattshed's replacement replicas are never started. One only shows that there is room, and the
    pod's own controller makes the replacement, which is a new workload.
    """

    def __init__(self, view: View, name: str, pods: Sequence[Pod]) -> None:
        self._view, self.name, self.pods = view, name, pods
        self.booking = view.bookings.by_name.get(name)
        self.cards = {pod.uid: view.claims.cards_of(pod) for pod in pods}
        self.replica: Replica | None = None
        self.vacant: list[Shard] = []
        for replica in self.booking.decision.replicas if self.booking else ():
            if (vacant := self._vacancies(replica)) is not None:
                self.replica, self.vacant = replica, vacant
                break
        if self.booking:
            since = self.booking.vacant_since or time.monotonic()
            self.booking.vacant_since = since if self.vacant else None

    @property
    def is_ours(self) -> bool:
        """A pod that came with no gate may have claims for no GPU."""
        return any(pod.grant or self.cards[pod.uid].count for pod in self.pods)

    @property
    def is_moving(self) -> bool:
        """Whether Wattshed has a replacement for it, or has asked it to stop."""
        if not (self.booking and self.replica):
            return False
        return self.replica.state == "stopping" or len(self.booking.decision.replicas) > 1

    @property
    def is_immovable(self) -> bool:
        """Whether a replacement would only hold room. Kubernetes sees to a lost node's pods."""
        return (
            self._view.settings.observe
            or all(pod.is_terminating for pod in self.pods)
            or any(
                pod.belongs_to_its_node or self._view.hall.is_lost(pod.node) for pod in self.pods
            )
        )

    @property
    def needs_adoption(self) -> bool:
        if not (self.booking and self.replica):
            return self.is_ours
        decision = self.booking.decision
        if self._is_ousted() or (self.is_moving and self._is_hall_older()):
            return False
        if self.is_moving and self.stop_cause():
            return all(pod.is_terminating for pod in self.pods)  # its replacement's room is due
        if specs.is_immovable(decision):
            if not self.is_immovable or len(decision.replicas) > 1:
                return True
        elif self.is_moving or (self._drain() and self._has_other_nodes()):
            return True
        since = self.booking.vacant_since
        return bool(since and time.monotonic() - since > self._view.settings.gang_grace_seconds)

    def stop_cause(self) -> str | None:
        """Nothing else stops a pod, and above all no node that was only lost to Wattshed."""
        if self._view.settings.observe or not (self.booking and self.replica):
            return None
        if by := self.replica.preempted_by:
            if by.startswith("cap:"):
                return f"the timed cap on {by.removeprefix('cap:')} needs its watts"
            return f"it is preempted by {by}"
        if self.booking.decision.timed_out:
            return "it has reached its time limit"
        is_asked = self.is_moving and not specs.is_immovable(self.booking.decision)
        return self._drain() if is_asked and not self._is_hall_older() else None

    def steps(self) -> Iterator[Step]:
        if self.is_moving and not self._is_ousted() and self._is_hall_older():
            yield Recheck()
        if self.booking and self.replica and self.replica.state == "placed":
            is_whole = not self.vacant and all(pod.is_ready for pod in self.pods)
            if is_whole and not self.replica.replaces:
                yield ReportReady(self.booking.decision, self.replica.id)
        if self._view.settings.observe:
            return
        cause = self.stop_cause()
        for pod in (pod for pod in self.pods if not pod.is_terminating):
            if why := cause or self._why_unbound(pod):
                yield Evict(pod, why)
            elif pod.status.reason in REASONS:
                yield ClearExplanation(pod)

    def _is_ousted(self) -> bool:
        if self._view.settings.observe or not (self.booking and self.replica):
            return False
        return bool(self.replica.preempted_by or self.booking.decision.timed_out)

    def _is_hall_older(self) -> bool:
        return self.booking is not None and self._view.hall.asked_at < self.booking.seen_at

    def _drain(self) -> str | None:
        for shard in self.replica.shards if self.replica else ():
            for domain in (one for one in self._view.hall.domains(shard.node) if one.drain):
                reasons = [hold.reason for hold in domain.holds if hold.drain and hold.reason]
                return ": ".join([f"{domain.domain} is being drained", *reasons[:1]])
        return None

    def _has_other_nodes(self) -> bool:
        """Whether its replacement may now have other nodes than its spec lists."""
        try:
            spec, _ = specs.spec_of(self.name, "anyone", [*map(self._view.member, self.pods)])
        except InvalidRequest:
            return False
        booked = self.booking.decision.spec if self.booking else None
        return specs.node_lists(msgspec.to_builtins(spec)) != specs.node_lists(booked or {})

    def _why_unbound(self, pod: Pod) -> str | None:
        """A scheduler that is only slow, or down, is no reason."""
        seconds = self._view.settings.bind_seconds
        if pod.spec.node_name or pod.grant is None or (refusal := pod.unschedulable) is None:
            return None
        if datetime.now(UTC).timestamp() - pod.grant.time.timestamp() < seconds:
            return None
        self._view.fit.note_unbound(pod)
        return f"it could not be bound to {pod.node} within {format_seconds(seconds)}: {refusal}"

    def _vacancies(self, replica: Replica) -> list[Shard] | None:
        """None if some pod has no shard."""
        left: dict[str, list[Shard]] = {}
        for shard in replica.shards:
            left.setdefault(shard.node, []).append(shard)
        for pod in sorted(self.pods, key=lambda pod: not self.cards[pod.uid].allocated):
            there = left.get(pod.node, [])
            if not (fitting := [one for one in there if self._holds(one, self.cards[pod.uid])]):
                return None
            there.remove(min(fitting, key=lambda one: abs(one.cpus * 1000 - pod.requests["cpu"])))
        return [shard for shards in left.values() for shard in shards]

    def _holds(self, shard: Shard, cards: Cards) -> bool:
        booked = {card.id for card in shard.gpus}
        present = self._view.heartbeats.cards(shard.node) or booked
        return len(booked) == cards.count and {*cards.allocated} & present <= booked <= present
