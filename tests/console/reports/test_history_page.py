"""Past events, and workloads that are gone."""

import html
import re
from datetime import UTC, datetime, timedelta
from urllib.parse import urlencode

from tests.support.console import MARKUP, text_of, update
from tests.support.waiting import eventually
from wattshed import Client, Hold


def messages_of(response):
    found = re.findall(r'<span class="what">(.*)', response.text)
    return [html.unescape(message).strip() for message in found]


async def until_kept(client, **query):
    await eventually(lambda: _first(client, query))


async def _first(client, query):
    return (await client.history_page(query)).items


async def test_an_operator_finds_who_released_a_workload(history, tab, client, nats_server):
    placed = await client.place({"name": MARKUP, "gpus": 2, "selector": {"rack": "r1"}})
    await tab.send("Emulation.setTimezoneOverride", timezoneId="Asia/Tokyo")
    await tab.visit(f"{tab.home}/workload?{urlencode({'name': MARKUP})}")
    await tab.until_shown("#heading", "History")
    async with Client(nats_server.url, timeout=30, who=MARKUP) as someone:
        await someone.release(MARKUP)
    await until_kept(client, kinds=["released"])
    await update(tab)
    await tab.until_shown("#heading .flag", "released")
    await tab.until_shown("#was", placed.replicas[0].shards[0].node)
    await tab.until_shown("#events .who", MARKUP)

    await tab.click("#story .subheading a")
    await tab.until("location.pathname === '/history' && document.readyState === 'complete'")
    assert await tab.js("filter.workload.value") == MARKUP
    await tab.fill("[name=kind]", "placed")
    await tab.until("document.querySelectorAll('#events details').length === 1")
    await tab.click("#events summary")
    await tab.until_shown("#events dl", "workload.place gpus 2 selector rack=r1")
    await tab.until_shown("#events dl", placed.trace_id)

    again = await client.place({"name": MARKUP, "gpus": 1})
    await until_kept(client, search=again.trace_id)
    await update(tab)
    await tab.until("document.querySelectorAll('#events details').length === 2")
    opened = await tab.js("[...document.querySelectorAll('#events details')].map(d => d.open)")
    assert opened == [False, True]
    assert await tab.js("document.images.length") == 1  # the logo

    await tab.fill("[name=since]", "2020-01-31")
    await tab.until("document.querySelector('#heading time')?.dateTime === '2020-01-30T15:00:00Z'")
    await tab.fill("[name=since]", "4")
    await tab.until_shown("#error", "Since: 4 needs a unit; write 4h or 4m")
    assert await tab.js("!document.querySelector('#events') && document.activeElement.name") == (
        "since"
    )


async def test_each_filter_narrows_the_events(history, web, client):
    await client.apply({"teams": {"vision": {}, "speech": {}}})
    placed = await client.place({"name": "a", "gpus": 1, "team": "vision", "nodes": ["n1"]})
    await client.place({"name": "b", "gpus": 1, "team": "speech", "nodes": ["n9"]})
    between = datetime.now(UTC).isoformat()
    await client.place({"name": "c", "gpus": 9, "team": "speech"})
    await client.hold(Hold("rack:r2", "Fans", who="ann"))
    await until_kept(client, kinds=["hold.started"])
    await until_kept(client, kinds=["refused"])
    held, a, b, c = "a hold on rack:r2 by ann: Fans", "a is placed", "b is placed", "c is refused"

    for query, expected in [
        ({"workload": " a "}, [a]),
        ({"team": "speech"}, [c, b]),
        ({"team": "speech", "order": "oldest"}, [b, c]),
        ({"domain": "rack:r3", "kind": "placed"}, [b]),
        ({"kind": "refused, facility.held"}, [held, c]),
        ({"who": "ann"}, [held]),
        ({"q": "ann: fans"}, [held]),
        ({"q": placed.trace_id, "kind": "workload"}, [a]),
        ({"kind": "workload", "since": between}, [c]),
        ({"kind": "workload", "until": between}, [b, a]),
        ({"kind": "workload", "until": "1h"}, []),
    ]:
        assert messages_of(await web.get("/history", params=query)) == expected, query

    for query, error in [
        ({"kind": "plced"}, "Kind: no kind of event is named 'plced'; did you mean 'placed'?"),
        ({"domain": "r1"}, "Domain: 'r1' is no domain; write level:name"),
        ({"q": "a\0"}, "Search: 'a\\x00' has a control character; remove it"),
        ({"since": "last week"}, "Since: cannot read 'last week'; write how long ago"),
        ({"since": (datetime.now(UTC) + timedelta(days=2)).date()}, "Since: is yet to come"),
        ({"since": "1h", "until": "2h"}, "Until: is not after the start"),
        ({"order": "up"}, "choose one of newest, oldest"),
        ({"after": "x"}, "is not the key of a page"),
    ]:
        response = await web.get("/history", params=query)
        assert response.status_code == 422
        assert error in text_of(response, "error")

    await client.set_caps({"rack:r1": "20kW"})
    await client.set_caps({"rack:r1": "21kW"})
    await client.place({"name": "last", "cpus": 1})
    await until_kept(client, workload="last")
    changes = text_of(await web.get("/history?kind=facility&domain=rack:r1"))
    assert re.search(r"changed budget rack:r1 : cap_watts 20\S* .*→ cap_watts 21", changes)
    assert (await web.get("/workload?name=never")).status_code == 404


async def test_pages_lose_and_repeat_nothing_while_events_arrive(history, web, client):
    for number in range(60):
        await client.place({"name": f"w{number}", "cpus": 1})
    await until_kept(client, workload="w59")
    first = await web.get("/history?kind=placed")
    await client.place({"name": "later", "cpus": 1})
    await until_kept(client, workload="later")
    second = await web.get(html.unescape(re.search(r'rel="next" href="(.*?)"', first.text)[1]))

    assert len(messages_of(first)) == 50
    every = [f"w{number} is placed" for number in reversed(range(60))]
    assert messages_of(first) + messages_of(second) == every
    assert 'rel="next"' not in second.text
