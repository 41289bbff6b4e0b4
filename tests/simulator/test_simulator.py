import asyncio
import contextlib
from collections import Counter

import pytest

from tests.simulator.archive import Access
from tests.simulator.run import simulate
from wattshed import Unavailable
from wattshed_services.allocator.engine.handlers import adoption, liveness, reconciler
from wattshed_services.allocator.engine.index.power import Power
from wattshed_services.allocator.engine.model.meters import Meter
from wattshed_services.allocator.engine.model.policy import PowerPolicy
from wattshed_services.allocator.engine.model.quotas import Allowance
from wattshed_services.allocator.engine.recording.recorder import Recorder
from wattshed_services.allocator.engine.steering import commands
from wattshed_services.allocator.engine.steering.control import Control
from wattshed_services.allocator.ledger import Ledger
from wattshed_services.history.index import Index
from wattshed_services.store.scrub import Scrub


@pytest.mark.parametrize("first", range(0, 80, 40))
def test_nothing_is_overbooked_or_lost_and_all_moves_finish(first):
    counts = sum(map(simulate, range(first, first + 40)), Counter())
    for happening in (
        "admissions",
        "adoptions",
        "moves for update",
        "moves for lost",
        "swaps of one shard",
        "orphans",
        "snapshots",
        "crash",
        "loss",
        "refused held",
        "refused power_cap",
        "starts from the line",
        "preemptions",
        "timeouts",
        "checked raises",
        "sheddings",
        "reboots",
        "past events",
        "history gaps",
    ):
        assert counts[happening], f"these seeds never led to: {happening}"
    assert counts["terms"] > 50


def test_a_seed_replays():
    assert simulate(7) == simulate(7) != simulate(8)


# Seeds that are known to show a rare fault. If a change hides it there, the search goes on.
FIRST_SEEDS = {"add": 12, "covers": 129, "_silenced_together": 9}


def run_seeds(first=1, **options):
    for seed in range(first, 400):  # until the first fails
        simulate(seed, **options)


def test_it_finds_the_fault_with_the_fence_taken_out():
    with pytest.raises(
        AssertionError, match=r"overbooked|placed twice|not placed|passed a cap|was held|went back"
    ):
        run_seeds(fenced=False)


def test_it_finds_the_fault_with_the_scrub_taken_out(monkeypatch):
    async def finds_nothing(_):
        return None

    monkeypatch.setattr(Scrub, "find_fault", finds_nothing)
    with pytest.raises(TimeoutError):  # nothing can read the store again
        run_seeds()


def test_it_finds_the_fault_with_the_wait_for_the_append_taken_out(monkeypatch):
    def answer_first(ledger, work, add=Ledger.add):
        if answer := work.ticket:
            work.ticket = None
            asyncio.get_running_loop().call_later(0.05, answer, work.reply)
        add(ledger, work)

    monkeypatch.setattr(Ledger, "add", answer_first)
    with pytest.raises(AssertionError, match="was acknowledged"):
        run_seeds()


def forgets_its_peak(meter, sample, _, add=Meter.add):
    add(meter, sample, 0)


def trusts_declarations(policy, declared, millicores, _, count=PowerPolicy.shard_units):
    return count(policy, declared, millicores, 0)


def suspects_all_silence(leader):
    lost = leader.state.lost
    return set(lost) if 2 * len(lost) > len(leader.state.nodes) else set()


def keeps_copies(index, lane, messages, take=Index.take):
    for message in messages:
        index.cursors[lane].highest.clear()
        take(index, lane, [message])


async def waits_for_no_answer(access, lane, data, publish=Access.publish):
    with contextlib.suppress(Unavailable):
        await publish(access, lane, data)


@pytest.mark.parametrize(
    ("owner", "name", "faulty", "found"),
    [
        (Meter, "add", forgets_its_peak, "passed a cap"),
        (PowerPolicy, "shard_units", trusts_declarations, "passed a cap|has drifted"),
        (adoption, "_card_conflict", lambda *_: None, "overbooked"),
        (reconciler, "_moving", lambda *_: set(), "passed max_moving"),
        (Power, "remeasure", lambda *_: None, "a fresh build has|passed a cap"),
        (commands, "may_raise", lambda *_: True, "was raised past the cap"),
        (Control, "caps_short_for", lambda *_: [], "before its watts were free"),
        (Allowance, "covers", lambda *_: True, "passed its quota"),
        (Index, "take", keeps_copies, "doubled in the history"),
        (Access, "publish", waits_for_no_answer, "missing from the history"),
        (Recorder, "after", lambda *_: None, "usage counts other cards"),
        (liveness, "_silenced_together", suspects_all_silence, None),
    ],
    ids=lambda value: value if isinstance(value, str) and " " not in value else "",
)
def test_it_finds_a_fault_that_is_put_into_the_engine(owner, name, faulty, found, monkeypatch):
    monkeypatch.setattr(owner, name, faulty)
    with pytest.raises(AssertionError if found else TimeoutError, match=found):
        run_seeds(FIRST_SEEDS.get(name, 1))
