"""A workload whose pods are gated: it joins the line, and once it is granted they are pinned."""

import contextlib
from collections.abc import Iterator, Sequence

from wattshed import Decision, Shard, Workload
from wattshed.errors import InvalidRequest
from wattshed_services.kubernetes import annotations, specs
from wattshed_services.kubernetes.bookings import Booking
from wattshed_services.kubernetes.claims import NotYetError
from wattshed_services.kubernetes.explanations import why_it_waits
from wattshed_services.kubernetes.granting import Granting, MisfitError
from wattshed_services.kubernetes.pods import GATE, Pod
from wattshed_services.kubernetes.running import Running
from wattshed_services.kubernetes.specs import Member
from wattshed_services.kubernetes.steps import Explain, Place, Release, Step
from wattshed_services.kubernetes.view import View


class Waiting:
    """`running` is the rest of its gang, if some of that has nodes already."""

    def __init__(self, view: View, name: str, granting: Granting, running: Running | None) -> None:
        self._view, self._name, self._granting, self._running = view, name, granting, running
        self._booking = view.bookings.by_name.get(name)

    def steps(self, pods: Sequence[Pod]) -> list[Step]:
        try:
            for pod in pods:
                if others := [gate.name for gate in pod.spec.scheduling_gates if gate.name != GATE]:
                    raise NotYetError(f"{pod.metadata.name} is still behind the gate {others[0]}")
            return list(self._of_gang(pods) if pods[0].gang else self._whole(pods))
        except NotYetError as error:
            steps: list[Step] = [_not_yet(pod, str(error)) for pod in pods]
        except InvalidRequest as error:
            steps = [Explain(pod, error.message, error.message, is_mistake=True) for pod in pods]
        if self._booking and not self._running:
            steps.append(Release(self._booking.decision))
        return steps + [step for pod in pods for step in self._granting.take_back(pod)]

    def _of_gang(self, pods: Sequence[Pod]) -> Iterator[Step]:
        cluster, first = self._view.cluster, pods[0]
        every = cluster.by_gang[first.metadata.namespace, first.gang]
        active = [pod for pod in every if pod.node and not pod.is_terminating]
        if cluster.is_apart(first):
            if active:
                yield from self._whole(pods)
            else:
                cluster.set_apart(first, False)
            return
        size = annotations.gang_size(pods)
        room = max(size - len(active) - sum(map(cluster.is_apart, every)), 0)
        for extra in pods[room:]:
            yield _not_yet(extra, f"its gang has its {size} pods already")
        if not (pods := pods[:room]):
            if self._booking and not self._running:
                yield Release(self._booking.decision)
        elif active or self._running:
            yield from self._late(pods)
        else:
            # A Job makes a failed member again, but none that has done its work.
            makers = {pod.controller.uid for pod in pods if pod.controller}
            done = (pod.controller for pod in every if pod.status.phase == "Succeeded")
            there = len(pods) + sum(maker.uid in makers for maker in done if maker)
            if there < size:
                raise NotYetError(f"its gang {first.gang} has {there} of its {size} pods")
            yield from self._whole(pods)

    def _late(self, pods: Sequence[Pod]) -> Iterator[Step]:
        """Members of a gang that has begun take its vacant shards, or else queue one by one."""
        running, booking = self._running, self._booking
        is_ending = running and any(pod.is_terminating for pod in running.pods)
        if running and (running.is_moving or all(pod.is_terminating for pod in running.pods)):
            raise NotYetError("the earlier pods of its gang are being stopped")
        vacant = list(running.vacant) if running else []
        for member in [self._view.member(pod) for pod in pods]:
            if booking and (steps := self._fill(booking, member, vacant)):
                yield from steps
            elif is_ending:
                yield _not_yet(member.pod, "an earlier pod of its gang has yet to end")
            else:
                self._view.cluster.set_apart(member.pod, True)

    def _fill(self, booking: Booking, member: Member, vacant: list[Shard]) -> list[Step]:
        for shard in filter(member.is_like, vacant):
            with contextlib.suppress(MisfitError):
                steps = self._granting.steps(booking, [(member, shard)])
                vacant.remove(shard)
                return steps
        return []

    def _whole(self, pods: Sequence[Pod]) -> Iterator[Step]:
        members = [self._view.member(pod) for pod in pods]
        spec, members = specs.spec_of(self._name, self._view.settings.name, members)
        booking = self._booking
        if booking and not _is_in_line(booking.decision):
            try:
                yield from self._granting.steps(booking, _shards(booking, spec, members))
            except MisfitError as error:
                yield Release(booking.decision, str(error))
            return
        for pod in pods:
            yield from self._granting.take_back(pod)
        if booking is None or booking.asked != spec:
            yield Place(spec, list(pods), booking.decision.uid if booking else None)
        else:
            decision = self._view.bookings.explained(booking.decision)
            for member in members:
                yield Explain(member.pod, *why_it_waits(decision, member.eligible), drifts=True)


def _is_in_line(decision: Decision) -> bool:
    return decision.waiting is not None and not decision.replicas


def _shards(booking: Booking, spec: Workload, members: list[Member]) -> list[tuple[Member, Shard]]:
    """A grant may be left from an earlier pod of the same name, or have been withdrawn."""
    replicas, asked = booking.decision.replicas, booking.asked
    if len(replicas) != 1 or replicas[0].state != "placed" or replicas[0].outdated:
        raise MisfitError("it was withdrawn, or used by an earlier pod")
    shards = sorted(replicas[0].shards, key=lambda shard: shard.rank)
    pairs = list(zip(members, shards, strict=False))
    is_as_asked = asked is None or specs.but_for_nodes(asked) == specs.but_for_nodes(spec)
    if not (is_as_asked and len(members) == len(shards) and all(m.is_like(s) for m, s in pairs)):
        raise MisfitError("its pods now ask for something else")
    return pairs


def _not_yet(pod: Pod, cause: str) -> Explain:
    return Explain(pod, f"Not yet in Wattshed's line: {cause}", "not yet")
