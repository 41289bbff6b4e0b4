"""Finding a node and reading its cards in Chromium. Discovery reads the vendors' own formats."""

import re

import pytest

from tests.support.console import go, update
from tests.support.hardware import smi_card, smi_mig, smi_xml
from tests.support.waiting import eventually
from wattshed import AdoptedCard, Adoption, Facility, Hold
from wattshed_services.allocator.service import Allocator
from wattshed_services.discovery.service import Discovery, prepare
from wattshed_services.facility.service import FacilityService
from wattshed_services.files.cluster import CardEntry, CardSet, NodeEntry

pytestmark = pytest.mark.browser


@pytest.fixture
async def discover(start, client, tmp_path):
    """Starts a cell, and gives a way to add a host from the output of its vendor's tool."""
    await start(FacilityService)
    await start(Allocator)
    await client.apply(Facility())

    async def discover(name, output):
        config, saved = tmp_path / f"{name}.toml", tmp_path / f"{name}.saved"
        config.write_text(f'node.name = "{name}"')
        saved.write_text(output)
        await start(prepare(config, None, saved))
        return (await eventually(lambda: client.nodes(f"node:{name}")))[0]

    return discover


async def search(tab, words):
    await tab.fill("#filter [name=q]", words)
    await tab.press("Enter")
    await update(tab)
    return await tab.texts("tbody th")


async def test_among_308_nodes_one_is_found_and_its_cards_are_read(discover, tab, start, client):
    def simulated(n):
        cards = CardSet(count=4, model="NVIDIA A100-SXM4-40GB")
        return NodeEntry(f"n{n}", {"rack": f"r{n // 10}"}, 64, "1TiB", cards).inventory()

    shared = (CardEntry("cuda0", model="H100", used=0.1),)
    others = [*map(simulated, range(305)), NodeEntry("shared", gpus=shared).inventory()]
    await start(lambda bus: Discovery(bus, others))
    await discover("small", smi_xml(smi_card(0, model="NVIDIA A10", mib=23028)))
    await discover("sliced", smi_xml(smi_card(1, smi_mig((9, 0, 14, 4864), (10, 0, 14, 4864)))))
    await eventually(lambda: client.nodes("node:shared"))
    for name, share in {"alpha": 0.5, "beta": 0.2, "gamma": 0.05}.items():
        await client.adopt(Adoption(name, "shared", gpus=(AdoptedCard("cuda0", share),)))
    await client.place({"name": "etl", "cpus": 4, "nodes": ["n77"]})
    await client.place({"name": "notebook", "mig": "1g.5gb"})
    await client.hold(Hold("node:n200"))

    await go(tab, "/nodes")
    assert await tab.text(".totals") == "308 in all"
    rack = [f"n{n}" for n in range(10, 20)]
    for words, found in {
        "A10": ["small"],
        "rack=r1": rack,
        "etl": ["n77"],
        "1g.5gb": ["sliced"],
        "held": ["n200"],
        "n1": ["n1"],
        "a100 n30*": ["n30", *(f"n{n}" for n in range(300, 305))],
        "gamma": ["shared"],
    }.items():
        assert await search(tab, words) == found, words

    assert (await search(tab, "sliced"), await tab.text("tbody .figure")) == (
        ["sliced"],
        "1 of 2 slices",
    )
    await search(tab, "gamma")
    await tab.click("tbody th a")
    tenants = "alpha 0.5 beta 0.2 gamma 0.05 used outside Wattshed 0.1"
    await tab.until_shown("#card-0", f"0.85 of 1 {tenants}")
    await go(tab, "/domain?name=node:sliced")
    slices = await tab.texts("#cards tbody tr")
    assert [re.search(r"slice (\S+) .* MIG 1g.5gb", one)[1] for one in slices] == ["9/0", "10/0"]
    assert sorted("notebook 1" in one for one in slices) == [False, True]


async def test_captures_of_real_hosts_are_found_and_read(data, discover, tab):
    for name, capture in {
        "a100": "nvidia-smi-xml/a100-sxm4-v12.xml",
        "t4": "nvidia-smi-xml/tesla-t4.xml",
        "mi100": "amd/rocm-smi-mi100_rocm571.json",
    }.items():
        node = await discover(f"host-{name}", (data / "hardware" / capture).read_text())
        await go(tab, "/nodes")
        assert await search(tab, node.gpus[0].mig or name) == [node.name]
        await go(tab, f"/domain?name=node:{node.name}")
        rows = await tab.texts("#cards tbody tr")
        for card, row in zip(node.gpus, rows, strict=True):
            assert re.search(f"{re.escape(card.model)}.*{card.mig or ''}.* 0 of 1", row)
        assert any(card.mig for card in node.gpus) == (name == "a100")


async def test_a_long_name_leaves_every_button_on_the_screen(discover, tab, client):
    name = "gpu-" + "very-long-" * 20 + "1"
    await discover(name, smi_xml(*range(8)))
    await discover("n1", smi_xml(smi_card(9)))
    places = {level: level + "x" * 90 for level in ("site", "room", "row", "rack", "pdu")}
    await client.label({name: places})
    await client.hold(Hold(f"rack:{places['rack']}", drain=True))
    await go(tab, "/nodes")
    boxes = "[...document.querySelectorAll('tbody button')].map(b => b.getBoundingClientRect())"
    assert await tab.js(f"{boxes}.map(box => box.right <= innerWidth)") == [True] * 4
    assert await tab.js("(e => e.scrollWidth <= e.clientWidth)(document.querySelector('.scrolls'))")
