"""Books pods where they are: those that came with no gate, and those whose record is wrong."""

import asyncio
import time
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from msgspec.structs import asdict, replace

from wattshed import (
    AdoptedReplica,
    AdoptedShard,
    Adoption,
    Client,
    Decision,
    InvalidRequest,
    Update,
    WattshedError,
)
from wattshed.messages import CardStatus, WorkloadRef
from wattshed.units import parse_seconds
from wattshed_services.front_end.naming import IMMOVABLE
from wattshed_services.kubernetes import specs
from wattshed_services.kubernetes.notices import Notices
from wattshed_services.kubernetes.pods import GATE
from wattshed_services.kubernetes.running import Running
from wattshed_services.kubernetes.specs import Member
from wattshed_services.kubernetes.view import View
from wattshed_services.runtime.logs import get_logger

log = get_logger(__name__)

_NODES_ASKED_SINGLY = 16
_AT_ONCE = 64
_TRIES = 3


class Adopter:
    """Whatever is wrong with a pod, its watts must count, so each obstacle has a way round."""

    def __init__(self, client: Client, view: View, notices: Notices) -> None:
        self._client, self._view, self._notices = client, view, notices
        self._cards: dict[str, tuple[CardStatus, ...]] = {}
        self._taken: set[tuple[str, str]] = set()
        self._slots = asyncio.Semaphore(_AT_ONCE)

    async def adopt(self, workloads: Sequence[Running]) -> int:
        """Gives how many it booked. It raises `Unavailable` if that is not known of them all."""
        known = self._view.hall.nodes
        left = [one for one in workloads if all(pod.node in known for pod in one.pods)]
        booked = 0
        for tries_left in reversed(range(_TRIES)):
            await self._list_cards({pod.node for one in left for pod in one.pods})
            tries = (self._adopt(one, is_last_try=not tries_left) for one in left)
            outcomes = await asyncio.gather(*tries, return_exceptions=True)
            for one, outcome in zip(left, outcomes, strict=True):
                if isinstance(outcome, WattshedError):
                    raise outcome
                if isinstance(outcome, BaseException):
                    log.error("cannot adopt", workload=one.name, exc_info=outcome)
            booked += outcomes.count(True)
            left = [one for one, outcome in zip(left, outcomes, strict=True) if outcome is None]
        return booked

    async def _list_cards(self, nodes: set[str]) -> None:
        domains = [f"node:{n}" for n in nodes] if len(nodes) <= _NODES_ASKED_SINGLY else [None]
        listed = [node for domain in domains for node in await self._client.nodes(domain)]
        self._cards, self._taken = {node.name: node.gpus for node in listed}, set()

    async def _adopt(self, running: Running, *, is_last_try: bool) -> bool | None:
        """Whether it is booked anew, or None if the line was granted its cards meanwhile."""
        members = [self._view.member(pod) for pod in running.pods]
        cards = {m.pod.uid: self._choose(running.name, m) for m in members}
        first, faults = running.pods[0], []
        if any(len(cards[member.pod.uid]) < member.cards.count for member in members):
            fault = "Wattshed finds too few free cards on its node, so not all its watts count"
            await self._notices.warn(first, "WattshedUnderbooked", fault)
        if not running.replica and _is_booked_so(running, members, cards):
            return False
        leaving = self._superseded(running, members, cards)
        for plain, with_host in ((False, True), (False, False), (True, True), (True, False)):
            try:
                adoption = self._adoption(running, members, cards, plain, with_host)
                refs = tuple(WorkloadRef(one.workload, one.uid) for one in leaving)
                async with self._slots:
                    decision = await self._client.adopt(replace(adoption, supersedes=refs))
            except InvalidRequest as error:
                if error.code == "conflict":  # the stream of changes is behind
                    return False
                faults.append(error.message)
                continue
            if decision.accepted:
                await self._booked(running, decision, leaving, faults[:1])
                return True
            if decision.rejections[0].reason == "gpu" and not is_last_try:
                return None
            faults.append(decision.rejections[0].message)
        await self._notices.warn(first, "WattshedUnbooked", f"its watts do not count: {faults[-1]}")
        return False

    async def _booked(
        self, running: Running, decision: Decision, leaving: list[Decision], faults: list[str]
    ) -> None:
        view, first = self._view, running.pods[0]
        for old in leaving:
            view.bookings.released(old)
        view.bookings.answered(decision)
        if not running.replica:
            view.adopted_at = time.monotonic()
        for fault in faults:
            message = f"Wattshed counts its cards, but not all else that it asks for: {fault}"
            await self._notices.warn(first, "WattshedAdopted", message)
        if not (running.booking or first.grant or view.settings.observe):
            message = f"it came without the gate {GATE}, so no cap, hold or quota was checked"
            await self._notices.warn(first, "WattshedAdopted", message)

    def _adoption(
        self,
        running: Running,
        members: Sequence[Member],
        cards: dict[str, list[CardStatus]],
        plain: bool,
        with_host: bool,
    ) -> Adoption:
        settings = self._view.settings
        spec, ranked = specs.spec_of(running.name, settings.name, members, plain=plain)
        if running.is_immovable:
            spec = replace(spec, selector=IMMOVABLE, break_first=False)
        if settings.observe or running.pods[0].belongs_to_its_node:
            spec = replace(spec, preemptible=False, time_limit=None)
        if spec.time_limit is not None:
            now = datetime.now(UTC)
            began = min(pod.status.start_time or now for pod in running.pods)
            left = parse_seconds(spec.time_limit) - (now - began).total_seconds()
            spec = replace(spec, time_limit=max(round(left), 1))
        shards = []
        for member in ranked:
            _, cpus, memory = member.amounts if with_host else (0, 0, 0)
            ids = tuple(card.id for card in cards[member.pod.uid])
            shards.append(AdoptedShard(member.pod.node, None, ids, cpus, f"{memory}B"))
        is_ready = all(pod.is_ready for pod in running.pods)
        replica = AdoptedReplica(tuple(shards), state="ready" if is_ready else "placed")
        return Adoption(running.name, replicas=(replica,), spec=Update(**asdict(spec)))

    def _choose(self, name: str, member: Member) -> list[CardStatus]:
        """Its own cards if they are known, else any: first those that nobody has to give up."""
        node, wanted = member.pod.node, member.cards
        present = self._view.heartbeats.cards(node)

        def is_available(card: CardStatus) -> bool:
            is_unused = card.workloads or not card.healthy or card.free == card.shares
            has_no_tenant = all(one == name or self._is_idle(one) for one in card.workloads)
            return bool(is_unused) and has_no_tenant and (node, card.id) not in self._taken

        def preference(card: CardStatus) -> tuple[bool, ...]:
            return (
                *(card.id not in wanted.allocated, card.id not in present, card.mig != wanted.mig),
                *(name not in card.workloads, not card.healthy, bool(card.workloads)),
            )

        available = filter(is_available, self._cards.get(node, ()))
        chosen = sorted(available, key=preference)[: wanted.count]
        self._taken.update((node, card.id) for card in chosen)
        return chosen

    def _is_idle(self, name: str) -> bool:
        """Whether it is ours, and its pods have gone or have yet to be pinned."""
        return name in self._view.bookings.by_name and not self._view.pods(name)[0]

    def _superseded(
        self, running: Running, members: Sequence[Member], cards: dict[str, list[CardStatus]]
    ) -> list[Decision]:
        holders = {name for one in members for c in cards[one.pod.uid] for name in c.workloads}
        bookings = map(self._view.bookings.by_name.get, holders | {running.name})
        return [booking.decision for booking in bookings if booking]


def _is_booked_so(
    running: Running, members: Sequence[Member], cards: dict[str, list[CardStatus]]
) -> bool:
    """Where the right cards cannot be had, adopting again would change nothing."""

    def booked() -> Iterator[tuple[str, list[str]]]:
        for replica in running.booking.decision.replicas if running.booking else ():
            yield from ((s.node, sorted(card.id for card in s.gpus)) for s in replica.shards)

    wanted = ((m.pod.node, sorted(card.id for card in cards[m.pod.uid])) for m in members)
    return sorted(booked()) == sorted(wanted)
