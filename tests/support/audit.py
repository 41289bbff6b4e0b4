"""An independent recount of a ledger, in exact numbers, that shares no code with the engine.

It reads nothing that the engine says of power: plans come from the settings, and excess from the
readings themselves.
"""

import math
from collections import Counter, defaultdict
from fractions import Fraction
from functools import cache
from typing import NamedTuple

from wattshed.messages import Facility
from wattshed.units import parse_seconds, parse_watts
from wattshed_services.allocator.engine.model import records as r

WATT = 6_000_000
"""Power is counted in whole parts of a watt, which halves and thirds of a milliwatt are too."""
OVERSHOOT_WATTS = 20


def exact(number):
    return Fraction(str(number))


@cache
def thousandths(number):
    return int(exact(number) * 1000)


@cache
def power(watts):
    return int(exact(parse_watts(watts)) * WATT)


@cache
def limit(cap_watts, margin):
    return int(power(cap_watts) * (1 - exact(margin)))


def _in_full(_, card):
    """A host reports draw above a limit itself, so that is no excess of a meter's."""
    return card.limit_watts + OVERSHOOT_WATTS


class Reading(NamedTuple):
    """By node under the meter, `shown` has the shards that it may have shown, and their plan."""

    taken: float
    power: int
    shown: dict


