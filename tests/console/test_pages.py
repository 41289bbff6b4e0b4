"""The pages over HTTP, on a real cell."""

import asyncio
import re
from urllib.parse import quote

from tests.support.console import MARKUP, PAGES, make_trouble, text_of
from tests.support.examples import start_hall
from tests.support.waiting import eventually
from wattshed import AdoptedCard, Adoption, Hold, subjects
from wattshed_services.allocator.service import Allocator
from wattshed_services.console import cell
from wattshed_services.discovery.service import Discovery
from wattshed_services.facility.service import FacilityService
from wattshed_services.files.cluster import CardSet, NodeEntry


def names_in(response):
    return re.findall(r'<tr id="node-(.*?)"', response.text)


async def test_troubles_show_in_the_hall_and_each_is_explained(web, start, client):
    await make_trouble(start, client)
    hall = await web.get("/")
    r1 = text_of(hall, "at-rack%3Ar1")
    assert "14.0 kW of 13.5 kW 2.7 kW planned, 11.3 kW measured above plan, limit 13.5 kW" in r1
    assert all(words in r1 for words in ("500 W over", "over limit", "pdu r1a", "pdu r1b"))
    assert "drain blocked" in text_of(hall, "at-rack%3Ar2")
    assert "stale meter" in text_of(hall, "at-rack%3Ar3")
    assert "1.5 of 72 GPUs in use" in text_of(hall)
    attention = text_of(hall, "attention")
    assert re.match("rack:r1 over.*rack:r2 drain.*new busbar rack:r3 stale", attention)
    assert "the budget on rack:r33 matches no node" in attention

    draining = await web.get("/domain?name=rack:r2")
    assert "drain new busbar" in text_of(draining, "holds")
    assert re.search("blocked pinned .* selector 6 nodes", text_of(draining, "drain"))
    assert names_in(draining) == ["n4", "n5", "n6"]
    assert "rack:r3 push stale" in text_of(await web.get("/domain?name=room:hall"), "meters")

    refusals = text_of(await web.get("/decisions?only=refused"))
    assert re.search("refused too-big .* rack r1 would draw", refusals)
    assert "placed pinned" not in refusals
    assert "placed pinned" in text_of(await web.get("/decisions"))
    assert "selector 6 nodes" in text_of(await web.get("/workload?name=pinned"), "why")


async def test_a_node_shows_its_location_and_who_shares_its_cards(web, client):
    for name in ("a", "b"):
        await client.adopt(Adoption(name, "n2", gpus=(AdoptedCard("cuda3", 0.25),)))
    row = text_of(await web.get("/nodes"), "node-n2")
    assert re.search(r"hall . r1 PDU r1a , r1b .*cuda3: 0.5 of 1 in use.* 7.5 of 8", row)
    assert "0.5 of 1 a 0.25 b 0.25" in text_of(await web.get("/domain?name=node:n2"), "cards")
    assert "2 on n2" in text_of(await web.get("/workloads?node=n2"))
    assert "No workload matches" in text_of(await web.get("/workloads?node=n"))
    assert "1 of 2, newest" in text_of(await web.get("/workloads?q=B"))


async def test_nodes_are_filtered_by_words_state_and_domain(web, client):
    await client.hold(Hold("pdu:r3a"))
    await client.label({"n1": {"rack": "r30", "pool": "Batch"}})
    for query, wanted in {
        "q=h100+R2": ["n4", "n5", "n6"],
        "q=pool%3Dbatch": ["n1"],
        "q=rack:r3": ["n7", "n8", "n9"],
        "domain=rack:r3": ["n7", "n8", "n9"],
        "state=held&q=n8": ["n8"],
        "state=open&q=r3*": ["n1"],
    }.items():
        assert names_in(await web.get(f"/nodes?{query}")) == wanted, query
    assert re.search("No node matches .* Show all 9", text_of(await web.get("/nodes?q=nothing")))


async def test_an_empty_cell_says_what_to_do_next(start, console, client):
    await start(FacilityService)
    await start(Allocator)
    await client.nodes()
    web = await console()
    for path, hint in {
        "/": "wattshed serve discovery",
        "/nodes": "wattshed serve discovery",
        "/workloads": "wattshed place",
        "/decisions": "No decision since",
    }.items():
        assert hint in text_of(await web.get(path))
    for path in ("/domain?name=rack:r1", "/domain", "/workload?name=gone"):
        assert (await web.get(path)).status_code == 404


