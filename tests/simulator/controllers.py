"""Programs that place, adopt, scale, update and release, and do as they are asked."""

import asyncio
import contextlib
from itertools import count

from tests.simulator.hall import NODES, PROFILE, SLICED, TEAMS
from tests.simulator.witness import ADOPTING
from wattshed import Client, InvalidRequest, Unavailable

_RULES_KEPT = ("keep_replicas", "lease", "queue", "priority", "preemptible", "time_limit")


async def answered(call, *args, **options):
    """Ask until there is an answer."""
    while True:
        with contextlib.suppress(Unavailable):
            return await call(*args, **options)


class Controller:
    """It uses a few names again and again, and keeps in `mine` what it was told is placed."""

    def __init__(self, cell, rng, name):
        self.cell, self.rng, self.name = cell, rng, name
        self.client = Client("nats://simulated")
        self.client._bus = cell
        self.mine = {}
        self.refused = set()
        self._leased = set()
        self._timed = set()
        self._requests = count()

    async def work(self, until):
        rng, clock = self.rng, asyncio.get_running_loop().time
        acts = {self._release: 4, self._scale: 3, self._replace: 1, self._update: 4, self._tend: 8}
        while clock() < until:
            await asyncio.sleep(rng.uniform(0, 1.5))
            name = f"{self.name}-{rng.randrange(3)}"
            if name in self.mine:
                (act,) = rng.choices(list(acts), list(acts.values()))
                await self._unless_expired(act, name)
            else:
                await (self._adopt if rng.random() < 0.2 else self._place)(name)

    async def tend(self):
        for name in list(self.mine):
            await self._unless_expired(self._tend, name, may_crash=False)

    async def _unless_expired(self, act, name, **options):
        try:
            await act(name, **options)
        except InvalidRequest as error:
            may_have_ended = name in self._leased | self._timed
            if not may_have_ended or error.code not in ("conflict", "not_found"):
                raise
            await self._release(name)

    async def _tend(self, name, may_crash=True):
        mine, sent = self.mine[name], asyncio.get_running_loop().time()
        if name in self._leased:
            if (await self._ask(self.client.renew, mine)).orphaned:
                return await self._release(name)
            self.cell.witness.told_renewed(mine, sent)
        if may_crash and self.rng.random() < 0.1:
            await answered(self.client.queue)
        await self._ask(self.client.ready, mine)
        now = await self._ask(self.client.stopped, mine)
        if now.timed_out:
            return await self._release(name)
        if may_crash and now.spec.get("keep_replicas") and now.replicas and self.rng.random() < 0.3:
            self.cell.witness.counts["crashed replicas"] += 1
            await self._ask(self.client.stopped, mine, self.rng.choice(now.replicas).id)
        return None

    async def _release(self, name):
        await answered(self.client.release, self.mine[name])
        self.cell.witness.told_released(self.mine.pop(name))

    async def _scale(self, name):
        await self._ask(self.client.scale, self.mine[name], self.rng.randint(1, 3))

    async def _replace(self, name):
        await self._ask(self.client.replace, self.mine[name])

    async def _update(self, name):
        rng, mine = self.rng, self.mine[name]
        rules = {key: mine.spec[key] for key in _RULES_KEPT if key in mine.spec}
        if "priority" in rules and rng.random() < 0.3:
            rules["priority"] = rng.randrange(3)
        spec = self._some_spec(name) | rules | {"uid": mine.uid}
        if rng.random() < 0.3:
            spec["replicas"] = rng.randint(1, 3)
        if rng.random() < 0.3:
            await answered(self.client.update, spec, dry_run=True)
        self.cell.witness.told_spec(await self._ask(self.client.update, spec), spec)

    async def _place(self, name):
        rng = self.rng
        spec = self._some_spec(name) | {"replicas": rng.choice([1, 1, 2, 3])}
        spec["keep_replicas"] = rng.random() < 0.3
        if rng.random() < 0.15:
            spec |= {"lease": 10, "on_expiry": rng.choice(["keep", "release"])}
            self._leased.add(name)
        if rng.random() < 0.6:
            spec |= self._some_terms(name)
        if decision := await self._claim(self.client.place, spec):
            self.cell.witness.told_spec(decision, spec)

    def _some_terms(self, name):
        rng = self.rng
        terms = {
            "queue": rng.random() < 0.85,
            "priority": rng.randrange(3),
            "team": rng.choice([*TEAMS, None]),
            "preemptible": rng.random() < 0.6,
        }
        if rng.random() < 0.4:
            terms["time_limit"] = rng.randint(3, 15)
            self._timed.add(name)
        return terms

    async def _adopt(self, name):
        rng, cards = self.rng, [f"cuda{i}" for i in range(4)]
        layout = [[(rng.choice(NODES), rng.sample(cards, rng.randint(1, 3)))]]
        if rng.random() < 0.3:
            layout = [[(SLICED, [rng.choice(["cuda3", "cuda3-0", "cuda3-2"])])]]
        elif rng.random() < 0.4:
            layout.append([(node, [rng.choice(cards)]) for node in rng.sample(NODES, 2)])
        replicas = [{"shards": [{"node": n, "gpus": ids} for n, ids in one]} for one in layout]
        request_id = f"{ADOPTING}{self.name}/{next(self._requests)}"
        adoption = {"name": name, "replicas": replicas, "request_id": request_id}
        await self._claim(self.client.adopt, adoption)

    async def _claim(self, call, request):
        name, archive = request["name"], self.cell.witness.archive
        gaps = archive.gaps
        try:
            decision = await self._ask(call, request)
        except InvalidRequest as error:
            is_recut = error.code == "not_found" and call == self.client.adopt
            # A stray copy of a request that was refused may arrive when there is room.
            if not (
                is_recut
                or (error.code == "conflict" and name in self.refused | self._leased | self._timed)
            ):
                raise
            self.refused.add(name)
            with contextlib.suppress(InvalidRequest):
                if (found := await self._ask(self.client.explain, name)).uid:
                    self.mine[name] = found
            return None
        if decision.uid is None or not (decision.accepted or decision.waiting):
            self.refused.add(name)
            archive.told_refused(request["request_id"], gaps)
            self.cell.witness.counts.update(f"refused {r.reason}" for r in decision.rejections)
            return None
        self.mine[name] = decision
        return decision

    def _some_spec(self, name):
        rng = self.rng
        shard = {
            "shards": rng.choice([1, 1, 1, 2]),
            "gpus": rng.choice([0.3, 0.5, 1, 1, 1.5, 2]),
            "cpus": rng.choice([0, 2]),
            "watts": rng.choice([None, None, None, 500, 0]),
        }
        if rng.random() < 0.1:
            shard |= {"shards": 1, "gpus": 1, "mig": PROFILE}
        if rng.random() < 0.15:
            shard = {"groups": [{"name": "launcher", "cpus": 1}, {"name": "workers"} | shard]}
        return shard | {
            "name": name,
            "shards_per_node": rng.choice([1, 1, 2]),
            "min_gpu_watts": rng.choice([None, None, 200, 500]),
            "move": rng.choice(["replica", "shard"]),
            "max_moving": rng.choice([1, 1, 2]),
            "break_first": rng.random() < 0.3,
            "request_id": f"{self.name}/{next(self._requests)}",
        }

    async def _ask(self, call, *args):
        decision = await answered(call, *args)
        self.cell.witness.told(decision)
        return decision
