"""What the console's tests share: its token, a page as text, and a hall with troubles."""

import html
import re
from urllib.parse import quote

from wattshed import Budget, Facility, Hold, Reading
from wattshed_services.telemetry.service import Telemetry

TOKEN = "a-token/for+the=tests"
AUTHORIZED = {"Authorization": f"Bearer {TOKEN}"}
PAGES = ["/", "/nodes", "/workloads", "/decisions", "/dry-run", "/calendar", "/line", "/teams"]
MARKUP = "<img src=x onerror=alert(1)>\"'&{{7*7}}/..#?"


def text_of(response, within=None):
    """The words of a page, or of the rack, row of a table or section with the id `within`."""
    source = response.text
    if within:
        element = re.search(rf'<(\w+) id="{re.escape(within)}".*?</\1>', source, re.DOTALL)
        assert element, f"no {within} in {source}"
        source = element[0]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", source)).split())


async def make_trouble(start, client):
    """On the example hall: r1 is over its limit, r2's drain is blocked, r3's meter is stale."""
    await (await start(Telemetry)).ready.wait()
    budgets = {f"rack:r{n}": Budget("15kW") for n in (1, 2, 3, 33)}
    await client.apply(Facility(budgets=budgets))
    await client.place({"name": "pinned", "gpus": 1.5, "selector": {"rack": "r2"}, "owner": "ml"})
    await client.push(Reading(domain="rack:r1", watts="14kW"))
    await client.push(Reading(domain="rack:r3", watts="3kW", age="1h"))
    await client.hold(Hold("rack:r2", "new busbar", drain=True))
    await client.place({"name": "too-big", "gpus": 8, "replicas": 9})


async def holds_of(client):
    return [hold for domain in (await client.facility()).domains for hold in domain.holds]


async def go(tab, path="/"):
    await tab.visit(tab.home + path)


async def unlock(tab, path="/"):
    """Opens a page as from the address that `wattshed up` prints."""
    await go(tab, f"{path}#token={quote(TOKEN, safe='')}")
    await tab.until_shown("#lock", "Lock changes")


async def update(tab):
    """What the page's timer does, without the wait."""
    await tab.js("import('/static/live.js').then(live => live.refresh())")


async def open_dialog(tab, opener, **fields):
    await tab.click(opener)
    await tab.until("!!document.querySelector('dialog[open] form')")
    await fill(tab, "dialog", **fields)


async def fill(tab, form, **fields):
    """`kind` names a radio button."""
    for name, text in fields.items():
        if name == "kind":
            await tab.click(f"{form} [name=kind][value={text}]")
        else:
            await tab.fill(f"{form} [name={name}]", text)


async def apply(tab):
    """Sends the dialog, and gives the words of the notice that follows, which it dismisses."""
    await tab.click("dialog .primary")
    words = await tab.until_shown(".notice .answer", "")
    await tab.js("document.querySelector('.notice [data-dismisses]')?.click()")
    return words
