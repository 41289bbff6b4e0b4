"""Hosts that set power limits, and an audit of the limits that may really be in force on them."""

from wattshed.messages import CardPower, CardReport


class LimitedHost:
    """`sent` are the commands that have left an allocator, and may yet arrive in any order."""

    def __init__(self, inventory):
        self.name, self.revision, self.sent = inventory.node, 0, []
        limited = [card for card in inventory.cards if card.limit_range_watts]
        self.ranges = {card.parent or card.id: card.limit_range_watts for card in limited}
        self.limits = {card.parent or card.id: card.limit_watts for card in limited}
        self.draws = {}
        """By board: its draw at some limit. The others draw just their limits."""
        self.is_deaf = False

    def may_be_in_force(self, board):
        self.sent = [command for command in self.sent if command.revision > self.revision]
        return max([self.limits[board], *(one.limits.get(board, 0) for one in self.sent)])

    def obey(self, command):
        if command.revision > self.revision and not self.is_deaf:
            self.revision = command.revision
            self.limits |= command.limits

    def report(self):
        draws = ((b, watts, self.draws.get(b, float)(watts)) for b, watts in self.limits.items())
        return CardReport(self.name, self.revision, tuple(CardPower(*card) for card in draws))


class LimitAudit:
    """Nothing that is booked or raised may take a domain past its limit.

    That is with each busy card at the highest limit that it has, or that is on its way to it. So
    it holds whichever commands arrive, and though a host sets its cards one by one.
    """

    def __init__(self, audit):
        self._audit = audit
        self.hosts = {}
        self._by_revision = {}

    def note_inventory(self, inventory):
        if inventory.node not in self.hosts and (host := LimitedHost(inventory)).limits:
            self.hosts[inventory.node] = host

    def check_booking(self, nodes):
        over = self.hosts and self._audit.over_limit_in_force(nodes, self._in_force)
        assert not over, f"a grant on {nodes} was made before its watts were free under {over}"

    def note_command(self, command, *, is_checked=True):
        """Says whether it raises a busy card above its floor."""
        host, audit = self.hosts[command.node], self._audit
        first = self._by_revision.setdefault((command.node, command.revision), command)
        assert first == command, f"two commands have the revision {command.revision}"
        assert command.limits.keys() == host.limits.keys(), "a command leaves out a card"
        for board, watts in command.limits.items():
            assert host.ranges[board][0] <= watts <= host.ranges[board][1], "it is out of range"
        cards = {card.id: card for card in audit.inventories[command.node].cards}
        floors = {}
        for shard in (shard for shard in audit.shards() if shard.node == command.node):
            for card in (cards[card_id] for card_id, _ in shard.cards):
                board = card.parent or card.id
                floors[board] = max(floors.get(board, 0), audit.floor(card, shard))
        raises = command.revision > host.revision and any(
            command.limits[board] > max(floor, host.may_be_in_force(board))
            for board, floor in floors.items()
        )
        host.sent.append(command)
        over = raises and is_checked and audit.over_limit_in_force([host.name], self._in_force)
        assert not over, f"a limit on {host.name} was raised past the cap of {over}"
        return raises

    def _in_force(self, node, card):
        return self.hosts[node].may_be_in_force(card.parent or card.id)
