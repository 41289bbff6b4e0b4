"""Brings Kubernetes and Wattshed into agreement, a round at a time.

A round first books every pod that has a node, so that no grant is pinned while watts are in use
that Wattshed does not know of. It then plans for some workloads, and takes their steps together.
Nothing is remembered of a step that fails: the next sweep plans it again.
"""

import asyncio
import contextlib
import itertools
import time
from collections.abc import Iterable, Iterator

from wattshed import Client, WattshedError
from wattshed_services.kubernetes.acting import Actor
from wattshed_services.kubernetes.adopting import Adopter
from wattshed_services.kubernetes.api import Api, ApiError
from wattshed_services.kubernetes.election import Election
from wattshed_services.kubernetes.granting import Granting
from wattshed_services.kubernetes.notices import Notices
from wattshed_services.kubernetes.running import Running
from wattshed_services.kubernetes.steps import Place, Recheck, Release, Step
from wattshed_services.kubernetes.view import View
from wattshed_services.kubernetes.waiting import Waiting
from wattshed_services.runtime.logs import get_logger
from wattshed_services.runtime.tasks import together

log = get_logger(__name__)

_IN_A_ROUND = 64
_SWEPT_A_SECOND = 500
"""A larger cluster is swept less often."""


class Agenda:
    """The workloads to look at: those that have changed, and then those that a sweep has left."""

    def __init__(self) -> None:
        self.changed: dict[str, None] = {}
        self.unaudited: set[str] = set()
        self.unswept: dict[str, None] = {}
        self.has_news = asyncio.Event()

    def note(self, name: str) -> None:
        self.changed[name] = None
        self.unaudited.add(name)
        self.has_news.set()

    def take(self) -> list[str]:
        """A quarter of a round is the sweep's, so that no stream of changes starves it."""
        changed = list(itertools.islice(self.changed, _IN_A_ROUND * 3 // 4))
        swept = itertools.islice(self.unswept, _IN_A_ROUND - len(changed))
        names = list(dict.fromkeys([*changed, *swept]))
        for name in names:
            self.changed.pop(name, None)
            self.unswept.pop(name, None)
        return names


class Reconciler:
    def __init__(
        self, client: Client, api: Api, view: View, agenda: Agenda, election: Election
    ) -> None:
        self._view, self._agenda, self._election = view, agenda, election
        self._notices = Notices(api, view.cluster.pods, is_silent=view.settings.observe)
        self._adopter = Adopter(client, view, self._notices)
        self._actor = Actor(client, api, view, self._notices)
        self.counts = self._actor.counts
        self._sweep_at = 0.0
        self._audited: object = None
        self._warned: object = None
        self._resting: set[str] = set()
        """Those that were given back or adopted, which is done once in a sweep and no more."""

    async def round(self) -> None:
        view, agenda = self._view, self._agenda
        await view.hall.refresh()
        await view.hall.tidy()
        if not agenda.unswept and time.monotonic() >= self._sweep_at:
            await self._begin_sweep()
        names = agenda.take()
        await self._audit(names)
        if not (self._election.is_leader and view.cluster.synced and view.bookings.synced):
            return
        granting = Granting(view)
        plans = [(name, self._plan(name, granting)) for name in names]
        await together(self._take(name, step) for name, plan in plans for step in plan)

    def stand_by(self) -> None:
        """If it comes to lead, it will look at everything afresh."""
        self._agenda.changed.clear()
        self._agenda.unaudited.clear()
        if self._audited is not None:
            self._audited = None
            self._view.bookings.forget_what_was_asked()

    def _names(self) -> list[str]:
        view = self._view
        return list(dict.fromkeys([*view.cluster.by_workload.keys(), *view.bookings.by_name]))

    async def _begin_sweep(self) -> None:
        view, cluster = self._view, self._view.cluster
        view.bookings.drop_unconfirmed()
        view.fit.forget_old()
        self.counts["sweeps"] += 1
        self._resting.clear()
        self._agenda.unswept = names = dict.fromkeys(self._names())
        pause = max(view.settings.sweep_seconds, len(names) / _SWEPT_A_SECOND)
        self._sweep_at = time.monotonic() + pause
        nodes = list(cluster.nodes.items.values())
        self._notices.keep_only(
            {one.metadata.uid for one in (*cluster.pods.items.values(), *nodes)}
        )
        if self._warned != view.eligibility.version:
            self._warned = view.eligibility.version
            await together(
                self._notices.warn(node, "WattshedNode", warning)
                for node in nodes
                for warning in view.hall.warnings(node)
            )

    async def _audit(self, names: Iterable[str]) -> None:
        view, agenda = self._view, self._agenda
        if self._audited != (version := (view.hall.version, view.heartbeats.version)):
            self._audited = version
            agenda.unaudited.update(self._names())
        due, agenda.unaudited = agenda.unaudited.union(names), set()
        try:
            wrong = [running for name in due if (running := self._to_adopt(name))]
            self._resting.update(running.name for running in wrong if running.replica)
            if adopted := await self._adopter.adopt(wrong):
                self.counts["adopted"] += adopted
                await view.hall.refresh_domains()
        except WattshedError:
            agenda.unaudited |= due
            view.hall.is_stale = True
            raise

    def _to_adopt(self, name: str) -> Running | None:
        with self._alone(name):
            if pods := self._view.pods(name)[0]:
                running = Running(self._view, name, pods)
                if running.needs_adoption and not (running.replica and name in self._resting):
                    return running
        return None

    def _plan(self, name: str, granting: Granting) -> list[Step]:
        view = self._view
        booking, (placed, gated) = view.bookings.by_name.get(name), view.pods(name)
        steps: list[Step] = []
        with self._alone(name):
            running = Running(view, name, placed) if placed else None
            if running and not running.is_ours:
                running = None
            steps += running.steps() if running else ()
            if gated and not view.settings.observe:
                steps += Waiting(view, name, granting, running).steps(gated)
            elif booking and not running:
                steps.append(Release(booking.decision))
        if any(isinstance(step, Release) and step.cause for step in steps):
            self._resting.add(name)
        return [step for step in steps if not (isinstance(step, Place) and name in self._resting)]

    async def _take(self, name: str, step: Step) -> None:
        with self._alone(name):
            await self._actor.take(step)
        if isinstance(step, Recheck):
            self._agenda.note(name)

    @contextlib.contextmanager
    def _alone(self, name: str) -> Iterator[None]:
        """What goes wrong with one workload holds up no other."""
        try:
            yield
        except (ApiError, WattshedError) as error:
            if not (
                error.is_outdated if isinstance(error, ApiError) else error.code == "making_room"
            ):
                self.counts["failed"] += 1
                log.warning("a step failed", workload=name, cause=error.message)
        except Exception:
            self.counts["failed"] += 1
            log.exception("failed on a workload", workload=name)
