"""The real pages in headless Chromium."""

import pytest

from tests.support.console import MARKUP, PAGES, TOKEN, make_trouble, open_dialog, unlock, update
from wattshed import Hold

pytestmark = [pytest.mark.browser, pytest.mark.usefixtures("hall")]


async def test_an_operator_holds_releases_and_relocates(tab, client):
    await unlock(tab, "/nodes")
    assert await tab.js("location.href") == f"{tab.home}/nodes"

    await tab.click("#node-n1 [data-opens=location]")
    await tab.fill("#location [name=rack]", MARKUP)
    await tab.press("Enter")
    await tab.until_shown("#node-n1", MARKUP)
    assert await tab.js("document.activeElement.ariaLabel") == "Set the location of n1"

    await tab.click("#node-n1 .location a[title=rack]")
    await tab.until_shown("h1", MARKUP)
    await tab.until("document.readyState === 'complete'")
    await open_dialog(tab, "#heading [data-opens=hold]")
    await tab.press("Tab", "ArrowDown", "Tab")
    await tab.type("fans")
    await tab.click("#hold [formaction]")
    await tab.until_shown("#hold .answer", "would close 1 node")
    await tab.click("#hold .primary")
    await tab.until_shown("#notices", f"Put a drain on rack:{MARKUP}")
    await tab.until_shown("#holds", "fans")
    assert (await client.nodes("node:n1"))[0].held_by == (f"rack:{MARKUP}",)

    await tab.click("#lock")
    await tab.click("#holds [data-opens=release]")
    await tab.click("#release .primary")
    await tab.until_shown("#release .answer", "token is missing or wrong")
    await tab.type(TOKEN)
    await tab.press("Enter")
    await tab.until("!document.querySelector('#holds')")
    assert (await client.nodes("node:n1"))[0].held_by == ()
    assert await tab.js("document.images.length") == 1  # the logo


async def test_an_update_keeps_focus_typing_scroll_and_open_explanations(tab, client):
    await tab.resize(760, 300)
    await tab.visit(f"{tab.home}/nodes")
    await tab.fill("#filter [name=q]", "h10*")
    await tab.until("location.search === '?q=h10*'")
    await tab.js("scrollTo(0, 150); document.querySelector('.scrolls').scrollLeft = 90")
    await client.hold(Hold("node:n9"))
    await tab.until_shown("#node-n9", "held")  # by itself
    assert await tab.js("[scrollY, document.querySelector('.scrolls').scrollLeft]") == [150, 90]
    await tab.type(" r3")
    await tab.until("document.querySelectorAll('tbody tr').length === 3")
    assert await tab.js("document.activeElement.value") == "h10* r3"

    await client.place({"name": "first", "gpus": 1})
    await tab.visit(f"{tab.home}/decisions")
    await tab.click("summary")
    await client.place({"name": "second", "gpus": 1})
    await update(tab)
    await tab.until_shown("summary", "second")
    assert await tab.js("[...document.querySelectorAll('details')].map(d => d.open)") == [0, 1]
    assert "first" in await tab.js("document.activeElement.innerText")

    await tab.visit(f"{tab.home}/dry-run")
    await tab.fill("[name=gpus]", "9")
    await tab.press("Enter")
    await tab.until_shown("#dry-run .answer", "would be refused")
    await update(tab)
    await tab.until_shown("#dry-run .answer", "would be refused")
    assert await tab.js("document.activeElement.value") == "9"


async def test_pages_fit_a_phone_and_an_updated_page_equals_a_new_one(tab, start, client):
    def main():
        return tab.js("document.querySelector('main').innerHTML")

    await tab.resize(360, 700)
    await tab.visit(tab.home)
    await make_trouble(start, client)
    await client.label({"n1": {"rack": "x" * 200, "row": "new"}, "n9": {"rack": "r0"}})
    await update(tab)
    await tab.until_shown("#attention", "drain blocked")
    updated = await main()
    await tab.visit(tab.home)
    assert await main() == updated

    await client.place({"name": "later" * 40, "gpus": 8, "replicas": 9, "queue": True})
    details = ["/domain?name=rack:r2", "/domain?name=node:n1", "/workload?name=pinned"]
    for path in (*PAGES, *details):
        await tab.visit(tab.home + path)
        boxes = "[document.documentElement, ...document.querySelectorAll('.stacks')]"
        assert await tab.js(f"{boxes}.every(e => e.scrollWidth <= e.clientWidth)"), path

    grounds = set()
    for scheme in ("light", "dark"):
        await tab.prefer(scheme)
        grounds.add(await tab.js("getComputedStyle(document.body).backgroundColor"))
    assert len(grounds) == 2
