import shlex

import pytest

from tests.support.command import command
from tests.support.examples import start_hall


@pytest.fixture
def wattshed(nats_server):
    async def wattshed(words, *more, status=0):
        done = await command(nats_server, *shlex.split(words), *more)
        assert done.status == status, done
        return done

    return wattshed


@pytest.fixture
async def hall(start, client):
    await start_hall(start, client)
