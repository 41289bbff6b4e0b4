import copy

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from wattshed import InvalidRequest, limits
from wattshed import messages as m
from wattshed._input.strict import convert
from wattshed._transport.bus import decode
from wattshed_services.files.cluster import Cluster
from wattshed_services.files.loading import load, load_each, load_facility

HOLD = {
    "domain": "rack:r1",
    "reason": "fans",
    "from": "2030-01-01T00:00:00Z",
    "until": "2030-01-02T00:00:00Z",
    "id": "h",
}
FACILITY = {
    "margin": 0.1,
    "settle": "5m",
    "budgets": {"rack:r1": {"cap_watts": "30 kW", "on_stale": "keep"}},
    "holds": [HOLD],
}
CARD = {"id": "c", "model": "L4", "shares": 1, "used": 0.5, "numa": 0, "nvlink": ["d"]}
READING = {"node": "n1", "watts": 400, "age": "3s", "meter": "bmc"}
SAMPLES = {
    m.Workload: {
        "name": "w",
        "replicas": 2,
        "gpus": 1,
        "memory": "1GiB",
        "watts": 700,
        "gpu_models": ["H100"],
        "selector": {"pool": "a"},
        "spread": "strict",
        "mix_models": True,
        "lease": "1m",
    },
    m.Adoption: {
        "name": "w",
        "replicas": [{"shards": [{"node": "n", "gpus": ["c", {"id": "d", "share": 0.5}]}]}],
    },
    m.Scale: {"name": "w", "uid": "u", "replicas": 1, "stop": ["r"]},
    m.Stopped: {"name": "w", "replica": "r", "force": True},
    m.Inventory: {
        "node": "n1",
        "labels": {"base_watts": "900"},
        "quantum": 0.1,
        "base_watts": 900,
        "agents": [{"id": "a", "cpus": 2, "memory_bytes": 1, "cores": [0], "gpus": [CARD]}],
    },
    m.Reading: READING,
    m.Facility: FACILITY,
    m.HoldRef: {"domain": "rack:r1", "id": "h"},
    m.Labels: {"nodes": {"n1": {"rack": "r1"}}},
    Cluster: {
        "nodes": [
            {"name": "n1", "labels": {"pdu": "a,b"}, "memory": "1GiB", "gpus": [CARD]},
            {"name": "n2", "cpus": 2, "gpus": {"count": 2, "memory": "80GB", "limit_watts": 700}},
        ],
        "facility": FACILITY,
        "readings": [READING],
    },
}
NASTY = [
    *(None, True, -1, 0, 1 << 64, 1 << 20_000, 1e308, 5e-324, float("nan"), float("-inf")),
    *("", " ", "\ud800", "\0", "x" * 100_000, "9" * 5_000, "nan", "1e999", "-0", "²"),
    *("0001-01-01T00:00:00+23:00", "9999-12-31T23:59:59-23:00", "2030-01-01"),
    *([], {}, [[]], [None], {"\ud800": 1}, {1: 2}, b"bytes"),
]
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda value: st.lists(value, max_size=2) | st.dictionaries(st.text(), value, max_size=2),
    max_leaves=4,
)


def paths(data):
    yield ()
    if isinstance(data, dict | list):
        for key in data if isinstance(data, dict) else range(len(data)):
            yield from ((key, *rest) for rest in paths(data[key]))


def replaced(data, path, value):
    if not path:
        return value
    data = copy.copy(data)
    data[path[0]] = replaced(data[path[0]], path[1:], value)
    return data


def fault_in(kind, path, value):
    """None if the sample, so changed, is refused in a few printable words or can be stored."""
    try:
        message = convert(replaced(SAMPLES[kind], path, value), kind)
    except InvalidRequest as error:
        brief = error.message.isprintable() and len(error.message) < 700
        return None if brief else error.message[:200]
    for codec in (msgspec.json, msgspec.msgpack):
        codec.decode(codec.encode(message), type=kind)
    return None


each_kind = pytest.mark.parametrize("kind", SAMPLES, ids=lambda kind: kind.__name__)


@each_kind
def test_a_nasty_value_in_any_field_is_refused_or_can_be_stored(kind):
    assert isinstance(convert(SAMPLES[kind], kind), kind)
    for path in paths(SAMPLES[kind]):
        for value in NASTY:
            assert fault_in(kind, path, value) is None, path


@each_kind
@settings(max_examples=60)
@given(st.data())
def test_any_value_in_any_field_is_refused_or_can_be_stored(kind, data):
    path = data.draw(st.sampled_from(list(paths(SAMPLES[kind]))))
    assert fault_in(kind, path, data.draw(VALUES)) is None


