import pytest
from msgspec.structs import replace

from tests.support.engine import Cell, caps, cards, node, nodes_of, reasons_of, shares_of
from wattshed.messages import Agent, Card, Inventory


def used(*shares, **more):
    return Cell(node("n", cards(*({"used": u} for u in shares)), **more))


def test_an_uneven_request_is_granted_in_full():
    assert sorted(shares_of(used(0.4, 0.4, quantum=0.1).place(gpus=1.1)).values()) == ["0.5", "0.6"]


def test_fill_takes_the_cards_of_the_even_split_to_the_brim():
    assert shares_of(used(0.2, 0).place(gpus=1.4, strategy="fill")) == {
        "cuda0": "0.4",
        "cuda1": "1",
    }


def test_the_guard_keeps_a_small_request_on_one_card_unless_fragments_are_allowed():
    cell = used(0.8, 0.7, 0.8)
    assert cell.place(gpus=0.5).rejections[0].message == (
        "needs 0.5 GPU on one card or in even parts; n has 0.7 free but at most 0.3 on a card "
        "(allow_fragments would take it)"
    )
    assert shares_of(cell.place(gpus=0.5, allow_fragments=True)) == {"cuda0": "0.2", "cuda1": "0.3"}


def test_a_whole_number_means_empty_cards_but_gpu_shares_does_not():
    cell = used(0.3, 0.3, 0.3)
    assert reasons_of(cell.place(gpus=2.0)) == [("gpu", None, 1)]
    assert sorted(shares_of(cell.place(gpu_shares=2)).values()) == ["0.66", "0.67", "0.67"]


@pytest.mark.parametrize(
    ("asked", "quantum", "neighbours"),
    [
        (0.3, 0.25, "0.25 or 0.5"),
        (0.3333, 0.001, "0.333 or 0.334"),
        (1.0001, 0.01, "1 or 1.01"),
        (1e-09, 0.01, "0.01"),
    ],
)
def test_a_request_off_the_quantum_is_told_its_neighbours(asked, quantum, neighbours):
    (rejection,) = used(0, 0, quantum=quantum).place(gpus=asked).rejections
    assert rejection.reason == "quantum"
    assert rejection.message.startswith(f"{asked} is not a multiple of {quantum}")
    assert rejection.message.endswith(f"ask for {neighbours}")


def test_gpu_memory_alone_is_the_share_that_holds_it_rounded_up():
    cell = Cell(node("n", cards({"memory": "80GiB"}, {}), quantum=0.1))
    (card,) = cell.place(gpu_memory="20GiB").replicas[0].shards[0].gpus
    assert (card.id, card.share, card.memory_bytes) == ("cuda0", "0.3", 24 << 30)
    assert reasons_of(cell.place("x", gpu_memory="60GiB")) == [("gpu", None, 1)]
    assert reasons_of(cell.place("y", gpu_memory="81GiB")) == [("gpu_model", None, 1)]


def test_gpu_memory_beside_gpus_is_the_least_that_a_card_has():
    cell = Cell(node("n", cards({"memory": "24GiB"}, {"memory": "80GiB"})))
    assert shares_of(cell.place(gpus=1, gpu_memory="40GiB")) == {"cuda1": "1"}


@pytest.mark.parametrize(
    ("asked", "model", "matches"),
    [
        ("h100", "NVIDIA H100 80GB HBM3", True),
        ("A10", "NVIDIA A100-SXM4-80GB", False),
        ("A100 80GB", "NVIDIA A100-SXM4-80GB", True),
        (".*", "NVIDIA L4", False),
    ],
)
def test_models_match_by_whole_words(asked, model, matches):
    assert Cell(node("n", cards({"model": model}))).fits(gpus=1, gpu_models=[asked]) == matches


def test_a_replica_mixes_models_only_when_told_and_vendors_never():
    models = {"a": "H100", "b": "H200", "c": "AMD Instinct MI300X"}
    cell = Cell(*(node(name, cards({"model": model})) for name, model in models.items()))
    assert "one model of card" in cell.place(shards=2, gpus=1).rejections[-1].message
    assert not cell.fits(shards=3, gpus=1, mix_models=True)
    assert sorted(nodes_of(cell.place(shards=2, gpus=1, mix_models=True))) == ["a", "b"]
    shard = cell.place("amd", gpus=1).replicas[0].shards[0]
    assert shard.env["ROCR_VISIBLE_DEVICES"] == "cuda0"


def sliced():
    return cards(*[{"mig": "1g.10gb", "parent": "GPU-1", "limit_watts": 400}] * 3)


def test_a_mig_slice_is_granted_whole_and_only_by_its_profile():
    cell = Cell(node("n", sliced()))
    assert not cell.fits(gpus=1)
    assert not cell.fits(gpus=0.5)
    assert not cell.fits(mig="2g.20gb")
    assert list(shares_of(cell.place(mig="1G.10GB", gpus=2)).values()) == ["1", "1"]


