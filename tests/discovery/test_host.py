import asyncio
import contextlib

import pytest
from structlog.testing import capture_logs

from tests.support.hardware import rocm_json, smi_card, smi_mig, smi_xml
from tests.support.waiting import eventually
from wattshed import InvalidRequest
from wattshed_services.discovery import host_scan
from wattshed_services.discovery.host import Host
from wattshed_services.discovery.machine import Machine
from wattshed_services.hardware.gpus import ScanFailed, Scanner, parse_gpus
from wattshed_services.runtime.tasks import stop

AUTO_SPLIT = """
resource.allocation-mode = "auto-split"
agents = [{ agent.id = "a" }, { agent.id = "b" }]
"""
MANUAL = """
resource.allocation-mode = "manual"
agents = [
  { agent.id = "a", resource.devices.cuda = ["cuda0", "GPU-1"], resource.cpu = ["0-3"] },
  { agent.id = "b", resource.devices.cuda = ["cuda2", "cuda3"] },
]
"""
WHOLE = {"a": {"cuda0": "GPU-0", "cuda1": "GPU-1"}, "b": {"cuda2": "GPU-2", "cuda3": "GPU-3"}}
either_mode = pytest.mark.parametrize("config", [AUTO_SPLIT, MANUAL], ids=["auto-split", "manual"])


class Rig:
    """A host of eight cores, whose driver answers with `output`, or fails if that is None."""

    def __init__(self, folder):
        self.folder, self.state = folder, folder / "state/n1.json"
        self.output = smi_xml(0, 1, 2, 3)
        self.machine = Machine(tuple(range(8)), 8000, 1 << 36)

    def read(self, _timeout_seconds):
        if self.output is None:
            raise ScanFailed("the driver is wedged")
        return parse_gpus(self.output)

    def host(self, config=""):
        settings = f'node.name = "n1"\nscan.state-dir = "{self.state.parent}"\n'
        (self.folder / "host.toml").write_text(settings + config)
        return Host(self.folder / "host.toml", None, Scanner({"nvidia": [self.read]}))

    @contextlib.asynccontextmanager
    async def serving(self, config):
        changes = asyncio.create_task(anext(self.host(config).changes()))
        yield
        await stop(changes)

    async def remember(self, config):
        async with self.serving(config):
            await eventually(self.state.exists)


@pytest.fixture
def rig(tmp_path, monkeypatch):
    rig = Rig(tmp_path)
    monkeypatch.setattr(host_scan, "this_machine", lambda: rig.machine)
    return rig


def layout(host):
    return {a.id: {card.name: card.id for card in a.gpus} for a in host.inventory.agents}


@either_mode
def test_a_reordered_index_changes_nothing_and_looking_writes_nothing(rig, config):
    before = rig.host(config)
    rig.output = smi_xml(2, 0, 3, 1)
    assert rig.host(config).inventory == before.inventory
    assert layout(before) == WHOLE
    assert not rig.state.exists()


@either_mode
async def test_a_vanished_card_moves_no_other_even_across_a_restart(rig, config):
    await rig.remember(config)
    running = rig.host(config)
    rig.output = smi_xml(0, 2, 3)
    await running.rescan()
    for host in (running, rig.host(config)):
        assert layout(host) == WHOLE | {"a": {"cuda0": "GPU-0"}}
        assert [w[:26] for w in host.warnings] == ["cuda1 (GPU-1) has vanished"]
    rig.output = smi_xml(0, 1, 2, 3)
    await running.rescan()
    assert (layout(running), running.warnings) == (WHOLE, [])


@either_mode
async def test_a_replacement_in_the_same_slot_takes_the_name_and_the_agent(rig, config):
    await rig.remember(config)
    rig.output = smi_xml(0, 1, smi_card(9, bus=2), 3)
    host = rig.host(config)
    assert (layout(host)["b"], host.warnings) == ({"cuda2": "GPU-9", "cuda3": "GPU-3"}, [])


async def test_an_added_card_takes_the_next_name_and_a_whole_new_set_the_first(rig):
    rig.output = smi_xml(1, 2, 3)
    await rig.remember(AUTO_SPLIT)
    rig.output = smi_xml(0, 1, 2)
    assert layout(rig.host(AUTO_SPLIT))["b"] == {"cuda3": "GPU-0"}
    rig.output = smi_xml(7, 8)
    assert layout(rig.host(AUTO_SPLIT)) == {"a": {"cuda0": "GPU-7"}, "b": {"cuda1": "GPU-8"}}


async def test_a_lost_card_that_no_longer_tells_its_uuid_is_still_itself(rig):
    host = rig.host(MANUAL)
    rig.output = smi_xml(0, smi_card(1, uuid="GPU is lost"), 2, 3)
    await host.rescan()
    assert layout(host) == WHOLE
    assert [card.healthy for card in host.inventory.cards] == [True, False, True, True]


async def test_other_agents_divide_the_host_afresh(rig):
    await rig.remember(AUTO_SPLIT)
    host = rig.host(AUTO_SPLIT.replace("}]", '}, { agent.id = "c" }]'))
    assert [len(agent.gpus) for agent in host.inventory.agents] == [2, 1, 1]


async def test_failed_scans_keep_the_cards_then_mark_them_until_one_succeeds(rig):
    host, health = rig.host(AUTO_SPLIT), []
    for output in [None, None, None, smi_xml(0, 1, 2, 3)]:
        rig.output = output
        await host.rescan()
        assert layout(host) == WHOLE
        health.append({card.healthy for card in host.inventory.cards})
    assert health == [{True}, {True}, {False}, {True}]