async def test_users_text_stays_text_and_links_back(web, client):
    await client.label({"n1": {"rack": MARKUP, "pdu": "<img>", MARKUP: MARKUP}})
    await client.place({"name": MARKUP, "owner": MARKUP, "gpus": 1, "selector": {"rack": MARKUP}})
    await client.hold(Hold(f"rack:{MARKUP}", MARKUP, drain=True, who=MARKUP, id=MARKUP))
    name = quote(MARKUP)
    paths = [*PAGES[:4], f"/domain?name=rack:{name}", "/domain?name=node:n1"]
    for path in [*paths, f"/workload?name={name}", "/calendar"]:
        page = await web.get(path)
        assert page.status_code == 200, path
        assert MARKUP in text_of(page), path
        assert page.text.count("<img") == 1, path  # the logo


async def test_many_tabs_cost_the_allocator_one_listing(web, connect, monkeypatch):
    monkeypatch.setattr(cell, "_KEPT_SECONDS", 3_600)
    bus = await connect()
    asked = await bus.nats.subscribe(subjects.NODES.pattern("wattshed"))
    await bus.check_subscribed(subjects.NODES)
    for _ in range(2):
        pages = await asyncio.gather(*(web.get("/nodes?q=n1") for _ in range(20)))
        assert {page.status_code for page in pages} == {200}
    await bus.nats.flush()
    assert asked.pending_msgs == 1


async def test_it_says_when_nothing_answers_and_recovers(
    uncached, nats_server, console, start, client, monkeypatch
):
    monkeypatch.setattr(cell, "_LISTING_TIMEOUT_SECONDS", 2)
    web = await console()

    async def page_that(says, *silent):
        text = text_of(await web.get("/"))
        blamed = re.findall(r"The (bus|allocator|facility service) does not answer", text)
        return says in text and tuple(blamed) == silent

    assert await page_that("Waiting for an answer", "allocator", "facility service")
    assert [(await web.get(p)).status_code for p in ("/healthz", "/readyz")] == [200, 503]

    await start_hall(start, client)
    await eventually(lambda: page_that("rack r1"))
    await eventually(lambda: is_ready(web))

    nats_server.kill()
    await eventually(lambda: page_that("rack r1", "bus"))
    assert [(await web.get(p)).status_code for p in ("/healthz", "/readyz")] == [200, 503]

    nats_server.start()
    await eventually(lambda: page_that("rack r1"))


async def is_ready(web):
    return (await web.get("/readyz")).status_code == 200


async def test_pages_stay_small_at_1213_nodes(start, console, client):
    def node(n):
        labels = {"room": "hall", "row": f"w{n // 40}", "rack": f"r{n // 4}", "pdu": f"p{n // 4}"}
        return NodeEntry(f"n{n}", labels, 64, "1TiB", CardSet(count=8, model="H100")).inventory()

    async def all_heard():
        return len(await client.nodes("node:n1212")) == 1

    await start(FacilityService)
    await start(Allocator)
    await start(lambda bus: Discovery(bus, [node(n) for n in range(1_213)]))
    await eventually(all_heard, 90)
    web = await console()

    async def get(path):
        page = await web.get(path)
        assert len(page.content) < 300_000
        return page.status_code == 200 and page

    first, second = [await eventually(lambda p=p: get(p)) for p in ("/", "/?page=2")]
    racks = re.findall(r'id="at-rack%3A(.*?)"', first.text + second.text)
    assert racks == [f"r{n}" for n in range(304)]
    assert names_in(await get("/nodes?page=2")) == [f"n{n}" for n in range(50, 100)]
    assert names_in(await get("/nodes?page=999"))[-1] == "n1212"
    assert names_in(await get("/nodes?page=-x"))[0] == "n0"
    assert 'href="/nodes?q=n1%2A&amp;page=2">Next' in (await get("/nodes?q=n1*")).text
    assert "See all of them" in text_of(await eventually(lambda: get("/domain?name=room:hall")))


async def test_a_workload_that_waits_is_not_called_refused(web, client):
    await client.place({"name": "later", "gpus": 8, "replicas": 9, "queue": True})
    assert "waiting, number 1 in line" in text_of(await web.get("/workloads"))
    assert "Why it waits" in text_of(await web.get("/workload", params={"name": "later"}))
    assert "queued later" in text_of(await web.get("/decisions"))
    assert "later" not in text_of(await web.get("/decisions", params={"only": "refused"}))
