import json
import math

import pytest

from tests.support.limits import Cards
from wattshed.messages import Limits
from wattshed_services.discovery.limits.limiter import Limiter, Offer
from wattshed_services.hardware.limit_driver import Board, LimitDenied, LimitFailed


class Machine(Cards):
    """Card c has an administrator's lower limit."""

    def __init__(self, path):
        super().__init__(a=300, b=300, c=250)
        self.path = path
        self.restart()

    def restart(self):
        self.limiter = Limiter(self.path, {"nvidia": self})

    def round(self, revision=None, wanted="abc", **limits):
        boards = [Board(card, "nvidia") for card in self.limits]
        return self.limiter.round(boards, set(wanted), revision and Limits("n", revision, limits))


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path / "limits.json")


def reported(outcome):
    return outcome.revision, {card.id: card.limit_watts for card in outcome.cards}


def test_nothing_changes_before_a_command_and_an_administrators_limit_is_the_full_one(machine):
    outcome = machine.round()
    assert reported(outcome) == (0, {"a": 300, "b": 300, "c": 250})
    assert outcome.offers["c"] == Offer(250, (100, 250))
    machine.limits["c"] = 220
    assert machine.round().offers["c"] == Offer(220, (100, 220))
    assert (machine.changes, outcome.warnings) == ([], ())


def test_a_command_is_on_disk_before_any_card_is_set_and_cuts_come_first(machine):
    machine.round(1, a=100, b=300)
    on_disk = []
    machine.before_set = lambda: on_disk.append(json.loads(machine.path.read_text())["revision"])
    assert reported(machine.round(2, a=280, b=120)) == (2, {"a": 280, "b": 120, "c": 250})
    assert (machine.changes[1:], on_disk) == ([("b", 120), ("a", 280)], [2, 2])


@pytest.mark.parametrize("revision", [6, 7])
def test_a_revision_that_is_not_above_the_last_is_ignored_even_after_a_restart(machine, revision):
    machine.round(7, a=150)
    machine.restart()
    outcome = machine.round(revision, a=300)
    assert (outcome.revision, machine.limits["a"], outcome.commands) == (7, 150, {"stale": 1})


@pytest.mark.parametrize("watts", [99.9, 250.1, 0, -150, math.nan, math.inf])
def test_a_limit_outside_the_range_or_for_an_unknown_card_is_never_set(machine, watts):
    outcome = machine.round(1, a=150, c=watts, z=150)
    assert reported(outcome) == (1, {"a": 150, "b": 300, "c": 250})
    assert outcome.warnings[0].endswith("not set: c, z")
    assert list(json.loads(machine.path.read_text())["boards"]) == ["a"]


def test_the_full_limit_outlasts_a_restart_and_the_set_limit_a_reboot(machine):
    machine.round(3, a=150, c=120)
    machine.restart()
    assert machine.round().offers["a"] == Offer(300, (100, 300))
    machine.limits.update(a=300, c=300)
    machine.restart()
    outcome = machine.round()
    assert reported(outcome) == (3, {"a": 150, "b": 300, "c": 120})
    assert (outcome.offers["c"].full_watts, outcome.settings) == (250, {"mended": 2})


def test_a_command_that_comes_while_the_driver_reloads_is_set_when_it_is_back(machine):
    machine.round(1, a=200)
    machine.unreadable.add("a")
    outcome = machine.round(2, a=150)
    assert reported(outcome) == (2, {"b": 300, "c": 250})
    assert outcome.offers["a"].range_watts == (100, 300)
    machine.unreadable.clear()
    machine.limits["a"] = 300
    assert reported(machine.round())[1]["a"] == 150


def test_a_card_that_fails_shows_its_true_limit_and_is_tried_again(machine):
    machine.round()
    machine.failures["a"] = LimitFailed("busy")
    outcome = machine.round(1, a=150, b=150)
    assert reported(outcome) == (1, {"a": 300, "b": 150, "c": 250})
    assert "a was told 150 W and reads back 300 W" in outcome.warnings
    machine.failures.clear()
    assert reported(machine.round())[1]["a"] == 150


def test_a_card_that_may_not_be_set_is_offered_with_no_range(machine):
    machine.failures["a"] = LimitDenied("no permission")
    outcome = machine.round(1, b=150)
    assert outcome.warnings == ("the power limit of a may not be set: no permission",)
    machine.failures["b"] = LimitDenied("no permission")
    machine.round(2, b=200)
    machine.failures.clear()
    assert machine.round().offers == {"b": Offer(300), "c": Offer(250, (100, 250))}


def test_a_command_that_cannot_be_stored_is_neither_set_nor_confirmed(machine):
    machine.round(1, a=200)
    machine.path.with_suffix(".new").mkdir()
    outcome = machine.round(2, a=150)
    assert reported(outcome) == (1, {"a": 200, "b": 300, "c": 250})
    assert "cannot be written" in outcome.warnings[0]
    machine.restart()
    assert machine.round().offers == {"a": Offer(300)}


@pytest.mark.parametrize(
    "text",
    [b"", b"\xff", b"{}", b'{"revision": 1, "boards": {"a": {"limit_watts": 0, "full_watts": 9}}}'],
)
def test_a_damaged_file_is_kept_and_nothing_is_set(machine, text):
    machine.path.write_bytes(text)
    machine.restart()
    outcome = machine.round(9, a=150)
    assert (outcome.offers, machine.changes, machine.path.read_bytes()) == ({}, [], text)
    assert "remove the file" in outcome.warnings[0]


def test_cards_that_are_no_longer_controlled_get_their_full_limit_once(machine):
    machine.round(4, a=150, c=120)
    machine.failures["c"] = LimitDenied("no permission")
    outcome = machine.round(wanted="")
    assert (machine.limits, outcome.offers) == ({"a": 300, "b": 300, "c": 120}, {"c": Offer(250)})
    assert "set its power limit to 250 W" in outcome.warnings[-1]
    machine.failures.clear()
    machine.limits["a"] = 200
    machine.restart()
    outcome = machine.round(wanted="")
    assert (machine.limits, outcome.offers) == ({"a": 200, "b": 300, "c": 250}, {})
    assert outcome.revision == 4
