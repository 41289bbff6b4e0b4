import asyncio
import contextlib
from collections import Counter

from tests.support.waiting import eventually
from wattshed.messages import Draw
from wattshed_services.runtime.tasks import stop
from wattshed_services.telemetry import polling
from wattshed_services.telemetry.meters.values import NoReading
from wattshed_services.telemetry.polling import Meter, Polling


def meter(node, read, timeout=3600):
    return Meter(Draw(f"node:{node}", "m", None), read, 0.01, timeout)


async def working(_):
    return 7


async def hanging(_):
    await asyncio.Event().wait()


@contextlib.asynccontextmanager
async def polled(*meters):
    draws = []

    async def take(sample):
        draws.append(sample.draw)

    task = asyncio.create_task(Polling(meters, take).run())
    try:
        yield draws
    finally:
        await stop(task)


async def test_a_hundred_hung_meters_hold_up_no_other():
    dead = [meter(f"dead{number}", hanging) for number in range(100)]
    async with polled(*dead, meter("live", working)) as draws:
        await eventually(lambda: len(draws) > 5)
    assert {(draw.domain, draw.watts) for draw in draws} == {("node:live", 7)}


async def test_more_dead_meters_than_slots_wait_only_for_each_other(monkeypatch):
    monkeypatch.setattr(polling, "MOST_POLLS", 4)
    monkeypatch.setattr(polling, "MOST_FAILING_POLLS", 3)
    polls = Counter()

    def dying(node):
        async def read(shared):
            polls[node] += 1
            if polls[node] > 1:
                await hanging(shared)
            raise NoReading("refused")

        return meter(node, read)

    async with polled(*map(dying, range(20)), meter("live", working)) as draws:
        await eventually(lambda: sum(draw.watts == 7 for draw in draws) > 10)
    assert sorted(polls.values()) == [1] * 17 + [2] * 3


async def test_a_poll_times_out_and_is_tried_again():
    async with polled(meter("n1", hanging, timeout=0.01)) as draws:
        await eventually(lambda: len(draws) > 1)
    assert draws[1].watts is None
    assert draws[1].error.startswith("no answer in 0.01 s")


async def test_whatever_a_poll_raises_becomes_a_short_error_on_one_line():
    failures = [RuntimeError("password=hunter2"), NoReading("a\n\x1b[31m" + "b" * 9999)]

    async def read(_):
        if failures:
            raise failures.pop(0)
        return 7

    async with polled(meter("n1", read)) as draws:
        await eventually(lambda: len(draws) > 2)
    assert draws[0].error == "the poll failed with RuntimeError"
    assert draws[1].error.startswith("a [31mbbb")
    assert len(draws[1].error) <= 250
    assert (draws[2].watts, draws[2].error) == (7, None)
