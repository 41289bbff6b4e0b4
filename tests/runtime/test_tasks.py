import asyncio

import pytest

from wattshed_services.runtime.tasks import stop, together


async def stubborn(ended, swallowed):
    """It swallows one cancellation, as a connection that is just being made can."""
    try:
        await asyncio.Event().wait()
    except asyncio.CancelledError:
        swallowed.set()
    try:
        await asyncio.Event().wait()
    finally:
        ended.append(True)


async def test_no_job_outlives_a_call_that_is_cancelled():
    ended = []
    call = asyncio.create_task(together([asyncio.sleep(60), stubborn(ended, asyncio.Event())]))
    for _ in range(3):
        await asyncio.sleep(0)
    await stop(call)
    assert ended


async def test_a_stop_that_is_cancelled_still_waits_for_its_tasks():
    ended, swallowed = [], asyncio.Event()
    task = asyncio.create_task(stubborn(ended, swallowed))
    stopping = asyncio.create_task(stop(task))
    await swallowed.wait()
    stopping.cancel()
    with pytest.raises(asyncio.CancelledError):
        await stopping
    assert ended
