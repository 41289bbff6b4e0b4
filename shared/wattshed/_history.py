"""The calls of `Client` that the history service answers."""

from collections.abc import AsyncGenerator

from wattshed import messages as m
from wattshed import subjects
from wattshed._calls import Calls, Fields
from wattshed._input.arguments import as_message


class HistoryCalls(Calls):
    async def history(
        self, query: m.HistoryQuery | Fields | None = None
    ) -> AsyncGenerator[m.PastEvent, None]:
        """Every past event that meets the query, oldest first unless it says otherwise."""
        async for page in self._pages(subjects.HISTORY, as_message(query or {}, m.HistoryQuery)):
            for event in page.items:
                yield event

    async def history_page(self, query: m.HistoryQuery | Fields) -> m.Page[m.PastEvent]:
        return await self._call(subjects.HISTORY, as_message(query, m.HistoryQuery))

    async def recall(self, name: str, uid: str | None = None) -> m.Decision:
        """From the history: how a workload that is gone was last placed, or why it was refused."""
        return await self._call(subjects.RECALL, m.WorkloadRef(name, uid))

    async def usage(self, query: m.UsageQuery | Fields) -> m.Usage:
        """GPU hours and energy over a period, the largest user of energy first."""
        asked = as_message(query, m.UsageQuery)
        pages = [page async for page in self._pages(subjects.USAGE, asked)]
        return m.Usage(tuple(row for page in pages for row in page.items), pages[0].warnings)

    async def power_history(self, query: m.PowerQuery | Fields) -> m.PowerHistory:
        """A domain's planned, measured and limit watts over a period."""
        return await self._call(subjects.PAST_POWER, as_message(query, m.PowerQuery))
