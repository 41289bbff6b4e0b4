import pytest

from tests.support.collector import series
from wattshed_services.runtime import metrics


async def test_a_long_family_has_one_heading_and_keeps_its_labels_as_text():
    family = metrics.gauges("watts", "Draw.", "domain")
    names = [f'rack:"{number}\\' for number in range(1_000)]
    for name in names:
        family.add_metric([name], 1)
    text = (await metrics.exposition([family])).decode()
    assert text.count("# TYPE") == 1
    assert list(series(text)) == [("wattshed_watts", name) for name in names]


async def test_a_duration_counts_in_each_bucket_from_its_own_bound_up():
    durations = metrics.Durations("wait", "Waits.")
    for seconds in (0.001, 0.002, 99):
        durations.add(seconds)
    family = durations.family()
    scraped = series((await metrics.exposition([family])).decode())
    bounds = ("0.0005", "0.001", "10.0", "+Inf")
    assert [scraped["wattshed_wait_bucket", bound] for bound in bounds] == [0, 1, 2, 3]
    assert scraped["wattshed_wait_sum",] == pytest.approx(99.003)
