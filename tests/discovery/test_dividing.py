import pytest
from hypothesis import given
from hypothesis import strategies as st

from wattshed import InvalidRequest
from wattshed._input.strict import convert
from wattshed.messages import Card
from wattshed_services.discovery.config import Config, load_config
from wattshed_services.discovery.device_registry import DeviceRegistry
from wattshed_services.discovery.dividing import divide
from wattshed_services.discovery.machine import Machine

GIB = 1 << 30
MACHINE = Machine(tuple(range(8)), 8000, 65 * GIB)
CARDS = [*(Card(f"cuda{i}") for i in range(4)), Card("rocm0", vendor="amd")]


def toml(mode, *resources, extra=""):
    """Agents a, b and so on, each with the given line as its resource."""
    agents = (
        f'[[agents]]\nagent = {{ id = "{name}" }}\n' + (line and f"resource = {{ {line} }}\n")
        for name, line in zip("abcd", resources, strict=False)
    )
    return f'[resource]\nallocation-mode = "{mode}"\n{extra}\n{"".join(agents)}'


@pytest.fixture
def divided(tmp_path):
    def divided(text, cards=CARDS, machine=MACHINE, suffix=".toml"):
        path = tmp_path / f"host{suffix}"
        path.write_text(text)
        return divide(load_config(path), "n1", machine, cards, DeviceRegistry().with_cards(cards))

    return divided


def summary(division):
    return {
        agent.id: (agent.cpus, agent.cores, agent.memory_bytes / GIB, [c.id for c in agent.gpus])
        for agent in division.agents
    }


def test_shared_agents_each_see_all_but_the_reserves(divided):
    everything = (7, tuple(range(1, 8)), 64, [card.id for card in CARDS])
    division = divided(toml("shared", "", "", extra='reserved-cpu = 1\nreserved-mem = "1G"'))
    assert summary(division) == {"a": everything, "b": everything}


def test_auto_split_gives_runs_in_natural_order_and_the_first_agents_more(divided):
    cards = sorted((Card(f"cuda{i}") for i in range(11)), key=lambda card: card.id)
    text = toml("auto-split", "", "", "", extra='reserved-cpu = 1\nreserved-mem = "5G"')
    assert summary(divided(text, cards)) == {
        "a": (3, (1, 2, 3), 20, ["cuda0", "cuda1", "cuda2", "cuda3"]),
        "b": (2, (4, 5), 20, ["cuda4", "cuda5", "cuda6", "cuda7"]),
        "c": (2, (6, 7), 20, ["cuda8", "cuda9", "cuda10"]),
    }


def test_more_agents_than_cores_is_a_warning(divided):
    division = divided(toml("auto-split", "", ""), machine=Machine((0,), 1000, GIB))
    assert [agent.cpus for agent in division.agents] == [1, 0]
    assert "'b' gets no cores" in division.warnings[0]


def test_manual_gives_what_is_listed_and_warns_of_the_rest(divided):
    a = 'cpu = ["0", "1"], mem = "32G", devices = { cuda = ["cuda1", "CUDA0"], rocm = ["rocm0"] }'
    b = 'cpu = ["4-6", 2], devices = { cuda = ["cuda3"] }'
    division = divided(toml("manual", a, b, extra='reserved-cpu = 1\nallocations.mem = "8G"'))
    assert summary(division) == {
        "a": (2, (0, 1), 32, ["cuda0", "cuda1", "rocm0"]),
        "b": (4, (2, 4, 5, 6), 8, ["cuda3"]),
    }
    [warning] = division.warnings
    assert warning.startswith("unassigned, so never granted: cuda2;")


def test_manual_agents_that_list_no_cores_or_memory_split_the_rest(divided):
    text = toml("manual", 'cpu = ["0-2"], mem = "1G"', "", "", extra="reserved-cpu = 1")
    assert list(summary(divided(text)).values())[1:] == [(2, (4, 5), 32, []), (2, (6, 7), 32, [])]


def test_a_lone_agent_is_set_up_by_the_defaults(divided):
    extra = '[resource.allocations]\ncpu = ["3"]\nmem = "2G"\ndevices.cuda = ["cuda2"]'
    assert summary(divided(toml("manual", extra=extra))) == {"n1": (1, (3,), 2, ["cuda2"])}


def test_a_quota_is_divided_with_the_cores(divided):
    text = toml("manual", 'cpu = ["0-5"]', 'cpu = ["6-7"]')
    agents = divided(text, machine=Machine(MACHINE.cores, 2000, GIB)).agents
    assert [agent.cpus for agent in agents] == [1.5, 0.5]


@pytest.mark.parametrize(
    ("shares", "expected"), [("2", [2, 2, 2, 2, 2]), ("{ cuda1 = 0.5 }", [1, 0.5, 1, 1, 1])]
)
def test_cards_can_be_given_another_capacity(divided, shares, expected):
    [agent] = divided(f"[node]\nshares = {shares}").agents
    assert [card.shares for card in agent.gpus] == expected


def cuda(*names):
    return f"devices = {{ cuda = {list(names)} }}"


