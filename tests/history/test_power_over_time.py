import pytest

from tests.support.engine import START, caps, node
from tests.support.history import DAY, HOUR


def test_a_point_has_the_plan_the_readings_the_limit_and_how_near_it_came(recording):
    cell = recording(node("n1", rack="r1"), budgets=caps(rack_r1=5_000))
    cell.place("w", gpus=2)
    for watts in (2_000, 4_600):
        cell.read("rack:r1", watts)
        cell.wait(5)

    (point,) = cell.power("rack:r1")

    assert (point.start, point.end) == (cell.time(-10), cell.time())
    assert (point.planned_watts, point.limit_watts) == (2_400, 5_000)
    assert (point.measured_watts, point.peak_measured_watts) == (3_300, 4_600)
    assert point.least_headroom_watts == 400


def test_a_rack_is_measured_once_all_its_nodes_are(recording):
    cell = recording(node("n1", rack="r1"), node("n2", rack="r1"))
    for name in ("n1", "n2"):
        cell.read(f"node:{name}", 900)
        cell.wait(10)
    assert [(p.measured_watts, p.limit_watts) for p in cell.power("rack:r1")] == [
        (None, None),
        (1_800, None),
    ]


def test_a_point_has_the_lowest_limit_of_its_interval(recording):
    cell = recording(node("n1", rack="r1"), budgets=caps(rack_r1=5_000), shed_lead=1)
    cell.cap("rack:r1", watts=3_000, start=cell.time(13), end=cell.time(17))
    cell.wait(30, by=1)
    found = [(p.limit_watts, p.least_headroom_watts) for p in cell.power("rack:r1")]
    assert found == [(5_000, 4_000), (3_000, 2_000), (5_000, 4_000)]


def test_old_samples_are_merged_and_keep_their_mean_and_their_peak(recording):
    cell = recording(node("n1", rack="r1"), budgets=caps(rack_r1=5_000))
    for step in range(HOUR // 10):
        cell.read("rack:r1", 4_600 if step == 100 else 1_000)
        cell.wait(10, by=10)
    counts = []
    for age in (0, 8 * HOUR, 3 * DAY):
        cell.wait(START + HOUR + age - cell.now, by=HOUR)
        points = cell.power("rack:r1", until=cell.time(-age), points=2_000)
        counts.append(len(points))
        assert sum(p.measured_watts for p in points) / len(points) == pytest.approx(1_010, abs=0.1)
        assert max(p.peak_measured_watts for p in points) == 4_600
        assert min(p.least_headroom_watts for p in points) == 400
    assert counts == [360, 12, 1]


def test_no_more_points_come_than_were_asked_for(recording):
    cell = recording(node("n1", rack="r1"))
    cell.wait(1_000, by=10)
    points = cell.power("rack:r1", points=7)
    assert len(points) == 7
    assert [p.end for p in points[:-1]] == [p.start for p in points[1:]]
