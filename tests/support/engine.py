"""An engine on a fake clock, audited after every step."""

from datetime import UTC, datetime

from tests.support.audit import Audit
from tests.support.limited_hosts import LimitAudit
from tests.support.line_audit import LineAudit
from wattshed import messages as m
from wattshed import subjects
from wattshed._input.strict import convert
from wattshed.errors import WattshedError
from wattshed_services.allocator.engine.engine import Engine
from wattshed_services.allocator.engine.io import (
    Continue,
    FacilityChanged,
    Request,
    Surroundings,
    Tick,
)
from wattshed_services.allocator.engine.model.format1 import RECORDS
from wattshed_services.allocator.engine.model.records import encode
from wattshed_services.allocator.engine.state import State
from wattshed_services.files.cluster import NodeEntry
from wattshed_services.store.facility import Change, FacilityState, stored_hold

START = datetime(2030, 1, 1, tzinfo=UTC).timestamp()
PLAIN = {"margin": 0, "node_watts": 1000, "gpu_watts": 300, "cpu_core_watts": 0}


def node(name, gpus=8, **more):
    """Eight 700 W cards unless told otherwise. Location keys become labels."""
    labels = {key: more.pop(key) for key in ("site", "room", "row", "rack", "pdu") if key in more}
    if isinstance(gpus, int):
        gpus = {"count": gpus, "model": "H100", "memory": "80GiB", "limit_watts": 700}
    entry = {"name": name, "cpus": 64, "memory": "512GiB", "gpus": gpus, "labels": labels} | more
    return convert(entry, NodeEntry).inventory()


def cards(*traits):
    return [{"id": f"cuda{i}", "model": "H100"} | one for i, one in enumerate(traits)]


def caps(**watts):
    """`caps(rack_r1=5000)` is the budget of rack:r1."""
    return {name.replace("_", ":", 1): {"cap_watts": cap} for name, cap in watts.items()}


def nodes_of(decision):
    return [shard.node for replica in decision.replicas for shard in replica.shards]


def shares_of(decision):
    return {card.id: card.share for card in decision.replicas[0].shards[0].gpus}


def reasons_of(decision):
    return [(r.reason, r.domain, r.nodes) for r in decision.rejections]


