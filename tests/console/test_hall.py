"""What is drawn for a domain and for cards."""

from datetime import UTC, datetime

from wattshed import DomainStatus
from wattshed.messages import CardStatus, HoldStatus
from wattshed_services.console.fleet import shares_of
from wattshed_services.console.hall import flags_of, places_of


def domain(name, parent=None, planned=0, excess=0, cap=None, held=False, **more):
    watts = {"planned_watts": planned, "excess_watts": excess, "cap_watts": cap}
    return DomainStatus(name, planned + excess, cap and cap * 0.9, held, parent, **watts, **more)


def test_a_bar_is_to_scale_and_holds_all_of_an_overload():
    domains = [
        domain("rack:1", planned=450, excess=225, cap=1000),
        domain("rack:2", planned=900, excess=1800, cap=1000),
        domain("rack:3", planned=1350),
        domain("row:empty"),
    ]
    empty, within, over, uncapped = (place.bar for place in places_of(domains))
    assert [round(part / within.limit, 2) for part in within] == [0.5, 0.25, 1, 0]
    assert [round(part / over.limit, 1) for part in over] == [1, 2, 1, 0]
    assert 95 < over.planned + over.excess <= 100
    assert (round(uncapped.planned / over.planned, 1), uncapped.limit) == (1.5, None)
    assert empty == (0, 0, None, 0)


def test_an_unhealthy_card_is_neither_in_use_nor_free():
    shared = CardStatus("cuda0", "n1", "H100", shares="1", free="0.25")
    broken = CardStatus("cuda1", "n1", "H100", shares="1", free="0", healthy=False)
    assert shares_of([shared, broken]) == (750, 250, 2000)


def test_a_dead_feed_or_a_timed_cap_is_not_shown_as_held():
    past, future = (datetime(year, 1, 1, tzinfo=UTC) for year in (2020, 2999))

    def flags(key, **fields):
        status = domain("pdu:b", **{key: (HoldStatus("a", "pdu:b", past, **fields),)})
        return [flag[0] for flag in flags_of(status)]

    assert flags("holds", feed_out=True, start=past) == ["feed out"]
    assert flags("holds", feed_out=True, start=future) == ["hold to come"]
    assert flags("timed_caps", percent=80) == ["timed cap"]
    assert flags("timed_caps", percent=80, start=future) == ["cap to come"]
