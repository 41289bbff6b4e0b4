"""`wattshed serve kubernetes`."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

from lightkube.config.kubeconfig import SingleConfig
from prometheus_client import Metric

from wattshed import Client, Unavailable
from wattshed._transport.bus import Bus
from wattshed.messages.inventory import HEARTBEAT_SECONDS
from wattshed_services.front_end.heartbeats import Heartbeats
from wattshed_services.kubernetes.api import Api, load_config
from wattshed_services.kubernetes.bookings import Bookings
from wattshed_services.kubernetes.cluster import Cluster
from wattshed_services.kubernetes.election import Election
from wattshed_services.kubernetes.hall import Hall
from wattshed_services.kubernetes.reconciler import Agenda, Reconciler
from wattshed_services.kubernetes.settings import Settings
from wattshed_services.kubernetes.view import View
from wattshed_services.runtime import metrics
from wattshed_services.runtime.logs import get_logger
from wattshed_services.runtime.tasks import race

log = get_logger(__name__)

_CALL_SECONDS = 5
_POLL_SECONDS = 0.1


class FrontEnd:
    """It keeps nothing of its own: at any start it reads both sides, and carries on."""

    def __init__(self, bus: Bus, config: SingleConfig, settings: Settings) -> None:
        self.ready = asyncio.Event()
        self._bus, self._settings = bus, settings
        self._client = client = Client(bus.options, timeout=_CALL_SECONDS, who=settings.name)
        self._api = api = Api(config)
        self._agenda = agenda = Agenda()
        cluster = Cluster(api, settings, agenda.note)
        heartbeats = Heartbeats(bus, settings.name)
        hall = Hall(client, cluster, heartbeats, settings.name)
        bookings = Bookings(client, settings.name, agenda.note)
        self.view = View(settings, cluster, bookings, heartbeats, hall)
        self._election = Election(api, f"wattshed-{settings.name}", settings.lease_seconds)
        self._reconciler = Reconciler(client, api, self.view, agenda, self._election)
        self.counts = self._reconciler.counts

    async def run(self) -> None:
        view = self.view
        log.info("watching", server=self._api.server, observe=self._settings.observe)
        async with self._api, self._client, view.hall.listening(self._bus):
            await race(
                *(informer.run() for informer in view.cluster.informers),
                view.heartbeats.run(),
                self._take_inventory(),
                view.bookings.follow(),
                view.bookings.follow_the_line(self._settings.sweep_seconds),
                self._election.run(),
                self._work(),
            )

    async def metrics(self) -> list[Metric]:
        pods = metrics.gauges("kubernetes_pods", "Pods that Wattshed books or gates.", "state")
        cluster, states = self.view.cluster, Counter(gated=0, pinned=0, bound=0, ungated=0)
        for name in cluster.by_workload.keys():  # noqa: SIM118
            for pod in cluster.by_workload[name]:
                granted = "bound" if pod.spec.node_name else "pinned"
                states["gated" if pod.is_gated else granted if pod.grant else "ungated"] += 1
        for state, count in states.items():
            pods.add_metric([state], count)
        actions = (([action], count) for action, count in self.counts.items())
        return [
            pods,
            metrics.gauge(
                "kubernetes_leader", "1 for the copy that acts.", self._election.is_leader
            ),
            metrics.counters(
                "kubernetes_actions", "What the front end has done.", ["action"], actions
            ),
        ]

    async def _take_inventory(self) -> None:
        while True:
            if self.view.cluster.synced:
                self.view.hall.take_inventory()
            await asyncio.sleep(_POLL_SECONDS)

    async def _work(self) -> None:
        await self._meet_the_nodes()
        view, agenda = self.view, self._agenda
        while True:
            is_synced = view.cluster.synced and view.bookings.synced
            (self.ready.set if is_synced else self.ready.clear)()
            if not (is_synced and self._election.is_leader):
                if not self._election.is_leader:
                    self._reconciler.stand_by()
                await asyncio.sleep(_POLL_SECONDS)
                continue
            agenda.has_news.clear()
            try:
                await self._reconciler.round()
            except Unavailable as error:
                log.warning("waiting for the cell", cause=error.message)
                await asyncio.sleep(1)
            await asyncio.sleep(0)
            if not (agenda.changed or agenda.unswept):
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_POLL_SECONDS):
                        await agenda.has_news.wait()

    async def _meet_the_nodes(self) -> None:
        """A rack's draw is not known until its nodes are, but one bad node must not stop all."""
        view = self.view
        while not view.cluster.synced:  # noqa: ASYNC110
            await asyncio.sleep(_POLL_SECONDS)
        await self._read_the_hall()
        view.heartbeats.begin(view.hall.nodes.values())
        deadline = time.monotonic() + 1.5 * HEARTBEAT_SECONDS
        while time.monotonic() < deadline:
            if all(map(view.hall.is_heard, view.cluster.nodes.items)):
                return
            await asyncio.sleep(_POLL_SECONDS)
            await self._read_the_hall()

    async def _read_the_hall(self) -> None:
        while True:
            try:
                return await self.view.hall.refresh()
            except Unavailable as error:
                log.warning("waiting for the cell", cause=error.message)


def prepare(kubeconfig: Path | None, settings: Settings) -> Callable[[Bus], FrontEnd]:
    """Read the configuration, so that a mistake is told before any bus is met."""
    return partial(FrontEnd, config=load_config(kubeconfig), settings=settings)