def test_slices_wake_their_card_once():
    cell = Cell(node("n", sliced(), rack="r"), budgets=caps(rack_r=1400))
    assert cell.place(mig="1g.10gb", gpus=2).accepted
    assert cell.place("x", mig="1g.10gb").accepted
    assert cell.domain("rack:r").counted_watts == 1400


def numa(*nodes):
    return Cell(node("n", cards(*({"numa": n} for n in nodes))))


def test_cards_come_from_the_smallest_numa_node_that_has_enough():
    assert set(shares_of(numa(0, 1, 0, 1, 0).place(gpus=2))) == {"cuda1", "cuda3"}


def test_only_a_required_affinity_refuses():
    cell = numa(0, 0, 1, 1)
    assert reasons_of(cell.place(gpus=3, affinity="single_node")) == [("affinity", None, 1)]
    assert cell.fits(gpus=3)


def test_interleaved_cards_take_turns_among_numa_nodes():
    assert set(shares_of(numa(0, 0, 1, 1).place(gpus=2, affinity="interleaved"))) == {
        "cuda0",
        "cuda2",
    }


def test_nvlink_neighbours_come_first():
    cell = Cell(node("n", cards({}, {"nvlink": ["cuda3"]}, {}, {"nvlink": ["cuda1"]})))
    assert set(shares_of(cell.place(gpus=2))) == {"cuda1", "cuda3"}


def test_a_card_that_is_busy_with_no_placement_is_reported_and_taken_last():
    cell = Cell(node("n", cards({"busy": True}, {})))
    assert "busy with no placement: cuda0" in cell.nodes()["n"].warnings[0]
    assert shares_of(cell.place(gpus=1)) == {"cuda1": "1"}


@pytest.mark.parametrize("after", [cards({"healthy": False}), []])
@pytest.mark.parametrize("from_snapshot", [False, True])
def test_a_placement_on_a_failed_card_is_kept_and_marked(after, from_snapshot):
    cell = Cell(node("n", cards({})))
    cell.place(gpus=0.5)
    cell.announce(node("n", after))
    cell.wait(1)
    assert cell.events[-1].decision.replicas[0].degraded
    cell.fail_over(from_snapshot)
    cell.heartbeat()
    assert shares_of(cell.explain()) == {"cuda0": "0.5"}
    assert cell.explain().replicas[0].degraded
    assert not cell.fits(gpus=0.1)
    cell.announce(node("n", cards({})))
    assert not cell.explain().replicas[0].degraded
    assert (cell.fits(gpus=0.5), cell.fits(gpus=0.6)) == (True, False)


def test_a_booked_card_that_is_cut_into_slices_is_not_granted_again():
    cell = Cell(node("n", [{"id": "GPU-1"}]))
    cell.place(gpus=1)
    cell.announce(node("n", sliced()))
    cell.wait(10)
    assert not cell.fits(mig="1g.10gb")
    cell.release()
    cell.heartbeat()
    assert cell.fits(mig="1g.10gb", gpus=3)


def test_a_reordered_index_moves_no_booking():
    first, second = {"id": "GPU-a"}, {"id": "GPU-b"}
    cell = Cell(node("n", [first, second]))
    (taken,) = shares_of(cell.place(gpus=1))
    cell.announce(node("n", [second, first]))
    assert set(shares_of(cell.place("x", gpus=1))) == {"GPU-a", "GPU-b"} - {taken}


def agent(name, *card_ids):
    return Agent(name, 4, 1 << 30, tuple(map(Card, card_ids)))


def test_a_shard_lies_within_one_agent_and_its_host_counts_once():
    host = Inventory("n", (agent("a", "g0"), agent("b", "g1")), labels={"rack": "r"})
    cell = Cell(host)
    assert reasons_of(cell.place(gpus=2)) == [("gpu", None, 1)]
    assert not cell.fits(cpus=5)
    assert not cell.fits(gpus=1, shards=2)
    assert cell.domain("rack:r").counted_watts == 1000
    shards = [r.shards[0] for r in cell.place(gpus=1, replicas=2).replicas]
    assert {(shard.agent, shard.gpus[0].id) for shard in shards} == {("a", "g0"), ("b", "g1")}


def test_a_shared_host_is_booked_once_and_keeps_its_bookings_when_it_is_split():
    shared = Inventory("n", (agent("a", "g0", "g1"), agent("b", "g0", "g1")), shared=True)
    cell = Cell(shared)
    agents = {cell.place(name, gpus=1).replicas[0].shards[0].agent for name in "wx"}
    assert agents == {"a", "b"}
    assert not cell.fits(gpus=0.1)
    cell.announce(replace(shared, shared=False, agents=(agent("c", "g0"), agent("d", "g1"))))
    assert not cell.fits(gpus=0.1)


def test_a_shard_without_cards_is_shown_none():
    assert Cell(node("n")).place(cpus=1).replicas[0].shards[0].env == {"CUDA_VISIBLE_DEVICES": ""}


def test_a_card_that_is_listed_beside_its_slices_is_not_granted():
    cell = Cell(node("n", [{"id": "GPU-1"}, *sliced()]))
    assert (cell.fits(gpus=1), cell.fits(mig="1g.10gb")) == (False, True)