class Cell:
    """Nodes keep heartbeating as time passes, unless they are in `silent`."""

    records_history = False

    def __init__(self, *inventories, **facility):
        self.now = START
        self.inventories = {inventory.node: inventory for inventory in inventories}
        self.silent = set()
        self.ledger, self.events = [], []
        self.audit = Audit()
        self.limit_audit, self.commands = LimitAudit(self.audit), []
        self.hosts = self.limit_audit.hosts
        self.line_audit = LineAudit(self.audit)
        self.facility = FacilityState()
        self.engine = Engine(State(), "0", self.now, records_history=self.records_history)
        self.is_validated = False  # after each node, that would cost the square of their number
        self.apply(**facility)
        self.heartbeat()
        self.is_validated = True
        self.engine.state.validate(self.now)

    def ask(self, route, message):
        output = self.step(Request(route, message))
        while not output.answered:
            self.now += 0 if self.engine.is_busy else 0.25  # it waits for hosts
            output = self.step(Continue() if self.engine.is_busy else Tick())
        self.settle()
        if isinstance(output.reply, WattshedError):
            raise output.reply
        return output.reply

    def settle(self):
        """Let the line and steering have their rounds, but leave a long request to its test."""
        while self.engine.is_busy and not self.engine._jobs:
            self.step(Continue())

    def step(self, given):
        output = self.engine.step(given, self.now)
        self.ledger += output.records
        self.events += output.events
        self.audit.now = self.now
        for record in map(RECORDS.decode, output.records):
            self.line_audit.before(record, self.now)
            if booked := self.audit.follow(record):
                self.audit.check_bookings()
                if getattr(given, "route", None) is not subjects.ADOPT:
                    self.line_audit.after(record, booked)
                    self.limit_audit.check_booking({shard.node for shard in booked})
        self.commands += output.commands
        for command in output.commands:
            self.limit_audit.note_command(command)
            self.hosts[command.node].obey(command)
        for command in output.commands:
            self.report(command.node)
        if self.is_validated and (output.records or not isinstance(given, Request | Tick)):
            self.engine.state.validate(self.now)
        return output

    def report(self, name):
        if name not in self.silent:
            self.step(Request(subjects.CARDS, self.hosts[name].report()))

    def place(self, name="w", **spec):
        return self.ask(subjects.PLACE, convert({"name": name} | spec, m.Workload))

    def fits(self, **spec):
        return self.ask(subjects.DRY_RUN, convert({"name": "dry"} | spec, m.Workload)).accepted

    def release(self, name="w", uid=None):
        return self.ask(subjects.RELEASE, m.WorkloadRef(name, uid)).released

    def ready(self, name="w", replica=None):
        return self.ask(subjects.READY, m.Ready(name, replica=replica))

    def stopped(self, name="w", replica=None, force=False):
        return self.ask(subjects.STOPPED, m.Stopped(name, replica=replica, force=force))

    def scale(self, replicas, name="w", stop=()):
        return self.ask(subjects.SCALE, m.Scale(name, replicas=replicas, stop=tuple(stop)))

    def update(self, name="w", dry_run=False, **spec):
        route = subjects.TRY_UPDATE if dry_run else subjects.UPDATE
        return self.ask(route, convert({"name": name} | spec, m.Update))

    def adopt(self, name="w", **adoption):
        return self.ask(subjects.ADOPT, convert({"name": name} | adoption, m.Adoption))

    def explain(self, name="w", replica=None):
        return self.ask(subjects.EXPLAIN, m.ReplicaRef(name, replica=replica))

    def states(self, name="w"):
        """Each replica's first node and state, oldest first."""
        return [(r.shards[0].node, r.state) for r in self.explain(name).replicas]

    def line(self, team=None):
        return self.ask(subjects.QUEUE, m.QueueListing(team=team)).items

    def teams(self):
        return {team.name: team for team in self.ask(subjects.TEAMS, m.Listing()).items}

    def read(self, domain, watts, age=0, meter="push", cards_only=False):
        taken = self.ask(subjects.DRAW, m.Draws((m.Draw(domain, meter, watts, age, cards_only),)))
        if watts is not None and watts >= 0 and not cards_only and not taken.doubts:
            self.audit.read(domain, watts, self.now - age, meter)
        return taken

    def domain(self, name):
        (status,) = (d for d in self.ask(subjects.DOMAINS, m.Listing()).items if d.domain == name)
        return status

    def warnings(self):
        return self.ask(subjects.DOMAINS, m.Listing()).warnings

    def nodes(self, domain=None):
        return {n.name: n for n in self.ask(subjects.NODES, m.NodeListing(domain=domain)).items}

    def announce(self, inventory):
        self.inventories[inventory.node] = inventory
        self.limit_audit.note_inventory(inventory)
        self.ask(subjects.INVENTORY, inventory)

    def heartbeat(self):
        for name, inventory in self.inventories.items():
            if name not in self.silent:
                self.limit_audit.note_inventory(inventory)
                self.ask(subjects.INVENTORY, inventory)
        for name in self.hosts:
            self.report(name)

    def wait(self, seconds, by=5):
        for step in [by] * int(seconds // by) + [seconds % by]:
            self.now += step
            self.heartbeat()
            self.step(Tick())
            self.settle()

    def apply(self, **facility):
        self._change(self.facility.applying(convert(PLAIN | facility, m.Facility), self.time()))

    def hold(self, domain, **more):
        hold = stored_hold(m.Hold(domain, **more), domain, "operator", self.time())
        self._change(Change(self.facility.revision + 1, held=(hold,)))

    def cap(self, domain, **more):
        cap = stored_hold(m.TimedCap(domain, **more), f"cap-{domain}", "operator", self.time())
        self._change(Change(self.facility.revision + 1, held=(cap,)))

    def lift(self, domain):
        self._change(Change(self.facility.revision + 1, lifted=(domain,)))

    def label(self, name, **labels):
        self._change(Change(self.facility.revision + 1, labels={name: labels}))

    def limit_messages(self, max_bytes):
        self.step(Surroundings(max_bytes=max_bytes))

    def time(self, later=0):
        return datetime.fromtimestamp(self.now + later, UTC)

    def fail_over(self, from_snapshot=False, listening=0):
        """A new leader, which knows only what is stored. It has not yet heard from the nodes."""
        stored = map(encode, self.engine.state.snapshot()) if from_snapshot else self.ledger
        state = State()
        for record in stored:
            state.apply(RECORDS.decode(record))
        term = str(len(self.ledger)), self.now, self.now + listening
        self.engine = Engine(state, *term, records_history=self.records_history)
        self.step(FacilityChanged(self.facility.copy()))

    def _change(self, change):
        self.facility.apply(change)
        self.audit.put_in_force(self.facility)
        self.step(FacilityChanged(self.facility.copy()))
        self.settle()
