import pytest

from tests.support.history import RecordingCell


@pytest.fixture
def recording():
    """Makes cells, and closes their indexes at the test's end."""
    made = []

    def recording(*inventories, **facility):
        made.append(RecordingCell(*inventories, **facility))
        return made[-1]

    yield recording
    for cell in made:
        cell.index.database.close()
