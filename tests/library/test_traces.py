"""With nothing set up to record spans, as in this process."""

import random

import pytest

from wattshed._transport import traces

TRACE = "0af7651916cd43dd8448eb211c80319c"
PARENT = f"00-{TRACE}-b7ad6b7169203331-00"


def test_a_senders_context_passes_through_unchanged():
    with traces.processing("subject", {"Traceparent": PARENT, "TraceState": "a=1", "x": "y"}):
        assert (traces.current_trace_id(), traces.traceparent()) == (TRACE, PARENT)
        with traces.sending("onward"):
            assert traces.headers() == {"traceparent": PARENT, "tracestate": "a=1"}
    assert traces.current_trace_id() is None


@pytest.mark.parametrize(
    "parent",
    [
        "",
        "nonsense",
        PARENT.upper(),
        PARENT + "\n",
        PARENT.replace(TRACE, "0" * 32),
        f"00-{TRACE}-{'0' * 16}-01",
    ],
)
def test_a_bad_context_starts_a_new_trace(parent):
    span = traces.start_processing("subject", {"traceparent": parent, "tracestate": "a=1"})
    ids = span.get_span_context()
    assert ids.is_valid
    assert ids.trace_flags.sampled
    assert f"{ids.trace_id:032x}" == traces.trace_id(span) != TRACE
    assert list(traces.headers(span)) == ["traceparent"]


@pytest.mark.parametrize("state", ["a=" + "x" * 2_000, "a=" + "€" * 900, "a=1\nb: c"])
def test_a_state_that_would_not_fit_in_our_headers_is_dropped(state):
    span = traces.start_processing("subject", {"traceparent": PARENT, "tracestate": state})
    assert traces.headers(span) == {"traceparent": PARENT}


def test_a_client_that_traces_nothing_leaves_the_sampling_to_the_allocator():
    with traces.sending("subject"):
        assert traces.headers() is None


def test_seeding_random_repeats_no_trace_id():
    state = random.getstate()
    first = traces.trace_id(traces.start_working("work"))
    random.setstate(state)
    assert traces.trace_id(traces.start_working("work")) != first