class Audit:
    """Follows records. Whoever knows the time, the facility and the readings tells it those."""

    def __init__(self):
        self.now = 0
        self.settings = Facility()
        self.labels = {}
        self._holds, self._feeds_turned = [], -math.inf
        self.inventories = {}
        self.uids = {}
        self.wanted = {}
        self.rules = {}
        self.templates = {}
        self.replicas = defaultdict(dict)
        self._readings = defaultdict(list)
        self._departed = []

    def put_in_force(self, facility):
        """Only timed caps and outages with no times count, as a decision may be stored late."""
        dark = self._dark()
        self.settings, self.labels = facility.settings, facility.labels
        self._holds = [hold for hold in facility.holds.values() if not (hold.start or hold.end)]
        if dark != self._dark():
            self._feeds_turned = self.now

    def _dark(self):
        return {hold.domain for hold in self._holds if hold.feed_out}

    def limits(self):
        """By capped domain."""
        caps = {name: [budget.cap_watts] for name, budget in self.settings.budgets.items()}
        for hold in self._holds:
            if hold.watts:
                caps.setdefault(hold.domain, []).append(hold.watts)
        return {
            n: min(limit(cap, self.settings.margin) for cap in some) for n, some in caps.items()
        }

    def is_controlled(self, node):
        budgets = map(self.settings.budgets.get, self.domains(node, with_dead_feeds=True))
        has_ranges = any(card.limit_range_watts for card in self.inventories[node].cards)
        return has_ranges and any(budget and budget.control for budget in budgets)

    def floor(self, card, shard):
        asked = self.settings.min_limit * card.limit_watts
        if shard and shard.min_gpu_milliwatts is not None:
            asked = shard.min_gpu_milliwatts / 1000
        return min(max(math.ceil(asked), card.limit_range_watts[0]), card.limit_watts)

    def follow(self, record):
        """Take a record, and give the allocations that it books."""
        match record:
            case r.NodeSeen(inventory=inventory):
                self.inventories[inventory.node] = inventory
            case r.NodeRemoved(name=name):
                del self.inventories[name]
            case r.MeterRemoved():
                self._readings.pop((record.domain, record.name), None)
            case r.Placed(name=name):
                assert name not in self.uids, f"{name} is placed twice"
                self.uids[name] = record.uid
                return self._change(record, record.replicas, ())
            case r.Changed(name=name):
                assert name in self.uids, f"{name} is changed, but not placed"
                return self._change(record, record.put, record.gone)
            case r.Freed(name=name):
                assert name in self.uids, f"{name} is freed, but not placed"
                self._depart(self.replicas.pop(name).values())
                del self.uids[name], self.wanted[name], self.rules[name], self.templates[name]
        return []

    def _change(self, record, put, gone):
        name, replicas = record.name, self.replicas[record.name]
        if record.status:
            self.wanted[name] = record.status
        self.rules[name] = record.rules or self.rules[name]
        if record.templates:
            self.templates[name] = {template.revision: template for template in record.templates}
        self._depart(replicas.pop(replica_id) for replica_id in gone)
        for one in (one for one in put if one.id not in replicas and one.state != "stopping"):
            whole = one.remnant or len(one.allocations) == self.templates[name][one.revision].shards
            assert whole, f"{one.id} lacks a shard"
        new = [a for one in put if one.id not in replicas for a in one.allocations if not a.kept]
        replicas.update((replica.id, replica) for replica in put)
        return new

    def _depart(self, replicas):
        self._departed += [(self.now, replica) for replica in replicas]

    def _running(self):
        return [replica for replicas in self.replicas.values() for replica in replicas.values()]

    def shards(self):
        return [allocation for replica in self._running() for allocation in replica.allocations]

    def check_bookings(self):
        booked = Counter()
        for shard in self.shards():
            inventory = self.inventories[shard.node]
            agent = inventory.agents[0].id if inventory.shared else shard.agent
            booked[shard.node, agent, "cpus"] += shard.millicores
            booked[shard.node, agent, "memory"] += shard.memory_bytes
            for card, shares in shard.cards:
                booked[shard.node, card] += shares
        for node, inventory in self.inventories.items():
            for agent in inventory.pools:
                cores, memory = booked[node, agent.id, "cpus"], booked[node, agent.id, "memory"]
                assert cores <= thousandths(agent.cpus), f"{node} is overbooked"
                assert memory <= agent.memory_bytes, f"{node} is overbooked"
                for card in agent.gpus:
                    if shares := booked[node, card.id]:
                        room = thousandths(card.shares) - thousandths(card.used)
                        assert shares <= room, f"{card.id} of {node} is overbooked"
                        assert not booked[node, card.parent], f"{card.parent} is overbooked"

    def labels_of(self, node):
        return self.inventories[node].labels | self.labels.get(node, {})

    def domains(self, node, with_dead_feeds=False):
        """Each domain of a node, with how many share the node's draw once one feed has failed."""
        labels = self.labels_of(node)
        found = {f"{k}:{labels[k]}": 1 for k in ("site", "room", "row", "rack") if labels.get(k)}
        feeds = [name for name in labels.get("pdu", "").split(",") if name]
        if self._holds and not with_dead_feeds:
            feeds = [name for name in feeds if f"pdu:{name}" not in self._dark()] or feeds
        found |= {f"pdu:{name}": max(1, len(feeds) - 1) for name in feeds}
        return found | {f"node:{node}": 1}

    def base(self, node):
        base = self.labels_of(node).get("base_watts", self.inventories[node].base_watts)
        return power(self.settings.node_watts if base is None else base)

    def draw(self, node, shards, in_force=None):
        """What those of the shards that are on a node add to its base.

        A controlled card counts at its floor, or at the limit that `in_force(node, card)` gives.
        """
        settings, cards = self.settings, {card.id: card for card in self.inventories[node].cards}
        awake, total = [(card.id, None) for card in cards.values() if card.used], 0
        is_controlled = self.is_controlled(node)

        def board(card_id):
            return cards[card_id].parent or card_id

        def board_limit(card_id):
            return power(cards[card_id].limit_watts or settings.gpu_watts)

        for shard in (shard for shard in shards if shard.node == node):
            cores = shard.millicores * power(settings.cpu_core_watts) // 1000
            held = [(card_id, shares) for card_id, shares in shard.cards if card_id in cards]
            if shard.declared_milliwatts is None:
                total += cores
                awake += [(card_id, shard) for card_id, _ in held]
                continue
            of_cards = sum(
                board_limit(card_id)
                * shares
                // thousandths(cards[card_id].shares)
                // sum(board(other) == board(card_id) for other in cards)
                for card_id, shares in held
            )
            declared = shard.declared_milliwatts * WATT // 1000
            if settings.declared_floor == 1 or is_controlled:
                total += max(cores, declared - of_cards)
                awake += [(card_id, shard) for card_id, _ in held]
            else:
                floor = (cores + of_cards) * thousandths(settings.declared_floor) // 1000
                total += max(declared, floor)
        boards = Counter()
        for card_id, shard in awake:
            card, counts = cards[card_id], board_limit(card_id)
            if is_controlled and card.limit_range_watts:
                counts = power(in_force(node, card) if in_force else self.floor(card, shard))
            boards[board(card_id)] = max(boards[board(card_id)], counts)
        return total + sum(boards.values())

    def read(self, domain, watts, taken, meter="push"):
        """A reading that was acknowledged just now, and taken no sooner than `taken`."""
        since = taken - parse_seconds(self.settings.meter_lag)
        replicas = self._running() + [one for left, one in self._departed if left >= since]
        shown = {}
        for node in self.inventories:
            if domain in (within := self.domains(node)):
                feeds = within[domain]  # the other feed may have failed already
                own = [(one.id, a) for one in replicas for a in one.allocations if a.node == node]
                shown[node] = own, self.draw(node, [a for _, a in own], _in_full) // feeds, feeds
        self._readings[domain, meter].append(Reading(taken, power(watts), shown))

    def planned(self, domain):
        return self._count(self.shards()).planned(domain) / WATT

    def counted(self):
        """By capped domain, in watts: the least that it can count."""
        count = self._count(self.shards())
        return {domain: count.counted(domain) / WATT for domain in self.settings.budgets}

    def over_limit(self, nodes, shards=None):
        """The capped domains of these nodes that are past their limit."""
        count = self._count(self.shards() if shards is None else shards)
        return self._past_their_limit(count, nodes)

    def over_limit_in_force(self, nodes, in_force):
        """The same by the limits that `in_force` gives, and with no meters."""
        return self._past_their_limit(_Count(self, self.shards(), {}, in_force), nodes)

    def _past_their_limit(self, count, nodes):
        touched = {domain for node in nodes for domain in count.within[node]}
        # The engine rounds to the milliwatt, for each shard.
        limits = ((domain, most) for domain, most in self.limits().items() if domain in touched)
        return [domain for domain, most in limits if count.counted(domain) - WATT // 20 > most]

    def _count(self, shards):
        return _Count(self, shards, self._loads())

    def _loads(self):
        """By domain with a fresh meter: the most that was read, less the shards then planned."""
        fresh, window = map(
            parse_seconds, (self.settings.measured_fresh, self.settings.peak_window)
        )
        loads, running = {}, {replica.id for replica in self._running()}
        for (domain, _), every in self._readings.items():
            since = self._feeds_turned if domain[:4] == "pdu:" else -math.inf
            readings = [one for one in every if one.taken > since and domain not in self._dark()]
            if readings and self.now - readings[-1].taken < fresh:
                for reading in (one for one in readings if self.now - one.taken < window):
                    load = self._load(domain, reading, running)
                    loads[domain] = max(load, loads.get(domain, load))
        return loads

    def _load(self, domain, reading, running):
        load = reading.power
        for node, (shards, plan, feeds) in reading.shown.items():
            load -= plan
            if shards and node in self.inventories and domain not in self.domains(node):
                # A label has taken them out of the plan, and they draw as they did.
                still = [shard for replica, shard in shards if replica in running]
                load += min(plan, self.draw(node, still) // feeds)
        return load


class _Count:
    """The domains' totals for one set of shards."""

    def __init__(self, audit, shards, loads, in_force=None):
        self.within = {node: audit.domains(node) for node in audit.inventories}
        self._audit, self._loads = audit, loads
        self._other = {name: power(b.other_watts) for name, b in audit.settings.budgets.items()}
        self._draw = cache(lambda node: audit.draw(node, shards, in_force))

    def planned(self, domain):
        return self._idle(domain) + self._shards(domain)

    def counted(self, domain):
        return self.planned(domain) + self._excess(domain)

    def _nodes(self, domain):
        return {node: its[domain] for node, its in self.within.items() if domain in its}

    def _racks(self, nodes):
        return {name for node in nodes for name in self.within[node] if name[:5] == "rack:"}

    def _shards(self, domain):
        return sum(self._draw(node) // divisor for node, divisor in self._nodes(domain).items())

    def _idle(self, domain):
        nodes = self._nodes(domain)
        total = sum(self._audit.base(node) // divisor for node, divisor in nodes.items())
        for inner, other in self._other.items():
            if inner == domain or (
                _is_inner(inner, domain) and any(inner in self.within[node] for node in nodes)
            ):
                total += other
        racks = (rack for rack in self._racks(nodes) if rack == domain or _is_inner(rack, domain))
        return total + sum(map(self._only_on_its_pdus, racks))

    def _only_on_its_pdus(self, rack):
        fed = {pdu: self._nodes(pdu) for pdu in self._other if pdu[:4] == "pdu:"}
        own = (
            p for p, nodes in fed.items() if nodes and all(rack in self.within[n] for n in nodes)
        )
        return max(sum(self._other[pdu] for pdu in own) - self._other.get(rack, 0), 0)

    def _excess(self, domain):
        """The larger of what its own meter shows above its plan, and what those within it do."""
        own = self._loads[domain] - self._idle(domain) if domain in self._loads else 0
        parts = {} if domain[:5] == "node:" else self._nodes(domain)
        racks = self._racks(parts) if _is_inner("rack:", domain) else set()
        loose = ((n, divisor) for n, divisor in parts.items() if racks.isdisjoint(self.within[n]))
        of_nodes = sum(self._excess(f"node:{node}") // divisor for node, divisor in loose)
        return max(own, of_nodes + sum(map(self._excess, racks)))


def _is_inner(inner, outer):
    order = ["site", "room", "row", "rack"]
    inner, outer = inner.partition(":")[0], outer.partition(":")[0]
    return inner in order and outer in order and order.index(inner) > order.index(outer)
