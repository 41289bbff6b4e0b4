"""Discovery with the real allocator: what an agent is given is what its shards get."""

from collections import Counter

import pytest

from tests.support.hardware import smi_xml
from tests.support.waiting import eventually
from wattshed_services.allocator.service import Allocator
from wattshed_services.discovery import identity
from wattshed_services.discovery.service import prepare
from wattshed_services.facility.service import FacilityService

NODE = "nodes: [{name: n1, cpus: 8, memory: 64GiB, gpus: {count: 5, model: H100}}]"
AGENTS = 'agents = [{ agent.id = "a" }, { agent.id = "b" }]'
AUTO_SPLIT = f'resource.allocation-mode = "auto-split"\n{AGENTS}'
MANUAL = """
resource.allocation-mode = "manual"

[[agents]]
agent.id = "a"
resource = { cpu = ["0", "7"], mem = "8G", devices.cuda = ["cuda4"] }

[[agents]]
agent.id = "b"
resource = { cpu = ["1-4"], mem = "32G", devices.cuda = ["cuda0", "cuda2"] }
"""


@pytest.fixture
async def host(start, client, tmp_path):
    await start(FacilityService)
    await start(Allocator)

    async def host(config, saved=NODE, name="saved"):
        (tmp_path / "host.toml").write_text(f'scan.interval = "50ms"\n{config}')
        (tmp_path / name).write_text(saved)
        await start(prepare(tmp_path / "host.toml", None, tmp_path / name))
        await eventually(client.nodes)

    return host


async def fill(client, **resources):
    """The shards of as many such workloads as are accepted."""
    shards = []
    for i in range(50):
        decision = await client.place({"name": f"{'-'.join(resources)}-{i}", **resources})
        if not decision.accepted:
            return shards
        shards += decision.replicas[0].shards
    raise AssertionError("nothing was refused")


@pytest.mark.parametrize(
    ("config", "cards", "cores", "gigabytes"),
    [
        (
            AUTO_SPLIT,
            {"cuda0": "a", "cuda1": "a", "cuda2": "a", "cuda3": "b", "cuda4": "b"},
            {"a": (0, 1, 2, 3), "b": (4, 5, 6, 7)},
            {"a": 32, "b": 32},
        ),
        (
            MANUAL,
            {"cuda4": "a", "cuda0": "b", "cuda2": "b"},
            {"a": (0, 7), "b": (1, 2, 3, 4)},
            {"a": 8, "b": 32},
        ),
    ],
    ids=["auto-split", "manual"],
)
async def test_a_shard_gets_only_what_its_agent_has(host, client, config, cards, cores, gigabytes):
    await host(config)
    for too_much in ({"gpus": Counter(cards.values()).most_common(1)[0][1] + 1}, {"cpus": 5}):
        assert not (await client.place({"name": "across", **too_much})).accepted
    assert {s.gpus[0].id: s.agent for s in await fill(client, gpus=1)} == cards
    assert Counter((s.agent, s.cores) for s in await fill(client, cpus=1)) == {
        (agent, own): len(own) for agent, own in cores.items()
    }
    assert Counter(s.agent for s in await fill(client, memory="8G")) == {
        agent: size // 8 for agent, size in gigabytes.items()
    }


async def test_shared_agents_book_the_host_once(host, client):
    await host(AGENTS)
    cards = Counter(card.id for shard in await fill(client, gpus=0.5) for card in shard.gpus)
    assert cards == {f"cuda{i}": 2 for i in range(5)}
    assert len(await fill(client, cpus=1)) == len(await fill(client, memory="8G")) == 8


async def test_a_vanished_card_degrades_its_workload_and_no_other(host, client, tmp_path):
    await host(AUTO_SPLIT, smi_xml(0, 1, 2, 3))
    await fill(client, gpus=1)
    (tmp_path / "saved").write_text(smi_xml(3, 2, 0))

    async def degraded():
        replicas = [job.replicas[0] for job in await client.workloads()]
        return [(r.shards[0].agent, r.shards[0].gpus[0].id) for r in replicas if r.degraded]

    assert await eventually(degraded) == [("a", "GPU-1")]


async def test_a_second_host_of_one_name_is_reported(host, client, tmp_path, monkeypatch):
    await host("")
    (tmp_path / "boot_id").write_text("another host")
    monkeypatch.setattr(identity, "_BOOT_ID", tmp_path / "boot_id")
    await host("", NODE.replace("count: 5", "count: 1"), name="other")

    async def warned():
        return [node for node in await client.nodes() if node.warnings]

    [node] = await eventually(warned)
    assert len(node.gpus) == 5