async def test_a_driver_that_fails_at_the_very_first_start_stops_nothing(rig):
    good, rig.output = rig.output, None
    host = rig.host(MANUAL)
    assert host.warnings == ["cards cannot be scanned: the driver is wedged"]
    rig.output = good
    await host.rescan()
    assert layout(host) == WHOLE


def test_a_card_that_was_never_seen_is_a_mistake_in_the_file(rig):
    rig.output = smi_xml(0, 1, 2)
    with pytest.raises(InvalidRequest, match=r"host.toml: .*'cuda3'.*cuda2 \(GPU-2\)"):
        rig.host(MANUAL)


async def test_lost_cores_do_not_hold_back_news_of_the_cards(rig):
    host = rig.host(MANUAL)
    rig.machine, rig.output = Machine((0,), 1000, 1 << 36), smi_xml(0, 1, 2)
    await host.rescan()
    assert len(host.inventory.cards) == 3
    assert "unknown core 1" in host.warnings[-1]


def test_a_damaged_state_file_is_a_warning(rig):
    rig.state.parent.mkdir()
    rig.state.write_text("{")
    host = rig.host(AUTO_SPLIT)
    assert layout(host) == WHOLE
    assert "cards are named afresh" in host.warnings[0]


async def test_a_state_folder_that_cannot_be_written_is_logged(rig):
    rig.state.parent.write_text("a file in the folder's place")
    with capture_logs() as lines:
        async with rig.serving(AUTO_SPLIT):
            await eventually(lambda: any("set state-dir" in line["cause"] for line in lines))


def test_slices_stand_in_place_of_their_card_and_go_by_id_or_with_it(rig):
    mig = smi_mig((9, 0, 14, 4864), (10, 0, 15, 4864))
    rig.output = smi_xml(smi_card(0, mig), smi_card(1, mig), smi_card(2, smi_mig()), 3)
    host = rig.host(MANUAL.replace("GPU-1", "MIG-GPU-1/9/0") + "node.shares = 2")
    a, b = host.inventory.agents
    assert [(c.id, c.mig, c.parent, c.limit_watts, c.shares) for c in a.gpus] == [
        ("MIG-GPU-0/9/0", "1g.5gb", "GPU-0", 400, 1),
        ("MIG-GPU-0/10/0", "unknown", "GPU-0", 400, 1),
        ("MIG-GPU-1/9/0", "1g.5gb", "GPU-1", 400, 1),
    ]
    assert [(card.id, card.shares) for card in b.gpus] == [("GPU-3", 2)]
    for words in ("cuda2 is in MIG mode and has no slices", "granted: MIG-GPU-1/10/0", "profile"):
        assert any(words in warning for warning in host.warnings)


def test_a_card_with_no_uuid_is_known_by_its_address_and_shown_by_its_index(rig):
    rig.output = rocm_json(
        {"PCI Bus": "0000:1E:00.0", "Unique ID": "0xa"}, {"PCI Bus": "0:2f:00.0"}
    )
    assert [(c.id, c.name, c.visible_as) for c in rig.host().inventory.cards] == [
        ("GPU-000000000000000a", "rocm0", None),
        ("0000:2f:00.0", "rocm1", "1"),
    ]


def test_an_unhealthy_card_says_why(rig):
    rig.output = smi_xml(0, smi_card(1, "<gpu_recovery_action>Reboot</gpu_recovery_action>"))
    host, why = rig.host(), "the driver asks for a recovery action: reboot"
    assert [card.fault for card in host.inventory.cards] == [None, why]
    assert host.warnings == [f"cuda1 is unhealthy, and gets nothing new: {why}"]


@pytest.mark.parametrize(
    ("output", "indexes"),
    [
        (smi_xml(2, 0, 1), [0, 1, 2]),
        (smi_xml(0, smi_card(1, "<fan_speed>GPU is lost</fan_speed>"), 2), [None] * 3),
        (smi_xml(0, smi_card(1, smi_mig()), 2), [None] * 2),
        (rocm_json({"Node ID": "5"}, {"Node ID": "2"}), [0, 1]),
        (rocm_json({}, {}), [None] * 2),
    ],
    ids=["nvidia", "a lost card", "mig", "amd", "amd without nodes"],
)
def test_cards_have_indexes_only_where_the_runtimes_count_is_certain(rig, output, indexes):
    rig.output = output
    assert [card.index for card in rig.host().inventory.cards] == indexes


def test_a_card_that_the_driver_passes_over_leaves_the_others_no_indexes(rig):
    rig.read = lambda _: parse_gpus(rig.output)[1:]
    assert [card.index for card in rig.host().inventory.cards] == [None] * 3


@pytest.mark.parametrize(
    ("setting", "gib"),
    [('"100GiB"', [100, 40]), ('{ cuda0 = "100GiB", GPU-1 = "32G" }', [100, 32])],
)
def test_the_file_states_memory_that_a_card_does_not_report(rig, setting, gib):
    rig.output = smi_xml(smi_card(0, model="NVIDIA GB10", mib=None), 1)
    [warning] = rig.host().warnings
    assert warning.startswith("the memory of cuda0 is not reported")
    host = rig.host(f"node.gpu-memory = {setting}")
    assert ([card.memory_bytes >> 30 for card in host.inventory.cards], host.warnings) == (gib, [])


@pytest.mark.parametrize(
    ("setting", "words"),
    [("0", 'like "96GiB"'), ('"lots"', "gpu-memory"), ('{ cuda9 = "1G" }', "unknown device")],
)
def test_a_mistake_in_a_cards_memory_is_refused(rig, setting, words):
    with pytest.raises(InvalidRequest, match=words):
        rig.host(f"node.gpu-memory = {setting}")
