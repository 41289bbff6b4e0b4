import asyncio
from collections import Counter

import pytest

from tests.simulator.run import simulate
from wattshed_services.allocator.ledger import Ledger
from wattshed_services.store.scrub import Scrub


@pytest.mark.parametrize("first", range(0, 300, 25))
def test_nothing_is_overbooked_or_lost_and_all_moves_finish(first):
    counts = sum(map(simulate, range(first, first + 25)), Counter())
    for happening in (
        "admissions",
        "moves",
        "snapshots",
        "crash",
        "loss",
        "refused held",
        "refused power_cap",
    ):
        assert counts[happening], f"these seeds never led to: {happening}"
    assert counts["terms"] > 50


def test_a_seed_replays():
    assert simulate(7) == simulate(7) != simulate(8)


def run_seeds(**options):
    for seed in range(25):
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
