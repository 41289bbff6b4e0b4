"""The console's own metrics, and which parts answered it last."""

import asyncio
from collections import Counter

from prometheus_client import Metric

from wattshed_services.console.freshness import Trouble
from wattshed_services.runtime import metrics
from wattshed_services.runtime.logs import get_logger

log = get_logger(__name__)


class Tally:
    """It is `ready` while the allocator answers."""

    def __init__(self) -> None:
        self.ready = asyncio.Event()
        self.pages = metrics.Durations(
            "console_page_duration_seconds", "Time to serve a page or a dialog.", "path"
        )
        self.listings = metrics.Durations(
            "console_listing_duration_seconds", "Time that a service took to answer.", "subject"
        )
        self.forms: Counter[tuple[str, str]] = Counter()
        self._answering: dict[str, bool] = {}

    def note(self, part: str, trouble: Trouble | None) -> None:
        if trouble and self._answering.get(part, True):
            log.warning("no answer", part=part, cause=trouble.cause)
        self._answering[part] = trouble is None
        if part == "allocator":
            (self.ready.clear if trouble else self.ready.set)()

    async def run(self) -> None:
        """It only counts what others do."""
        await asyncio.Future()

    async def metrics(self) -> list[Metric]:
        answering = metrics.gauges("console_answering", "1 if it answered when last asked.", "part")
        for part, does in self._answering.items():
            answering.add_metric([part], does)
        text = "Changes, previews and dry runs, by their HTTP status."
        forms = metrics.counters("console_forms", text, ["path", "status"], self.forms.items())
        return [answering, forms, self.pages.family(), self.listings.family()]
