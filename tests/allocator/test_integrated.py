import pytest

from tests.support.engine import Cell, node

REAL = {"model": "AMD Radeon RX 7900 XTX", "memory": "24GiB", "limit_watts": 303}
BUILT_IN = {"model": "AMD Radeon Graphics", "memory": "512MiB", "limit_watts": 15}


def desk(name, *cards, **more):
    """A card's id ends in what it is."""
    ids = ("real" if card["model"] == REAL["model"] else "built-in" for card in cards)
    return node(
        name,
        [c | {"id": f"{i}-{k}"} for i, (c, k) in enumerate(zip(cards, ids, strict=True))],
        **more,
    )


def granted(decision):
    shards = (shard for replica in decision.replicas for shard in replica.shards)
    return [card.id[2:] for shard in shards for card in shard.gpus]


@pytest.mark.parametrize("cards", [(REAL, BUILT_IN), (BUILT_IN, REAL | {"busy": True})])
@pytest.mark.parametrize("spec", [{"gpus": 1}, {"gpus": 0.6}, {"gpus": 1, "mix_models": True}])
def test_an_integrated_gpu_is_granted_last(cards, spec):
    cell = Cell(desk("n", *cards))
    assert [granted(cell.place(name, **spec)) for name in "ab"] == [["real"], ["built-in"]]


@pytest.mark.parametrize("spread", ["prefer", "none"])
def test_every_nodes_real_cards_go_before_any_integrated_one(spread):
    hall = [
        desk("a", BUILT_IN, rack="r1"),
        desk("b", BUILT_IN, REAL, rack="r2"),
        desk("c", REAL, REAL, BUILT_IN, rack="r2"),
    ]
    expected = ["real"] * 3 + ["built-in"]
    assert granted(Cell(*hall).place(replicas=4, gpus=1, spread=spread)) == expected
    cell = Cell(*hall)
    assert [granted(cell.place(name, gpus=1, spread=spread))[0] for name in "wxyz"] == expected


@pytest.mark.parametrize("mix_models", [False, True])
def test_a_gang_takes_real_cards_where_it_can(mix_models):
    cell = Cell(*(desk(n, BUILT_IN) for n in "ab"), *(desk(n, BUILT_IN, REAL) for n in "cd"))
    assert granted(cell.place(shards=2, gpus=1, mix_models=mix_models)) == ["real", "real"]


def test_it_can_be_asked_for_by_model():
    cell = Cell(desk("n", REAL, BUILT_IN))
    assert granted(cell.place(gpus=1, gpu_models=["Radeon Graphics"])) == ["built-in"]
