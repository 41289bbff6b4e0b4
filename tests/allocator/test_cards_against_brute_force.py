"""Card grants on one node, against an oracle that tries every way there is."""

from itertools import combinations, product

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.engine import Cell, cards, node
from wattshed.units import parse_milli


@st.composite
def cases(draw):
    quantum = draw(st.sampled_from([100, 250]))
    card = st.fixed_dictionaries(
        {
            "capacity": st.sampled_from([1000, 1000, 1000, 500, 2000]),
            "used": st.sampled_from([0, 0, 0, 50, 100, 250, 400, 500]),
            "numa": st.sampled_from([0, 1]),
            "model": st.sampled_from(["A", "A", "A", "B"]),
            "healthy": st.sampled_from([True] * 7 + [False]),
        }
    )
    asked = st.one_of(
        st.fixed_dictionaries({"gpus": st.integers(1, 4)}),
        *[
            st.fixed_dictionaries(
                {"gpu_shares": st.integers(1, 3000 // quantum).map(lambda n: n * quantum / 1000)}
            )
        ]
        * 3,
    )
    spec = draw(asked) | {
        "strategy": draw(st.sampled_from(["evenly", "fill"])),
        "allow_fragments": draw(st.booleans()),
        "mix_models": draw(st.booleans()),
        "affinity": draw(st.sampled_from(["prefer_single_node", "single_node", "interleaved"])),
    }
    return quantum, draw(st.lists(card, min_size=1, max_size=5)), spec


def allowed_sets(deck, spec):
    """Every set of slots that one shard may span."""
    healthy = [slot for slot, card in enumerate(deck) if card["healthy"]]
    for size in range(1, len(healthy) + 1):
        for slots in combinations(healthy, size):
            one_model = spec["mix_models"] or len({deck[s]["model"] for s in slots}) == 1
            one_numa = (
                spec["affinity"] != "single_node" or len({deck[s]["numa"] for s in slots}) == 1
            )
            if one_model and one_numa:
                yield slots


def free(card):
    return card["capacity"] - card["used"]


def fewest_even_cards(deck, spec, quantum):
    asked = parse_milli(spec["gpu_shares"])
    largest = max((card["capacity"] for card in deck if card["healthy"]), default=0)
    for slots in allowed_sets(deck, spec):
        if len(slots) > 1 and asked <= largest:
            return None
        low = asked // quantum // len(slots) * quantum
        for parts in product({low, low + quantum} - {0}, repeat=len(slots)):
            if sum(parts) == asked and all(
                p <= free(deck[s]) for p, s in zip(parts, slots, strict=True)
            ):
                return len(slots)
    return None


def feasible(deck, spec, quantum):
    sets = list(allowed_sets(deck, spec))
    if "gpus" in spec:
        return any(len(s) == spec["gpus"] and not any(deck[i]["used"] for i in s) for s in sets)
    if spec["allow_fragments"]:
        asked = parse_milli(spec["gpu_shares"])
        return any(sum(free(deck[i]) // quantum * quantum for i in s) >= asked for s in sets)
    return fewest_even_cards(deck, spec, quantum) is not None


@settings(max_examples=1000)
@given(cases())
def test_a_node_grants_exactly_what_is_feasible_and_release_restores_it(case):
    quantum, deck, spec = case
    traits = [
        {"shares": c["capacity"] / 1000, "used": c["used"] / 1000}
        | {key: c[key] for key in ("numa", "model", "healthy")}
        for c in deck
    ]
    cell = Cell(node("n", cards(*traits), quantum=quantum / 1000))
    before = cell.nodes()

    decision = cell.place(**spec)

    assert decision.accepted == feasible(deck, spec, quantum)
    if not decision.accepted:
        (rejection,) = decision.rejections
        assert rejection.reason in ("gpu", "fragmented", "affinity")
    else:
        granted = decision.replicas[0].shards[0].gpus
        parts = {int(card.id.removeprefix("cuda")): parse_milli(card.share) for card in granted}
        assert tuple(parts) in allowed_sets(deck, spec)
        assert all(0 < part <= free(deck[slot]) for slot, part in parts.items())
        if "gpus" in spec:
            assert list(parts.values()) == [deck[slot]["capacity"] for slot in parts]
            assert len(parts) == spec["gpus"]
        else:
            check_split(deck, spec, quantum, parts)
        assert cell.release()
    assert cell.nodes() == before


def check_split(deck, spec, quantum, parts):
    assert sum(parts.values()) == parse_milli(spec["gpu_shares"])
    assert not any(part % quantum for part in parts.values())
    count = fewest_even_cards(deck, spec, quantum)
    if spec["strategy"] == "fill":
        assert sum(free(deck[slot]) - part >= quantum for slot, part in parts.items()) <= 1
        assert count is None or len(parts) <= count
    elif count:
        assert len(parts) == count
        assert max(parts.values()) - min(parts.values()) <= quantum
