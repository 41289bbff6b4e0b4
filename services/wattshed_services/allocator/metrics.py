"""What an allocator counts, and what its leader knows of the hall."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterable
from datetime import UTC, datetime

from prometheus_client import Metric

from wattshed.errors import WattshedError
from wattshed.messages import Decision, DomainStatus, HoldStatus, Listing
from wattshed_services.allocator.engine.handlers import listings, liveness
from wattshed_services.allocator.engine.handlers.leader import LeaderState
from wattshed_services.allocator.gpu_metrics import of_gpus
from wattshed_services.allocator.line_metrics import LineTally, of_the_line
from wattshed_services.allocator.reporting import DECIDING, main_reason, outcome_of
from wattshed_services.allocator.term import Term
from wattshed_services.allocator.work import Work
from wattshed_services.runtime.metrics import Durations, counters, gauge, gauges

_DOMAINS_IN_A_TURN = 200


def _has_begun(holds: Iterable[HoldStatus]) -> bool:
    return any(hold.has_begun(datetime.now(UTC)) for hold in holds)


def _scheduled_drains(domain: DomainStatus) -> Iterable[HoldStatus]:
    return (hold for hold in domain.holds if hold.drain and hold.start)


# A domain has no series where the value is None.
_OF_A_DOMAIN: dict[str, tuple[str, Callable[[DomainStatus], float | None]]] = {
    "planned_watts": ("Planned draw, with other load.", lambda d: d.planned_watts),
    "counted_watts": ("Planned draw plus the measured excess.", lambda d: d.counted_watts),
    "limit_watts": ("The cap less the margin.", lambda d: d.limit_watts),
    "steered_watts": (
        "What power limits allow above the floors.",
        lambda d: d.steered_watts if d.control else None,
    ),
    "over_watts": (
        "What it may draw over its limit, with power limits as they are.",
        lambda d: None if d.limit_watts is None else d.over_watts,
    ),
    "timed_cap": ("1 while a timed cap has started.", lambda d: _has_begun(d.timed_caps) or None),
    "window_replicas": (
        "Replicas that are still there, though a scheduled drain's window has opened.",
        lambda d: d.drain.remaining if d.drain and _has_begun(_scheduled_drains(d)) else None,
    ),
    "measured_watts": ("The last reading of the domain's own meter.", lambda d: d.measured_watts),
    "reading_age_seconds": ("The age of that reading.", lambda d: d.reading_age_seconds),
    "stale": ("1 while a meter that feeds the domain is stale.", lambda d: d.stale or None),
    "held": ("1 while a hold closes the domain.", lambda d: d.held or None),
    "drain_replicas": (
        "Replicas that have yet to leave.",
        lambda d: d.drain.remaining if d.drain else None,
    ),
    "drain_blocked": (
        "1 while a replica that is to leave has nowhere to go.",
        lambda d: d.drain.state == "blocked" if d.drain else None,
    ),
}


class Tally:
    """Of the work that this process has finished, in all its terms."""

    def __init__(self) -> None:
        self.appends = Durations("ledger_append_duration_seconds", "Of one group commit.")
        self._line = LineTally()
        self._commands = self._bad_reports = 0
        self._requests = Durations(
            "request_duration_seconds",
            "From a request's arrival to its reply, with the wait for the ledger.",
            "subject",
        )
        # At zero from the start, as Prometheus takes no rate from a series' first value.
        self._decisions = Counter({(name, "accepted", ""): 0 for name in DECIDING.values()})

    def count(self, work: Work, seconds: float) -> None:
        self._line.count(work.output)
        self._commands += len(work.output.commands)
        self._bad_reports += work.bad_reports
        if work.route is None:
            return
        self._requests.add(seconds, work.route.path)
        if not work.is_copy and (operation := DECIDING.get(work.route.path)):
            if isinstance(work.reply, WattshedError):
                self._decisions[operation, "error", work.reply.code] += 1
            elif isinstance(work.reply, Decision) and not work.reply.accepted:
                self._decisions[operation, outcome_of(work.reply), main_reason(work.reply)] += 1
            else:
                self._decisions[operation, "accepted", ""] += 1

    def families(self) -> list[Metric]:
        return [
            counters(
                "decisions",
                "Answers to requests for room, and the main reason of each refusal.",
                ["operation", "outcome", "reason"],
                self._decisions.items(),
            ),
            self._requests.family(),
            self.appends.family(),
            *self._line.families(),
            counters("limit_commands", "Sent to hosts, with repeats.", [], [((), self._commands)]),
            counters("bad_card_reports", "Dropped as untrue.", [], [((), self._bad_reports)]),
        ]


async def of_leadership(term: Term | None) -> list[Metric]:
    """A standby tells nothing of the hall, so that each series has one source."""
    families = [
        gauge("leader", "1 in the allocator that decides, and 0 in a standby.", bool(term)),
        gauge("queue_depth", "Requests that are not yet answered.", term.depth if term else 0),
    ]
    if term:
        families += _of_the_cell(term.engine.leader)
        text = "1 while the stored ledger would not replay, and is being rewritten."
        families.append(gauge("ledger_damaged", text, bool(term.fault)))
        if liveness.startup_complete(term.engine.leader):
            families += of_the_line(term.engine.leader)
            families += of_gpus(term.engine.leader)
            families += await of_domains(term.engine.leader)
    return families


def _of_the_cell(leader: LeaderState) -> list[Metric]:
    state = leader.state
    nodes = gauges("nodes", "Nodes by state.", "state")
    states = Counter(node.state for node in state.nodes.values())
    for name in ("ready", "unheard", "lost"):
        nodes.add_metric([name], states[name])
    meters = gauges("meters", "Meters by the freshness of their last reading.", "state")
    stale = sum(meter.stale for meter in state.meters)
    meters.add_metric(["fresh"], state.meters.count - stale)
    meters.add_metric(["stale"], stale)
    control, hosts = (
        leader.control,
        gauges("limit_hosts", "Hosts that offer power limits.", "state"),
    )
    hosts.add_metric(["confirmed"], len(control.hosts) - len(control.unconfirmed))
    hosts.add_metric(["unconfirmed"], len(control.unconfirmed) - len(control.ignoring))
    hosts.add_metric(["ignoring"], len(control.ignoring))
    return [
        hosts,
        gauge("epoch", "Rises by one with each change of leader.", state.epoch.number),
        gauge("workloads", "Workloads that are placed or waiting.", len(state.workloads)),
        gauge(
            "store_filling",
            "1 while the store is near a limit.",
            bool(leader.surroundings.store_warning),
        ),
        gauge(
            "store_full",
            "1 while want of storage stops placements.",
            bool(leader.surroundings.store_shortage),
        ),
        nodes,
        meters,
    ]


async def of_domains(leader: LeaderState) -> list[Metric]:
    """Page by page, with decisions in between. A domain's own figures are of one moment."""
    columns = [
        (gauges(f"domain_{name}", text, "domain"), read)
        for name, (text, read) in _OF_A_DOMAIN.items()
    ]
    after: str | None = ""  # None would also ask for the warnings, which look at every node
    while after is not None:
        await asyncio.sleep(0)
        page = listings.domains(leader, Listing(after, _DOMAINS_IN_A_TURN))
        for family, read in columns:
            for domain in page.items:
                if (value := read(domain)) is not None:
                    family.add_metric([domain.domain], float(value))
        after = page.next
    return [family for family, _ in columns]