NEW_FORM = 'devices = { cuda = ["cuda0", "cuda1"] }'
MISTAKES = [
    (toml("manual", 'devices = { "cuda.mem" = 0.5 }'), ["agents[0]", "cuda.mem", "old", NEW_FORM]),
    (toml("manual", '"cuda.shares" = 2'), ["cuda.shares", "old slot format", NEW_FORM]),
    (toml("manual", "devices.cuda.mem = 0.5"), ["cuda.mem", "old slot format", NEW_FORM]),
    (toml("manual", "devices.cuda = 2"), ["old slot format", NEW_FORM]),
    (toml("manual", "", "cpu = 4"), ["agents[1]", "cpu = 4", 'cpu = ["0", "1", "2", "3"]']),
    (toml("manual", extra="allocations.cpu = 32"), ["resource.allocations", 'cpu = ["0-31"]']),
    (toml("manual", 'devices.tpu = ["t"]'), ["agents[0].resource.devices", "'tpu'", "cuda3"]),
    (toml("manual", cuda("cuda9")), ["devices.cuda", "'cuda9'", "cuda0, cuda1, cuda2, cuda3"]),
    (toml("manual", cuda("rocm0")), ["unknown device 'rocm0'", "under rocm: rocm0"]),
    (toml("manual", cuda("cuda1"), cuda("cuda1")), ["agents[1]", "cuda1", "'a' and 'b'"]),
    (toml("manual", cuda("cuda1", "cuda1")), ["cuda1 is given twice to agent 'a'"]),
    (toml("manual", 'cpu = ["0-2"]', 'cpu = ["2"]'), ["resource.cpu", "core 2", "'a' and 'b'"]),
    (toml("manual", "", "", extra='allocations.cpu = ["1"]'), ["allocations.cpu", "'a' and 'b'"]),
    (toml("manual", 'cpu = ["8"]'), ["unknown core 8", "0-7"]),
    (toml("manual", 'cpu = ["x"]'), ["cpu", "'x' is no core id"]),
    (
        toml("manual", 'mem = "33G"', 'mem = "33G"'),
        ["agents[1].resource.mem", "65 GiB", "by 1 GiB"],
    ),
    (toml("manual", 'mem = "65G"', extra='reserved-mem = "1G"'), ["reserved-mem", "by 1 GiB"]),
    (toml("shared", "", "").replace('"b"', '"a"'), ["agents", "'a' is repeated"]),
    (toml("shared", cuda("cuda0")), ["agents[0].resource", 'allocation-mode = "manual"']),
    (toml("auto-split", extra='allocations.mem = "1G"'), ["resource.allocations", "auto-split"]),
    (toml("auto-split", extra="reserved-cpu = 9"), ["reserved-cpu", "8 cores"]),
    (toml("shared", extra='reserved-mem = "1T"'), ["reserved-mem", "65 GiB"]),
    (toml("autosplit"), ["allocation-mode", "did you mean auto-split?"]),
    (toml("shared", extra="reserve-cpu = 1"), ["did you mean reserved-cpu?"]),
    ("[node]\nshares = { cuda7 = 2 }", ["node.shares", "unknown device 'cuda7'"]),
    ("[node]\nquantum = 0.0001", ["quantum", "finer than 0.001"]),
    ("[scan]\ninterval = 0", ["interval", "above 0"]),
]


@pytest.mark.parametrize(("text", "words"), MISTAKES, ids=[" ".join(w[:2]) for _, w in MISTAKES])
def test_a_mistake_is_told_with_its_key_and_fix(divided, text, words):
    with pytest.raises(InvalidRequest) as raised:
        divided(text)
    assert [word for word in words if word not in raised.value.message] == [], raised.value.message


def test_yaml_reads_like_toml_and_its_counts_are_not_core_ids(divided):
    text = "Resource:\n  allocation_mode: MANUAL\n  allocations: {cpu: %s, mem: 2 GiB}"
    assert summary(divided(text % "[4]", suffix=".yaml")) == {"n1": (1, (4,), 2, [])}
    with pytest.raises(InvalidRequest, match="old slot format"):
        divided(text % "4", suffix=".yaml")


def auto_split(agents):
    entries = [{"agent": {"id": f"a{i}"}} for i in range(agents)]
    return convert({"resource": {"allocation-mode": "auto-split"}, "agents": entries}, Config)


@given(st.permutations(range(14)), st.integers(0, 14), st.integers(1, 6), st.integers(0, 20))
def test_auto_split_gives_everything_once_in_even_runs(order, count, agents, cores):
    cards = [Card(f"cuda{i}") for i in order if i < count]
    machine = Machine(tuple(range(cores)), cores * 1000, GIB + cores)
    split = divide(
        auto_split(agents), "n1", machine, cards, DeviceRegistry().with_cards(cards)
    ).agents
    assert [card.id for a in split for card in a.gpus] == [f"cuda{i}" for i in range(count)]
    assert tuple(core for agent in split for core in agent.cores) == machine.cores
    assert sum(agent.memory_bytes for agent in split) == machine.memory_bytes
    for i, agent in enumerate(split):
        assert len(agent.gpus) == count // agents + (i < count % agents)
        assert agent.cpus == len(agent.cores) == cores // agents + (i < cores % agents)


@given(st.lists(st.sets(st.integers(0, 11)), min_size=2, max_size=6), st.integers(1, 4))
def test_no_coming_or_going_of_cards_moves_another(scans, agents):
    registry, first_owner = DeviceRegistry(), {}
    for present in scans:
        cards = [Card(f"cuda{i}") for i in present]
        division = divide(auto_split(agents), "n1", MACHINE, cards, registry.with_cards(cards))
        registry = division.registry
        owned = [(card.id, agent.id) for agent in division.agents for card in agent.gpus]
        assert sorted(card for card, _ in owned) == sorted(card.id for card in cards)
        assert all(first_owner.setdefault(card, agent) == agent for card, agent in owned)
