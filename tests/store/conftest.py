import pytest

from tests.support.journals import ListJournal


@pytest.fixture
def opened(bus):
    """Gives a journal that has read all that is stored."""

    async def opened(**how):
        journal = ListJournal(bus, **how)
        await journal.read()
        return journal

    return opened
