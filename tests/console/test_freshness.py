"""How often a feed asks and how old it calls its answer, on a clock that the test moves."""

import asyncio

from wattshed import InvalidRequest, Unavailable
from wattshed_services.console.freshness import Feed


class Allocator:
    """Answers with how often it has been asked."""

    def __init__(self, takes_seconds=0):
        self.now, self.asked, self.takes_seconds = 0, 0, takes_seconds
        self.meanwhile = lambda: None
        self.awake = asyncio.Event()
        self.awake.set()
        self.feed = Feed("allocator", self._answer, 2, lambda: self.now)

    async def _answer(self):
        self.asked += 1
        await asyncio.sleep(0)
        await self.awake.wait()
        self.now += self.takes_seconds
        self.meanwhile()
        return self.asked

    async def after(self, seconds, patience=60):
        self.now += seconds
        return await self.feed.get(patience)

    def fail_with(self, error):
        def fail():
            raise error

        self.meanwhile = fail


async def test_an_answer_is_kept_for_its_time():
    allocator = Allocator()
    assert [(await allocator.after(s)).value for s in (0, 1.9, 0.2)] == [1, 1, 2]


async def test_a_slow_answer_is_as_old_as_its_question_and_is_kept_no_longer():
    allocator = Allocator(takes_seconds=4)
    first, second = await allocator.after(0), await allocator.after(0)
    assert [(first.value, first.asked_at), (second.value, second.asked_at)] == [(1, 0), (2, 4)]


async def test_an_overdue_answer_leaves_the_last_one_with_its_age_and_names_the_part():
    allocator = Allocator()
    await allocator.after(0)
    allocator.awake.clear()
    late = await allocator.after(3, patience=0)
    assert (late.value, late.asked_at) == (1, 0)
    assert late.trouble.headline == "The allocator does not answer."
    allocator.awake.set()
    mended = await allocator.after(1)
    assert (mended.value, mended.trouble) == (2, None)


async def test_an_answer_that_a_change_overtook_is_asked_for_again():
    allocator = Allocator()
    allocator.meanwhile = lambda: allocator.asked == 1 and allocator.feed.expire()
    assert (await allocator.after(0)).value == 2


async def test_a_failure_keeps_the_last_answer_and_is_itself_shared():
    allocator = Allocator()
    await allocator.after(0)
    allocator.fail_with(Unavailable("the store is full"))
    for seconds in (3, 1):
        bad = await allocator.after(seconds)
        assert (bad.value, bad.asked_at, bad.trouble.cause) == (1, 0, "the store is full")
    assert allocator.asked == 2
    allocator.now += 60
    assert allocator.feed.trouble is None


async def test_a_wrong_question_is_no_outage():
    allocator = Allocator()
    allocator.fail_with(InvalidRequest("no such workload"))
    answer = await allocator.after(0)
    assert (answer.error.message, answer.trouble) == ("no such workload", None)


async def test_a_tab_that_leaves_does_not_cancel_the_fetch_of_the_others():
    allocator = Allocator()
    leaving, staying = (asyncio.create_task(allocator.after(0)) for _ in range(2))
    await asyncio.sleep(0)
    leaving.cancel()
    assert (await staying).value == 1
