"""Cards whose power limits can be set, and an ear for what hosts say of them."""

import contextlib
from dataclasses import dataclass, field

from wattshed import subjects
from wattshed_services.discovery.host import Host
from wattshed_services.hardware.gpus import Gpu, Scanner
from wattshed_services.hardware.limit_driver import BoardPower


class Cards:
    """A driver of cards that take 100 to 300 W. `failures` is what setting a card raises."""

    def __init__(self, **limits):
        self.limits = limits
        self.changes, self.failures, self.unreadable = [], {}, set()
        self.before_set = lambda: None

    def read(self, boards):
        readable = (board.id for board in boards if board.id not in self.unreadable)
        return {card: BoardPower(self.limits[card], (100, 300), 90) for card in readable}

    def set(self, board, watts):
        if board.id in self.failures:
            raise self.failures[board.id]
        if watts != self.limits[board.id]:
            self.before_set()
            self.changes.append((board.id, watts))
            self.limits[board.id] = watts

    def scan(self, _timeout_seconds):
        return [
            Gpu(vendor="nvidia", index=index, uuid=card, limit_watts=watts, memory_bytes=1 << 34)
            for index, (card, watts) in enumerate(self.limits.items())
        ]

    def host(self, folder, config="power.set-limits = true"):
        path = folder / "host.toml"
        path.write_text(f'node.name = "n.1"\nscan.state-dir = "{folder}"\n{config}')
        return Host(path, None, Scanner({"nvidia": [self.scan]}), {"nvidia": self})


@dataclass
class Heard:
    inventories: list = field(default_factory=list)
    reports: list = field(default_factory=list)

    def all(self, node=None):
        """Each report as its revision and limits."""
        reports = (report for report in self.reports if node in (None, report.node))
        return [(r.revision, {card.id: card.limit_watts for card in r.cards}) for r in reports]

    def last(self, node=None):
        return next(reversed(self.all(node)), None)


@contextlib.asynccontextmanager
async def listening(bus):
    heard = Heard()

    def noting(route, messages):
        async def note(delivery):
            bus.check_sender(route, delivery, delivery.message.node)
            messages.append(delivery.message)

        return bus.listen(route, note)

    async with noting(subjects.INVENTORY, heard.inventories), noting(subjects.CARDS, heard.reports):
        await bus.check_subscribed(subjects.CARDS)
        yield heard
