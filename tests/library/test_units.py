import contextlib
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from wattshed import InvalidRequest, limits, units
from wattshed.units import parse_bytes, parse_milli, parse_seconds, parse_watts

BOUNDS = {
    parse_bytes: limits.BYTES,
    parse_watts: limits.WATTS,
    parse_seconds: limits.SECONDS,
    parse_milli: limits.CPUS * 1000,
}
PIECES = [*"0123456789.,-+e \t_²٣\ud800", "e999", "9" * 40, "nan", "inf", "GiB", "kW", "h", "ms"]
QUANTITIES = st.one_of(
    st.lists(st.sampled_from(PIECES), max_size=8).map("".join),
    st.text(),
    st.floats(),
    st.integers(),
    st.integers(0, 20_000).map(lambda bits: 1 << bits),
)


@pytest.mark.parametrize(
    ("parse", "written", "value"),
    [
        (parse_bytes, "80GiB", 80 << 30),
        (parse_bytes, "80 gi", 80 << 30),
        (parse_bytes, "80G", 80 << 30),
        (parse_bytes, "80GB", 80 * 10**9),
        (parse_bytes, "1.5 TiB", 3 << 39),
        (parse_bytes, 1 << 30, 1 << 30),
        (parse_bytes, "0", 0),
        (parse_watts, "30 kW", 30_000),
        (parse_watts, "30\xa0KW", 30_000),
        (parse_watts, "1.2MW", 1_200_000),
        (parse_watts, "3e4", 30_000),
        (parse_seconds, "1h 30m", 5_400),
        (parse_seconds, "2 min", 120),
        (parse_seconds, "250ms", 0.25),
        (parse_milli, 0.1 + 0.2, 300),
        (parse_milli, "2.0", 2_000),
    ],
)
def test_quantities_read_as_people_write_them(parse, written, value):
    assert parse(written) == value


@pytest.mark.parametrize(
    ("parse", "written", "cause"),
    [
        (parse_bytes, 512, "add a unit, as in 512GiB"),
        (parse_bytes, "1GiB 2MiB", "cannot read"),
        (parse_watts, "30,000", "comma"),
        (parse_watts, "30 kVA", "cannot read"),
        (parse_watts, "-5", "negative"),
        (parse_watts, float("nan"), "cannot read"),
        (parse_watts, "1e999", "past the limit of 10,000,000,000 W;"),
        (parse_milli, 100_001, "past the limit of 100,000;"),
        (parse_bytes, "65PiB", "past the limit of 64 PiB;"),
        (parse_seconds, "3651d", "past the limit of 3,650 days;"),
        (parse_seconds, "1h30", "cannot read"),
        (parse_milli, 0.0005, "use 0.001"),
        (parse_milli, 0.3333, "use 0.333 or 0.334"),
        pytest.param(parse_seconds, "1s" * 1_000_000, "too long", id="long"),
    ],
)
def test_a_doubtful_quantity_is_refused_with_its_cause(parse, written, cause):
    with pytest.raises(InvalidRequest, match=cause):
        parse(written)


@pytest.mark.parametrize("parse", BOUNDS, ids=lambda parse: parse.__name__)
@given(QUANTITIES)
def test_any_quantity_is_within_bounds_or_refused(parse, written):
    with contextlib.suppress(InvalidRequest):
        assert 0 <= parse(written) <= BOUNDS[parse]


@given(st.integers(0, limits.CPUS * 1000))
def test_thousandths_survive_text_and_floats_exactly(milli):
    text = units.format_milli(milli)
    assert Fraction(text) == Fraction(milli, 1000)
    assert parse_milli(text) == parse_milli(milli / 1000) == milli


@given(st.integers(0, limits.BYTES // 2))
def test_a_size_that_we_print_can_be_typed_back(amount):
    assert parse_bytes(units.format_bytes(amount)) == pytest.approx(amount, rel=0.006, abs=1)
