"""The capacity form."""

import asyncio

from tests.support.console import MARKUP, text_of, update
from tests.support.waiting import eventually
from wattshed import Hold
from wattshed_services.console.cell import Cell


async def test_an_answer_stands_only_beside_the_form_that_it_is_about(
    hall, tab, client, monkeypatch
):
    await client.set_caps({"rack:r1": "14kW", "rack:r3": "14.5kW"})
    await tab.visit(f"{tab.home}/capacity")
    await tab.fill("[name=gpus]", "8")
    await tab.press("Enter")
    await tab.until_shown("#fits", "3 more replicas")
    await tab.until_shown("#stranded", "48 H100")
    await tab.until_shown("#binds", "power_cap")
    gains = await tab.js("[...document.querySelectorAll('#gains tbody tr')].map(r => r.innerText)")
    assert [" ".join(gain.split()) for gain in gains] == [
        "rack:r2 445 W 1 15,000 W 15,445 W",
        "rack:r3 945 W 1 14,500 W 15,445 W",
        "rack:r1 1,445 W 1 14,000 W 15,445 W",
    ]
    await update(tab)
    await tab.until_shown("#fits", "3 more replicas")
    assert await client.workloads() == []

    await tab.click("#suppose summary")
    await tab.fill("[name=caps]", "rack:r2=15445W")
    assert await tab.js("document.querySelector('#capacity .answer').innerText") == ""

    asked, may_answer, ask = asyncio.Event(), asyncio.Event(), Cell.report

    async def slowly(*question):
        asked.set()
        await may_answer.wait()
        return await ask(*question)

    monkeypatch.setattr(Cell, "report", slowly)
    await tab.js("""Response.prototype.text = (read => async function () {
        const text = await read.call(this);
        window.hasTheCount ||= text.includes('Counted at');
        return text;
    })(Response.prototype.text)""")
    await tab.press("Enter")
    await eventually(asked.is_set)
    await tab.fill("[name=held]", f"rack:{MARKUP}")
    may_answer.set()
    await tab.until("window.hasTheCount")
    assert await tab.js("document.querySelector('#capacity .answer').innerText") == ""

    await tab.press("Enter")
    await tab.until_shown("#capacity .answer", MARKUP)
    assert await tab.js("document.images.length") == 1  # the logo

    await tab.fill("[name=caps]", "rack:r2")
    await tab.click("#suppose summary")
    await tab.click("#capacity .primary")
    await tab.until_shown("#capacity .answer", "Caps: cannot read 'rack:r2'; write it as in")
    assert await tab.js("document.activeElement.name") == "caps"


async def test_changes_are_supposed_and_mistakes_are_named(web, client):
    async def count(**form):
        return await web.post("/capacity", data={"gpus": "8"} | form)

    await client.hold(Hold("rack:r3"))
    for form, fits in [
        ({}, "2 more"),
        ({"replicas": "2"}, "1 of this workload, which has 2"),
        ({"lift": "rack:r3"}, "3 more"),
        ({"held": "rack:r1, rack:r2"}, "0 more"),
        ({"caps": "rack:r1=30 kW rack:r2=30kW"}, "6 more"),
        ({"feed_out": "pdu:r1a,pdu:r1b"}, "1 more"),
        ({"like": "n1", "count": "2", "labels": "rack=r4", "caps": "rack:r4=1MW"}, "4 more"),
    ]:
        assert fits in text_of(await count(**form), "fits"), form
    together = text_of(await count(caps="room:hall=28kW", lift="rack:r3"), "joint-gains")
    assert "room:hall" in together
    assert "and rack:r" in together

    for form, error in [
        ({"gpus": ""}, "GPUs: say what one shard needs"),
        ({"gpus": "many"}, "GPUs: "),
        ({"caps": "rack:r1=20"}, "Caps: cannot read 'rack:r1=20'; write it as in rack:r1=20kW"),
        ({"caps": "rack:r1=2kW, rack:r1=3kW"}, "Caps: rack:r1 is given twice"),
        ({"caps": "rack:r1=lots"}, "Caps: "),
        ({"held": "r1"}, "Held: 'r1' is no domain"),
        ({"feed_out": "rack:r1"}, "Feeds out: only a PDU can be out"),
        ({"count": "2"}, "More nodes like: is empty"),
        ({"like": "n1", "count": "0"}, "How many: "),
        ({"like": "n1", "labels": "r4"}, "With the labels: cannot read 'r4'"),
        ({"like": "n77"}, "More nodes like: "),
    ]:
        response = await count(**form)
        assert response.status_code == 422, form
        assert error in text_of(response)