def test_spelling_is_forgiven_where_the_meaning_is_plain():
    written = {"Name": 7, "GPUs": "2", "gpu-models": "H100", "Mix Models": "Yes", "SPREAD": "None"}
    assert convert(written, m.Workload) == m.Workload(
        "7", gpus=2, gpu_models=("H100",), mix_models=True, spread="none"
    )


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (("nodes", 1, "cpus"), "many", "nodes['n2'].cpus: got 'many'; give a number"),
        (("nodes", 1, "gpu"), 1, "nodes['n2']: unknown key 'gpu'; did you mean gpus?"),
        (("nodes", 1, "name"), None, "nodes[1]: name is missing; add it"),
        (("nodes", 0, "gpus", 0, "used"), 2, "nodes['n1']: gpus: 'c': used: 2.0 is out of range"),
        (
            ("facility", "budgets", "rack:r1", "cap_watts"),
            0,
            "facility.budgets.rack:r1: cap_watts: must be above 0",
        ),
        (
            ("nodes", 1, "cpus"),
            100_001,
            "nodes['n2']: cpus: '100001.0' is past the limit of 100,000;",
        ),
        (
            ("nodes", 1, "quantum"),
            1e6,
            "nodes['n2']: quantum: 1000000.0 is out of range; use 0.001 to 100",
        ),
        (("readings", 0, "age"), "old", "readings['n1']: age: cannot read 'old'"),
    ],
)
def test_an_error_names_its_item(path, value, message):
    data = copy.deepcopy(SAMPLES[Cluster])
    parent = data
    for key in path[:-1]:
        parent = parent[key]
    parent[path[-1]] = value
    with pytest.raises(InvalidRequest) as caught:
        convert(data, Cluster, "hall.yaml")
    assert caught.value.message.startswith(f"hall.yaml: {message}")


@pytest.mark.parametrize("models", ["A100, H100", ["A100,H100"], ["A100", " H100"], "A100; H100,"])
def test_models_in_one_string_are_several(models):
    fields = {"name": "w", "gpus": 1, "gpu_models": models}
    on_the_bus = decode(msgspec.json.encode(fields), m.Workload)
    for workload in (m.Workload(**fields), convert(fields, m.Workload), on_the_bus):
        assert workload.gpu_models == ("A100", "H100")


def test_text_with_commas_is_a_list_where_one_is_wanted():
    adoption = convert({"name": "w", "node": "n", "gpus": "cuda0, cuda1"}, m.Adoption)
    assert adoption.gpus == ("cuda0", "cuda1")


def test_a_cluster_file_cannot_make_more_cards_than_the_limit(monkeypatch):
    monkeypatch.setattr(limits, "FILE_CARDS", 15)
    nodes = [{"name": name, "gpus": {"count": 8}} for name in "ab"]
    assert len(convert({"nodes": nodes[:1]}, Cluster).nodes[0].inventory().cards) == 8
    with pytest.raises(
        InvalidRequest, match="the number of cards: 16 is out of range; use 0 to 15"
    ):
        convert({"nodes": nodes}, Cluster)


def test_an_error_in_a_list_of_workloads_names_the_workload(tmp_path):
    (tmp_path / "w.yaml").write_text("- {name: a, gpus: 1}\n- {name: b, gpus: -1}\n")
    with pytest.raises(InvalidRequest, match=r"w\.yaml: item 2 \('b'\): gpus: .* is negative"):
        load_each(tmp_path / "w.yaml", m.Workload)


def test_a_bare_number_is_the_same_as_text_and_as_a_number():
    as_text = {"name": "w", "gpus": "1", "watts": "700", "memory": "1073741824", "lease": "1.5"}
    assert convert(as_text, m.Workload) == m.Workload(
        "w", gpus=1, watts=700, memory=1 << 30, lease=1.5
    )


def test_the_three_formats_mean_the_same(tmp_path):
    files = {
        "c.yaml": "nodes: [{name: n, labels: {rack: 07, pdu: [a, b]}}]\nfacility: {margin: 0}",
        "c.json": '{"nodes": [{"name": "n", "labels": {"rack": "07", "pdu": "a,b"}}],'
        '"facility": {"margin": 0}}',
        "c.toml": '[[nodes]]\nname = "n"\nlabels = {rack = "07", pdu = ["a", "b"]}\n'
        "[facility]\nmargin = 0",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
        assert load(tmp_path / name, Cluster).nodes[0].labels == {"rack": "07", "pdu": "a,b"}
        assert load_facility(tmp_path / name) == m.Facility(margin=0)
