"""Keeps Wattshed's record of the jobs that run, on their exact cards."""

import math
from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from wattshed import (
    AdoptedReplica,
    AdoptedShard,
    Adoption,
    Client,
    Decision,
    InvalidRequest,
    NodeStatus,
    Update,
)
from wattshed.messages import WorkloadRef
from wattshed.names import idle_booking
from wattshed_services.front_end.naming import IMMOVABLE
from wattshed_services.runtime.logs import get_logger
from wattshed_services.slurm.records import Job
from wattshed_services.slurm.settings import Settings

log = get_logger(__name__)

Cards = Mapping[str, Sequence[str]]
"""By node: the id of each card, in Slurm's order."""


class Books:
    """`uncertain` are the nodes with a job that is not booked exactly, which count as full.

    Under power control, a job may start on an open node's idle cards at any moment. They are
    booked too, as `idle/NODE`, or their watts would be steered to the busy ones.
    """

    def __init__(self, client: Client, settings: Settings) -> None:
        self.booked: dict[str, Decision] = {}
        self.uncertain: set[str] = set()
        self._client, self._settings = client, settings
        self._holders: dict[tuple[str, str], str] = {}
        self._warned: set[str] = set()
        self._kept: list[NodeStatus] = []

    def name_of(self, job: Job) -> str:
        """A job that was requeued runs under a new name."""
        return f"{self._settings.name}/{job.id}" + f".{job.restart_cnt}" * bool(job.restart_cnt)

    def idle_name(self, node: str) -> str:
        return idle_booking(self._settings.name, node)

    def idle_cards(self, node: str) -> set[str]:
        return {card for _, card in _held(self.booked.get(self.idle_name(node)))}

    async def follow(self, jobs: Sequence[Job], cards: Cards, now: float) -> None:
        """Adoptions come before releases, so that at no moment too little counts."""
        listed = await self._client.workloads(self._settings.name)
        self.booked = {decision.workload: decision for decision in listed}
        self._holders = {held: one.workload for one in listed for held in _held(one)}
        live = {self.name_of(job): job for job in jobs if job.is_running or job.is_completing}
        running = {name for name, job in live.items() if job.is_running}
        self.uncertain, self._warned = set(), self._warned & live.keys()
        for name in (name for name in live if name in running):
            if not await self._book(name, live[name], cards, running, now):
                self.uncertain.update(live[name].hosts)
        for name in live.keys() - running - self.booked.keys():
            self.uncertain.update(live[name].hosts)
        ended = {n for n in self.booked if n not in live and not n.startswith(self.idle_name(""))}
        await self._book_idle(cards, ended)
        await self._release(ended & self.booked.keys())

    async def keep_idle(self, nodes: Iterable[NodeStatus], cards: Cards) -> bool:
        """Book the idle cards of just these nodes from now on. Says whether any were given up."""
        self._kept = list(nodes)
        await self._book_idle(cards, set())
        names = {self.idle_name(node.name) for node in self._kept}
        closed = [n for n in self.booked if n.startswith(self.idle_name("")) and n not in names]
        await self._release(closed)
        return bool(closed)

    def shed(self, jobs: Iterable[Job]) -> list[Job]:
        """The running jobs that Wattshed has asked to stop, and that the site lets it."""

        def is_asked(job: Job) -> bool:
            decision = self.booked.get(self.name_of(job))
            return decision is not None and any(one.preempted_by for one in decision.replicas)

        return [
            job for job in jobs if job.is_running and self._is_preemptible(job) and is_asked(job)
        ]

    async def reconsider(self, job: Job, cards: Cards, now: float) -> None:
        """Book it afresh. Wattshed asks it to stop again only if that is still needed."""
        name = self.name_of(job)
        await self._book(name, job, cards, {name}, now, afresh=True)

    async def _book_idle(self, cards: Cards, ended: set[str]) -> None:
        ours = f"{self._settings.name}/"
        for node in self._kept:
            name = self.idle_name(node.name)
            others = {c.id for c in node.gpus if any(not n.startswith(ours) for n in c.workloads)}
            holders = {c: self._holders.get((node.name, c), name) for c in cards.get(node.name, ())}
            idle = [
                c for c, by in holders.items() if (by == name or by in ended) and c not in others
            ]
            if set(idle) == self.idle_cards(node.name):
                continue
            if not idle:
                await self._release([name])
                continue
            spec = Update(name, gpus=len(idle), selector=IMMOVABLE)
            shard = AdoptedShard(node.name, gpus=tuple(idle))
            await self._adopt(spec, [shard], {holders[card] for card in idle})

    def _is_preemptible(self, job: Job) -> bool:
        is_marked = bool({job.qos, job.partition} & self._settings.preemptible)
        return is_marked and job.requeue and not self._settings.observe

    async def _book(
        self, name: str, job: Job, cards: Cards, running: set[str], now: float, afresh: bool = False
    ) -> bool:
        """Whether it is booked exactly."""
        indexes = job.cards
        if indexes is None or any(i >= len(cards.get(n, ())) for n in indexes for i in indexes[n]):
            return self._fail(name, "its GPUs cannot be matched to the cards of its nodes")
        cpus = math.floor(1000 * job.total_cpus / len(indexes)) / 1000 if indexes else 0
        shards = [
            AdoptedShard(node, None, tuple(cards[node][i] for i in on_it), cpus)
            for node, on_it in indexes.items()
        ]
        if not shards or (not afresh and self._is_booked(name, job, shards, now)):
            return True
        holders = (self._holders.get((s.node, str(card))) for s in shards for card in s.gpus)
        leaving = {holder for holder in holders if holder and holder not in running}
        spec = Update(
            name,
            shards=len(shards),
            gpus=max(len(shard.gpus) for shard in shards) or None,
            cpus=cpus,
            selector=IMMOVABLE,
            preemptible=self._is_preemptible(job),
            user=job.user_name or None,
        )
        if 1 < (left := job.ends - now) < job.seconds + 60 < math.inf and spec.preemptible:
            spec = replace(spec, time_limit=min(math.ceil(left), 10**8))  # it may end before a cap
        # An account that is no team falls to the default one, and its watts still count.
        for team in dict.fromkeys((job.account or None, None)):
            if not (fault := await self._adopt(replace(spec, team=team), shards, leaving)):
                return True
        if name not in self.booked:  # discovery may count fewer cores than Slurm does
            await self._adopt(spec, [replace(shard, cpus=0) for shard in shards], leaving)
        return self._fail(name, fault or "")

    def _is_booked(self, name: str, job: Job, shards: list[AdoptedShard], now: float) -> bool:
        if (decision := self.booked.get(name)) is None or not decision.replicas:
            return False
        if decision.timed_out and job.ends > now + 1:  # its limit was raised
            return False
        if bool((decision.spec or {}).get("preemptible")) != self._is_preemptible(job):
            return False
        booked = [(s.node, {c.id for c in s.gpus}, s.cpus) for s in decision.replicas[0].shards]
        return booked == [(shard.node, set(shard.gpus), shard.cpus) for shard in shards]

    async def _adopt(
        self, spec: Update, shards: Sequence[AdoptedShard], leaving: Iterable[str]
    ) -> str | None:
        """Gives why not, if it could not."""
        old = [self.booked[name] for name in {spec.name, *leaving} if name in self.booked]
        try:
            decision = await self._client.adopt(
                Adoption(
                    spec.name,
                    replicas=(AdoptedReplica(tuple(shards)),),
                    spec=replace(spec, owner=self._settings.name),
                    supersedes=tuple(WorkloadRef(one.workload, one.uid) for one in old),
                )
            )
        except InvalidRequest as error:
            return error.message
        if not decision.accepted:
            return decision.rejections[0].message
        for one in old:
            self._forget(one.workload)
        self.booked[spec.name] = decision
        self._holders.update(dict.fromkeys(_held(decision), spec.name))
        return None

    async def _release(self, names: Iterable[str]) -> None:
        for name in names:
            await self._client.release(self.booked[name])
            self._forget(name)

    def _forget(self, name: str) -> None:
        for held in _held(self.booked.pop(name)):
            self._holders.pop(held, None)

    def _fail(self, name: str, cause: str) -> bool:
        if name not in self._warned:
            self._warned.add(name)
            log.warning("cannot book a job, so its nodes count as full", workload=name, cause=cause)
        return False


def _held(decision: Decision | None) -> list[tuple[str, str]]:
    shards = (s for replica in decision.replicas for s in replica.shards) if decision else ()
    return [(shard.node, card.id) for shard in shards for card in shard.gpus]
