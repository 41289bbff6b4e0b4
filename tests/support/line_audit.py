"""An independent check of quotas, preemptions, ages and time limits, on a ledger's records."""

from collections import Counter
from fractions import Fraction

from tests.support.audit import WATT, exact, power, thousandths
from wattshed_services.allocator.engine.model import records as r


class LineAudit:
    """Call `before` and `after` around each record that the `audit` follows."""

    def __init__(self, audit):
        self._audit = audit
        self._evicted = set()
        self.counts = Counter()

    def before(self, record, wall):
        if not isinstance(record, r.Changed) or record.name not in self._audit.uids:
            return
        name, was, status = record.name, self._audit.wanted[record.name], record.status
        replicas = self._audit.replicas[name]
        victims = [p for p in record.put if p.preempted_by and not replicas[p.id].preempted_by]
        if victims:
            self._check_preemption(name, victims)
            assert status.queued - was.queued == len({v.index for v in victims}), "it waits no more"
        if any(replica.id not in replicas for replica in record.put):
            assert (status or was).started is not None, f"{name} runs, and its time limit does not"
        if status is None:
            return
        assert was.since in (None, status.since), f"{name} has lost its age"
        if status.queued < was.queued and status.wanted == was.wanted:
            started = [replica for replica in record.put if replica.id not in replicas]
            assert len(started) == was.queued - status.queued, f"{name} is lost from the line"
            assert was.issued or not status.queued, f"{name} started in part"
            self.counts["starts from the line"] += 1
        if (was.phase, status.phase) == ("running", "timed_out"):
            ran = was.ran_seconds + wall - was.started
            assert ran >= self._audit.rules[name].limit_seconds - 1e-3, f"{name} timed out early"
            self.counts["timeouts"] += 1

    def after(self, record, booked):
        """Of a record that books something and is no adoption."""
        rules = self._audit.rules[record.name]
        team = self._audit.settings.teams.get(rules.team)
        causes = {replica.cause for replica in getattr(record, "put", ())}
        if team is None or causes & {"drain", "lost"}:
            return
        added = self.use(booked)
        for quota, only_firm in ((team.limit, False), (team.guarantee, True)):
            if quota and not (only_firm and rules.preemptible):
                for measure in _passed(quota, self.held(rules.team, only_firm)):
                    assert not added[measure], f"{rules.team} passed its quota of {measure}"

    def held(self, team, only_firm=False):
        audit = self._audit
        return self.use(
            shard
            for name, rules in audit.rules.items()
            if rules.team == team and not (only_firm and rules.preemptible)
            for replica in audit.replicas[name].values()
            for shard in replica.allocations
        )

    def _check_preemption(self, name, victims):
        audit, by = self._audit, victims[0].preempted_by
        self.counts["preemptions"] += 1
        assert audit.rules[name].preemptible, f"{name} is not preemptible"
        if by.startswith("cap:"):
            self.counts["sheddings"] += 1
            return
        theirs, mine = audit.rules[name], audit.rules[by]
        assert mine.queue, f"{by} is not queued work"
        assert audit.wanted[by].queued, f"{by} does not wait"
        assert (audit.uids[name], audit.uids[by]) not in self._evicted, "they evict each other"
        self._evicted.add((audit.uids[by], audit.uids[name]))
        guarantees = {key: team.guarantee for key, team in audit.settings.teams.items()}
        if theirs.team != mine.team and (guarantee := guarantees.get(theirs.team)):
            assert _passed(guarantee, self.held(theirs.team)), f"{theirs.team} does not borrow"
        if theirs.priority >= mine.priority:
            assert theirs.team != mine.team, f"{name} is not of a lower priority"
            assert guarantees.get(mine.team), f"{mine.team} has no guarantee to reclaim"
            self.counts["reclaims"] += 1

    def use(self, shards):
        use = Counter()
        for shard in shards:
            cards = {card.id: card for card in self._audit.inventories[shard.node].cards}
            watts, wakes = self._own_power(shard)
            for card, shares in ((cards[card_id], shares) for card_id, shares in shard.cards):
                parts = sum(other.parent == card.parent for other in cards.values())
                part = Fraction(shares, thousandths(card.shares) * (parts if card.parent else 1))
                use["gpus"] += part
                use[card.model.lower()] += part
                watts += wakes * part * self._counts_as(shard, card)
            use["watts"] += Fraction(watts, WATT)
        return use

    def _counts_as(self, shard, card):
        audit = self._audit
        if card.limit_range_watts and audit.is_controlled(shard.node):
            return power(audit.floor(card, shard))
        return power(card.limit_watts or audit.settings.gpu_watts)

    def _own_power(self, shard):
        """What it draws besides the cards that count in full, and whether those do."""
        audit = self._audit
        cards = {card.id: card for card in audit.inventories[shard.node].cards}
        wakes = shard.declared_milliwatts is None or audit.settings.declared_floor == 1
        wakes |= audit.is_controlled(shard.node)
        boards = {cards[one].parent or one: cards[one] for one, _ in shard.cards}
        in_full = sum(self._counts_as(shard, card) for card in boards.values())
        return audit.draw(shard.node, [shard]) - wakes * in_full, wakes


def _passed(quota, use):
    """The engine rounds watts to the milliwatt, for each shard."""
    gpus = quota.gpus if isinstance(quota.gpus, dict) else {"gpus": quota.gpus}
    passed = [k.lower() for k, n in gpus.items() if n is not None and use[k.lower()] > exact(n)]
    if quota.watts is not None and use["watts"] - Fraction(1, 20) > power(quota.watts) / WATT:
        passed.append("watts")
    return passed
