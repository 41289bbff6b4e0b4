"""Audits each entry as the server stores it, and each answer as a client gets it."""

import asyncio
from collections import defaultdict

from tests.simulator.archive import Archive
from tests.support.audit import Audit
from tests.support.engine import START
from tests.support.limited_hosts import LimitAudit
from tests.support.line_audit import LineAudit
from wattshed_services.allocator.engine.model import records as r
from wattshed_services.allocator.engine.model.format1 import RECORDS
from wattshed_services.store.entries import decode_entry
from wattshed_services.store.facility import CHANGES, FacilityState

ADOPTING = "adopt/"
"""How the request id of an adoption begins. Holds and caps do not apply to those."""


def holdings(replica):
    """How much each of its shards holds."""
    return sorted((sum(n for _, n in a.cards), a.millicores) for a in replica.allocations)


class Witness:
    """`specs` has, by uid, the holdings that a client was last told its replicas will have."""

    def __init__(self):
        self.audit = Audit()
        self.facility = FacilityState()
        self.line = LineAudit(self.audit)
        self.counts = self.line.counts
        self.limits = LimitAudit(self.audit)
        self.archive = Archive(self.audit, self.line)
        self._disturbed_at = 0
        self.specs = {}
        self._revisions = {0: self.facility.copy()}
        self._in_force = self._revisions[0]
        self._ever = {}
        self._lost = set()
        self._renewed = {}

    def facility_stored(self, data):
        for raw in decode_entry(data).records:
            self.facility.apply(CHANGES.decode(raw))
            self._revisions[self.facility.revision] = self.facility.copy()

    def ledger_stored(self, data):
        entry, audit = decode_entry(data), self.audit
        audit.now = asyncio.get_running_loop().time()
        self.counts["snapshots"] += entry.snapshot is not None
        for record in map(RECORDS.decode, entry.records):
            match record:
                case r.FacilitySeen(revision=revision):
                    assert revision >= self._in_force.revision, "the facility went back"
                    self._in_force = self._revisions[revision]
                    audit.put_in_force(self._in_force)
                    self._disturbed_at = audit.now
                case r.NodeSeen():
                    self._disturbed_at = audit.now
                case r.Epoch():
                    self.counts["terms"] += not record.resigned
                case r.NodeLost(name=name):
                    (self._lost.discard if record.last_heard is None else self._lost.add)(name)
                case r.Changed(name=name) if name in audit.uids:
                    self._check_change(record)
            self.archive.before(record)
            self.line.before(record, START + audit.now)
            if booked := audit.follow(record):
                audit.check_bookings()
                if isinstance(record, r.Placed) and ADOPTING in record.status.request_ids[0]:
                    self.counts["adoptions"] += 1
                    self._disturbed_at = audit.now
                else:
                    self._check_admission({allocation.node for allocation in booked})
                    self.line.after(record, booked)
            for replica in (*getattr(record, "replicas", ()), *getattr(record, "put", ())):
                self._ever.setdefault(replica.id, replica)

    def _check_admission(self, nodes):
        self.counts["admissions"] += 1
        over = self.audit.over_limit(nodes)
        assert not over, f"an admission on {nodes} passed a cap: {over}"
        self.limits.check_booking(nodes)
        held = {hold.domain for hold in self._in_force.holds.values() if not hold.is_cap}
        for node in nodes:
            assert not held & set(self.audit.domains(node)), f"{node} was held, and got a shard"

    def commanded(self, command, batch_began):
        """An adoption or an edit that was decided after it may have taken its room."""
        is_checked = self._disturbed_at < batch_began
        raises = self.limits.note_command(command, is_checked=is_checked)
        self.counts.update({"commands": 1, "checked raises": raises and is_checked})

    def _check_change(self, change):
        audit, name = self.audit, change.name
        before, rules = audit.replicas[name], audit.rules[name]
        if change.status and change.status.phase == "orphaned":
            self.counts["orphans"] += 1
            renewed = self._renewed.get(audit.uids[name], -rules.lease_seconds)
            assert audit.now - renewed >= rules.lease_seconds, f"{name} lost its lease early"
        by_index = defaultdict(list)
        for replica in before.values():
            by_index[replica.index].append(replica)
        for replica in change.put:
            old = before.get(replica.id)
            if old is None and replica.replaces:
                self._check_move(replica, by_index, rules)
            elif old and (old.state, replica.state) == ("ready", "stopping") and not change.status:
                self._check_stop(old, by_index[old.index], rules)

    def _check_move(self, new, by_index, rules):
        self.counts.update(["moves", f"moves for {new.cause}"])
        self.counts["swaps of one shard"] += any(shard.kept for shard in new.allocations)
        if new.cause in ("update", "drain") and [o.id for o in by_index[new.index]] == [
            new.replaces
        ]:
            (old,) = by_index[new.index]
            others = (replicas for index, replicas in by_index.items() if index != new.index)
            moving = sum(map(self._is_moving, others))
            is_begun = old.state == "stopping" or (old.replaces and old.state == "placed")
            assert is_begun or moving < rules.max_moving, f"{new.id} passed max_moving"

    def _is_moving(self, replicas):
        return sum(map(self._is_reachable, replicas)) > 1 and any(
            replica.state != "stopping" and not replica.remnant for replica in replicas
        )

    def _check_stop(self, old, fellows, rules):
        if self._is_reachable(old) and not (rules.break_first or old.remnant):
            others = (other for other in fellows if other is not old)
            made = any(other.state == "ready" or other.cause == "lost" for other in others)
            assert made, f"{old.id} was asked to stop before its replacement was ready"

    def _is_reachable(self, replica):
        return self._lost.isdisjoint(allocation.node for allocation in replica.allocations)

    def told(self, decision):
        for replica in decision.replicas:
            stored = self._ever.get(replica.id)
            assert stored is not None, f"{replica.id} was acknowledged, and is not in the ledger"
            cards = {(shard.node, card.id) for shard in replica.shards for card in shard.gpus}
            booked = {(a.node, card) for a in stored.allocations for card, _ in a.cards}
            assert cards <= booked, f"{replica.id} is not where its client was told"

    def told_spec(self, decision, spec):
        self.specs[decision.uid] = sorted(
            (round(1000 * group.get("gpus", 0)), 1000 * group["cpus"])
            for group in spec.get("groups", [spec])
            for _ in range(group.get("shards", 1))
        )

    def first_holdings(self, replica):
        """Those of the replica that began its line of replacements."""
        while replica.replaces:
            replica = self._ever[replica.replaces]
        return holdings(replica)

    def told_read(self, draws, sent):
        self.counts["readings"] += len(draws)
        for draw in draws:
            self.audit.read(draw.domain, draw.watts, sent, draw.meter)

    def told_renewed(self, decision, sent):
        self._renewed[decision.uid] = sent

    def told_released(self, decision):
        uid = self.audit.uids.get(decision.workload)
        assert uid != decision.uid, f"{decision.workload} was acknowledged as released, and is not"

    def told_confirmed(self, revision):
        assert self._in_force.revision >= revision, "a change was acknowledged, and is not in force"
