import pytest

from tests.support.engine import node
from tests.support.history import HOUR
from wattshed import InvalidRequest, Workload, subjects
from wattshed.messages import HistoryQuery
from wattshed_services.allocator.engine.io import Request
from wattshed_services.history import events
from wattshed_services.store.history import Lane

ONE_CARD = {"gpus": 1, "queue": True}


def told(cell, **query):
    return [(event.kind, event.workload) for event in cell.history(**query).items]


def test_what_a_request_sets_off_is_not_put_down_to_its_asker(recording):
    cell = recording(node("n1", 1))
    cell.place("sweep", preemptible=True, user="ann", **ONE_CARD)
    urgent = Workload("urgent", priority=1, **ONE_CARD)
    cell.step(Request(subjects.PLACE, urgent, "f" * 32, who="bob"))
    cell.settle()

    (queued,) = cell.history(workload="urgent").items
    (preempted,) = cell.history(kinds=("preempted",)).items

    assert (queued.who, queued.trace_id, queued.asked["priority"]) == ("bob", "f" * 32, 1)
    assert (preempted.workload, preempted.who, preempted.asked) == ("sweep", None, None)
    assert "urgent" in preempted.message


def test_a_dry_run_leaves_no_event(recording):
    cell = recording(node("n1", 1))
    assert (cell.fits(gpus=1), cell.fits(gpus=2)) == (True, False)
    assert told(cell, kinds=("workload",)) == []


def test_a_refusal_that_is_asked_for_again_is_one_event_and_a_later_one_another(recording):
    cell = recording(node("n1", 1))
    for seconds in (3, 3, HOUR, 0):
        cell.place("w", gpus=2, request_id="once")
        cell.wait(seconds, by=HOUR)
    first, _ = cell.history(workload="w").items
    assert [rejection.reason for rejection in first.rejections] == ["gpu"]


def test_a_domain_has_the_events_of_what_lay_in_it_then(recording):
    cell = recording(node("n1", 1, rack="r1"), node("n2", 1, rack="r10"))
    cell.place("before", gpus=1, selector={"rack": "r1"})
    cell.place("beside", gpus=1)
    cell.label("n1", rack="r2")
    cell.release("before")
    of_work = {"kinds": ("workload.placed", "workload.released")}
    assert told(cell, domain="rack:r1", **of_work) == [("workload.placed", "before")]
    assert told(cell, domain="rack:r10")[0] == ("node.joined", None)
    assert told(cell, domain="rack:r2", **of_work) == [("workload.released", "before")]


def test_filters_are_exact_and_a_search_is_plain_text(recording):
    cell = recording(node("n1"))
    for name, team in (("a_b", "red"), ("axb", "redder")):
        cell.place(name, gpus=1, team=team)
    only = [("workload.placed", "a_b")]
    assert told(cell, team="red") == told(cell, search="A_B") == told(cell, workload="a_b") == only
    assert told(cell, search="%") == told(cell, search="' OR 1 --") == []


@pytest.mark.parametrize("newest_first", [False, True])
def test_pages_miss_and_repeat_nothing_of_one_instant(newest_first, recording):
    cell = recording(node("n1"))
    names = [f"w{i}" for i in range(8)]
    for name in names:
        cell.place(name, gpus=1)
    found, after = [], None
    for _ in range(3):
        page = cell.history(kinds=("placed",), limit=3, after=after, newest_first=newest_first)
        found, after = found + [event.workload for event in page.items], page.next
    assert (found, after) == (names[:: -1 if newest_first else 1], None)


def test_a_page_fits_its_message(recording):
    cell = recording(node("n1"))
    for i in range(8):
        cell.place(f"w{i}", gpus=1)
    cell.ship()
    page = events.page(cell.index, HistoryQuery(), 1_000)
    assert 0 < len(page.items) < 8
    assert page.next


def test_what_a_stream_has_dropped_leaves_the_index_and_the_other_stream_keeps_its_own(recording):
    cell = recording(node("n1", 1))
    for name in ("old", "new"):
        cell.place(name, cpus=1)
        cell.place(f"{name}-refused", gpus=2)
        cell.ship()
        cell.wait(HOUR, by=HOUR)
    cell.index.prune(Lane.REFUSALS, 2, cell.messages[Lane.REFUSALS][1])
    assert [name for _, name in told(cell, kinds=("workload",))] == ["old", "new", "new-refused"]

    cell.index.prune(Lane.MAIN, 2, cell.messages[Lane.MAIN][1])
    assert [name for _, name in told(cell, kinds=("workload",))] == ["new", "new-refused"]
    assert "the history begins at 2030-01-01 01:00" in cell.usage().warnings[0]


def test_a_message_that_is_not_ours_is_passed_over(recording):
    cell = recording(node("n1"))
    cell.index.take(Lane.MAIN, [(1, b""), (2, b"\xc1 not msgpack"), (3, b"\x93\x02\xa0\x91\x01")])
    cell.place("w", gpus=1)
    assert told(cell, workload="w") == [("workload.placed", "w")]


@pytest.mark.parametrize(
    ("query", "error"),
    [
        ({"kinds": ("workload.plced",)}, "did you mean 'workload.placed'"),
        ({"domain": "r1"}, "domain: "),
        ({"after": "nan:1"}, "is not the key of a page"),
    ],
)
def test_a_bad_query_names_the_fix(query, error, recording):
    with pytest.raises(InvalidRequest, match=error):
        recording(node("n1")).history(**query)
