"""A network that loses, repeats and delays messages, and a JetStream behind it."""

import asyncio
import contextlib

from tests.simulator.loop import elsewhere
from wattshed import Unavailable
from wattshed_services.store.streams import StoreFull


class Network:
    def __init__(self, rng):
        self.rng = rng
        self.faultiness = 0.0
        self.down = False

    def send(self, arrive, *args):
        """Once, twice or never; promptly, or after its sender has given up."""
        rng, odds = self.rng, self.faultiness
        copies = 0 if self.down or rng.random() < odds else 1 + (rng.random() < odds)
        for _ in range(copies):
            delay = rng.uniform(0, 5) if rng.random() < odds else rng.uniform(0.001, 0.01)
            elsewhere(delay, arrive, *args)

    async def request(self, serve, timeout):
        """`serve` gets a function to answer by, with a value or an exception."""
        answered = asyncio.get_running_loop().create_future()

        def receive(answer):
            if not answered.done():
                answered.set_result(answer)

        self.send(serve, lambda answer: self.send(receive, answer))
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                if isinstance(answer := await answered, Exception):
                    raise answer
                return answer
        raise Unavailable("no answer")


class Stream:
    """What the server holds of one journal. `stored` hears of each entry as it is stored."""

    def __init__(self, stored, fenced=True):
        self.entries, self.banks = {}, ({}, {})
        self.last, self.last_parts, self.mark = 0, [0, 0], 0
        self._stored, self._fenced = stored, fenced
        self.refusals = 0
        """So many of the next appends are refused, each spending a slot as nats-server does."""

    def append(self, data, after, mark):
        if self._fenced and after != self.last:
            return False
        self.last += 1
        if self.refusals:
            self.refusals -= 1
            return StoreFull("the simulated account is at its limit")
        if mark:
            self.entries, self.mark = {}, self.last
        self.entries[self.last] = data
        self._stored(data)
        return True

    def put_part(self, bank, data, after, first):
        if after != self.last_parts[bank]:
            return False
        if first:
            self.banks[bank].clear()
        self.last_parts[bank] += 1
        self.banks[bank][after + 1] = data
        return True

    def get_part(self, bank, number):
        return self.banks[bank].get(self.last_parts[bank] if number is None else number)

    def lose_the_start(self, rng):
        """As a server does that replays a purge wrongly."""
        held = rng.choice([self.entries, *self.banks])
        for number in sorted(held)[: rng.randint(1, 3)]:
            del held[number]


class Store:
    """One process's way to a stream. Its small messages make batches and snapshots split."""

    max_bytes = 16_000

    def __init__(self, stream, network, cut_off=lambda: False):
        self._stream, self._network, self._cut_off = stream, network, cut_off

    async def _call(self, operation, *args):
        reaches = not self._cut_off()
        return await self._network.request(lambda reply: reaches and reply(operation(*args)), 0.5)

    async def append(self, data, after, mark):
        return await self._call(self._stream.append, data, after, mark)

    async def last(self):
        return await self._call(lambda: self._stream.last)

    async def read(self, sequence):
        return await self._call(lambda: self._stream.entries.get(sequence))

    async def last_mark(self):
        return await self._call(lambda: self._stream.entries.get(self._stream.mark))

    async def open_bank(self, bank):
        return await self._call(lambda: self._stream.last_parts[bank])

    async def put_part(self, *part, first):
        return await self._call(self._stream.put_part, *part, first)

    async def get_part(self, bank, number):
        return await self._call(self._stream.get_part, bank, number)
