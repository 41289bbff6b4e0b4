"""Audits each entry as the server stores it, and each answer as a client gets it."""

from collections import Counter

from wattshed_services.allocator.engine.records import RECORDS, Epoch, FacilitySeen

from tests.support.audit import Audit
from wattshed_services.store.entries import decode_entry
from wattshed_services.store.facility import CHANGES, FacilityState


class Witness:
    def __init__(self):
        self.audit = Audit()
        self.facility = FacilityState()
        self.counts = Counter()
        self._revisions = {0: self.facility.copy()}
        self._in_force = self._revisions[0]
        self._ever = {}

    def facility_stored(self, data):
        for raw in decode_entry(data).records:
            self.facility.apply(CHANGES.decode(raw))
            self._revisions[self.facility.revision] = self.facility.copy()

    def ledger_stored(self, data):
        entry = decode_entry(data)
        self.counts["snapshots"] += entry.snapshot is not None
        for record in map(RECORDS.decode, entry.records):
            if isinstance(record, FacilitySeen):
                assert record.revision >= self._in_force.revision, "the facility went back"
                self._in_force = self._revisions[record.revision]
                self.audit.settings, self.audit.labels = (
                    self._in_force.settings,
                    self._in_force.labels,
                )
            self.counts["terms"] += isinstance(record, Epoch) and not record.resigned
            if booked := self.audit.follow(record):
                self._check_admission({grant.node for grant in booked})
            for replica in (*getattr(record, "replicas", ()), *getattr(record, "put", ())):
                self.counts["moves"] += (
                    replica.replaces is not None and replica.id not in self._ever
                )
                self._ever.setdefault(
                    replica.id, {(g.node, c) for g in replica.shards for c, _ in g.cards}
                )

    def _check_admission(self, nodes):
        self.counts["admissions"] += 1
        self.audit.check_bookings()
        assert not self.audit.over_limit(nodes), f"an admission on {nodes} passed a cap"
        held = {hold.domain for hold in self._in_force.holds.values()}
        for node in nodes:
            assert not held & set(self.audit.domains(node)), f"{node} was held, and got a shard"

    def told(self, decision):
        for replica in decision.replicas:
            cards = {(shard.node, card.id) for shard in replica.shards for card in shard.gpus}
            stored = self._ever.get(replica.id)
            assert stored is not None, f"{replica.id} was acknowledged, and is not in the ledger"
            assert cards <= stored, f"{replica.id} is not where its client was told"

    def told_released(self, decision):
        uid = self.audit.uids.get(decision.workload)
        assert uid != decision.uid, f"{decision.workload} was acknowledged as released, and is not"

    def told_confirmed(self, revision):
        assert self._in_force.revision >= revision, "a change was acknowledged, and is not in force"
