"""An engine on a fake clock whose history goes into a real index."""

from tests.support.engine import START, Cell
from wattshed import messages as m
from wattshed_services.allocator.engine.io import HistoryShipped
from wattshed_services.history import events, power, usage
from wattshed_services.history.database import open_database
from wattshed_services.history.index import Index
from wattshed_services.store.history import Lane, pack

HOUR, DAY = 3_600, 86_400
PATIENT = {"lost_after": "1d", "measured_fresh": "1h"}
"""With these settings, a test may let time pass in long steps."""


class RecordingCell(Cell):
    records_history = True

    def __init__(self, *inventories, **facility):
        self.messages = {lane: [] for lane in Lane}
        self.index = Index(open_database(None))
        super().__init__(*inventories, **PATIENT | facility)
        self.wait(0)

    def ship(self):
        for lane in Lane:
            if items := list(self.engine.state.outboxes[lane].items):
                self.messages[lane].append(pack(items))
                self.index.take(lane, [(len(self.messages[lane]), self.messages[lane][-1])])
                self.step(HistoryShipped(lane, len(items)))

    def history(self, **query):
        self.ship()
        return events.page(self.index, m.HistoryQuery(**query), 1 << 20)

    def report(self, name):
        if self.hosts[name].limits:
            super().report(name)

    def usage(self, since=START, until=None, **query):
        self.ship()
        since, until = (time and self.time(time - self.now) for time in (since, until))
        return usage.report(self.index, m.UsageQuery(since=since, until=until, **query), self.now)

    def kwh(self, by="workload", **query):
        return {getattr(row, by): row.kwh for row in self.usage(by=by, **query).rows}

    def power(self, domain, since=START, **query):
        self.ship()
        asked = m.PowerQuery(domain, self.time(since - self.now), **query)
        return power.history(self.index.database, asked, self.now).points
