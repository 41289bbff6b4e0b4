"""The pages that look back, while the history service is dead, stuck or behind."""

import asyncio

import pytest

from tests.support.console import PAGES, text_of, update
from tests.support.waiting import eventually
from wattshed_services.console import cell, visit
from wattshed_services.history import service
from wattshed_services.history.follower import Follower

SILENT = "The history service does not answer."
LOOKS_OLD = "getComputedStyle(document.querySelector('main')).opacity < 1"


async def test_a_dead_service_is_named_and_harms_no_other_page(history, tab, client):
    web = tab.web
    await client.place({"name": "before", "gpus": 1})
    await tab.visit(f"{tab.home}/history?since=1h")
    await tab.until_shown("#events", "before is placed")

    # A question that is under way as the service ends would wait out the tests' long timeout.
    await tab.visit(f"{tab.home}/healthz")
    await web.get("/history?since=1h")
    await history.stop()
    await client.release("before")
    await tab.visit(f"{tab.home}/history?since=1h")
    await tab.until_shown("#problem .ages", SILENT)
    await tab.until_shown("#events", "before is placed")
    assert await tab.js(LOOKS_OLD)

    await tab.fill("[name=kind]", "released")
    await tab.until_shown("#waiting", "wattshed serve history")
    await tab.until_shown("#problem", SILENT)
    assert not await tab.js("!!document.querySelector('#events')")

    paths = "/usage", "/usage.csv", "/power?name=rack:r1", "/workload?name=before"
    responses = await asyncio.gather(*map(web.get, paths))
    assert [response.status_code for response in responses] == [504, 503, 504, 404]
    assert all(SILENT in response.text for response in responses)
    for path in (*PAGES, "/domain?name=rack:r1", "/capacity", "/readyz"):
        response = await web.get(path)
        assert (response.status_code, SILENT in response.text) == (200, False), path

    await history.start()
    await update(tab)
    await tab.until_shown("#events", "before is released")
    await tab.until(f"!({LOOKS_OLD}) && !document.querySelector('#problem .banner')")


@pytest.fixture
def stuck(monkeypatch):
    """Call it, and the history service answers nothing until the event that it gives is set."""

    def stuck():
        goes_on, catch_up = asyncio.Event(), Follower.catch_up

        async def held(self):
            await goes_on.wait()
            return await catch_up(self)

        monkeypatch.setattr(Follower, "catch_up", held)
        return goes_on

    return stuck


async def test_a_stuck_service_is_named_and_its_questions_crowd_out_no_others(
    history, web, stuck, monkeypatch
):
    await web.get("/usage")
    goes_on = stuck()

    async def looks_old():
        text = text_of(await web.get("/usage"))
        return f"{SILENT} What you see is out of date." in text and "Download CSV" in text

    with monkeypatch.context() as patch:
        patch.setattr(visit, "_PATIENCE_SECONDS", 0)
        await eventually(looks_old)
        await asyncio.gather(*(web.get(f"/history?q={n}") for n in range(cell._FETCHES_AT_ONCE)))

    nodes = await web.get("/nodes?q=n1")
    assert (nodes.status_code, SILENT in nodes.text) == (200, False)

    assert (await web.post("/capacity", data={"gpus": "8"})).status_code == 200

    goes_on.set()

    async def has_recovered():
        return SILENT not in (await web.get("/usage")).text

    await eventually(has_recovered)


async def test_a_service_that_is_behind_says_so(history, web, monkeypatch):
    await web.get("/history")
    monkeypatch.setattr(service, "_FAR_BEHIND", -1)

    text = text_of(await web.get("/history"))

    assert "The history service reports a problem. What you see is out of date." in text
    assert "messages to go" in text
