"""Many clients that place and release, and keep their own books of what they were told."""

import asyncio
import contextlib
import random
import time
from collections import Counter
from decimal import Decimal

from tests.support.waiting import eventually
from wattshed import Client

KEPT_BY_EACH = 3
SIZES = [{"gpus": 1}, {"gpus": 2}, {"gpus": 1, "shards": 2}, {"gpus": 0.3}, {"gpus": 0.5}]


def placement(decision):
    """A uid, and each card of it with its share."""
    return decision.uid, [
        ((shard.node, card.id), Decimal(card.share))
        for replica in decision.replicas
        for shard in replica.shards
        for card in shard.gpus
    ]


def overbooked(placements):
    shares = Counter()
    for _, cards in placements:
        for card, share in cards:
            shares[card] += share
    return {card: share for card, share in shares.items() if share > 1}


class Load:
    """`told` is what the clients hold: from a grant's answer until they ask for its release."""

    def __init__(self, url, clients):
        self.told = {}
        self.answers = Counter()
        self.events = set()
        """What the history must have: a kind, and a workload's name."""
        self._shares = Counter()
        self._steps = [0] * clients
        self._last_answer = time.monotonic()
        self._longest_silence = 0
        self._going, self._resting = asyncio.Event(), 0
        self._going.set()
        self._tasks = [asyncio.create_task(self._run(url, number)) for number in range(clients)]

    async def progress(self, steps=5):
        """Wait until every client has got on. Gives the longest time in which none was answered."""
        goals = [done + steps for done in self._steps]

        def reached():
            self._check_tasks()
            return all(done >= goal for done, goal in zip(self._steps, goals, strict=True))

        await eventually(reached, 90)
        silence, self._longest_silence = self._longest_silence, 0
        return silence

    @contextlib.asynccontextmanager
    async def at_rest(self):
        """Each request that is under way gets its answer, and no other is sent."""
        self._going.clear()
        await eventually(lambda: self._check_tasks() or self._resting == len(self._tasks), 120)
        yield
        self._last_answer = time.monotonic()
        self._going.set()

    def _check_tasks(self):
        for task in self._tasks:
            if task.done():
                task.result()

    async def abandon(self):
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks)

    async def _run(self, url, number):
        choose, held = random.Random(number).choice, []
        async with Client(url, timeout=120) as client:
            while True:
                self._resting += 1
                await self._going.wait()
                self._resting -= 1
                if len(held) == KEPT_BY_EACH or (held and choose((True, False, False, False))):
                    await self._release(client, held.pop(0))
                else:
                    name = f"c{number}-{self._steps[number]}"
                    held += await self._place(client, {"name": name} | choose(SIZES))
                self._steps[number] += 1

    async def _place(self, client, workload):
        decision = await client.place(workload)
        self._count("placed" if decision.accepted else "refused")
        self.events.add(("placed" if decision.accepted else "refused", decision.workload))
        if not decision.accepted:
            return []
        self.told[decision.workload] = _, cards = placement(decision)
        for card, share in cards:
            self._shares[card] += share
            assert self._shares[card] <= 1, f"{card} is granted twice, last to {workload}"
        return [decision.workload]

    async def _release(self, client, name):
        # The answer to a release cannot tell a placement that was lost from a repeated request.
        assert placement(await client.explain(name)) == self.told[name]
        self._count("checked")
        for card, share in self.told.pop(name)[1]:
            self._shares[card] -= share
        await client.release(name)
        self._count("released")
        self.events.add(("released", name))

    def _count(self, answer):
        self.answers[answer] += 1
        now = time.monotonic()
        self._longest_silence = max(self._longest_silence, now - self._last_answer)
        self._last_answer = now
