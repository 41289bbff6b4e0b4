"""Slow, dead and recovering parts, as Chromium shows them."""

import time
from signal import SIGCONT, SIGSTOP

import pytest

from tests.support.console import TOKEN, go, holds_of, open_dialog, unlock, update
from tests.support.waiting import eventually
from wattshed import Hold, Reading
from wattshed_services.console import cell, visit
from wattshed_services.console.cell import _KEPT_SECONDS, _LISTING_TIMEOUT_SECONDS
from wattshed_services.telemetry.service import Telemetry

pytestmark = pytest.mark.browser

R1 = "[id='at-rack%3Ar1']"
HOLD = "#heading [data-opens=hold]"
LOOKS_OLD = "getComputedStyle(document.querySelector('main')).filter !== 'none'"
OLD_SECONDS = 5


@pytest.fixture
def impatient(tab, monkeypatch):
    monkeypatch.setattr(visit, "_PATIENCE_SECONDS", 0.5)
    monkeypatch.setattr(cell, "_LISTING_TIMEOUT_SECONDS", _LISTING_TIMEOUT_SECONDS)


@pytest.fixture
async def allocator(hall_with_process):
    return await hall_with_process("allocator")


@pytest.fixture
async def facility(hall_with_process):
    return await hall_with_process("facility")


async def until_blamed(tab, *parts):
    """Just these have a banner. With none, the page is current."""

    async def check():
        await update(tab)
        banners = await tab.texts(".banners strong")
        return banners == [f"The {part} does not answer." for part in parts]

    await eventually(check)


async def test_old_figures_never_pass_for_current(
    impatient, allocator, tab, start, client, monkeypatch
):
    monkeypatch.setattr(cell, "_KEPT_SECONDS", _KEPT_SECONDS)
    await go(tab)
    await tab.until_shown(R1, "10.8 kW free")

    allocator.signal(SIGSTOP)
    await tab.until("document.getElementById('freshness').dataset.age >= 4")  # by itself
    await tab.until_shown("#problem", "The allocator does not answer")
    assert await tab.js(LOOKS_OLD)
    await go(tab)
    assert "10.8 kW free" in await tab.text(R1)
    assert await tab.js(LOOKS_OLD)
    allocator.signal(SIGCONT)
    await until_blamed(tab)

    await (await start(Telemetry)).ready.wait()
    await client.hold(Hold("rack:r1"))
    changed = time.monotonic()

    async def is_new_or_admits_it():
        await client.push(Reading(domain="rack:r1", watts="20kW"))
        asked = time.monotonic()
        await go(tab)
        is_old, rack = await tab.js(LOOKS_OLD), await tab.text(R1)
        assert "free" not in rack or is_old or asked - changed < OLD_SECONDS
        return "6.5 kW over" in rack and "held" in rack and not is_old

    await eventually(is_new_or_admits_it)

    allocator.signal(SIGSTOP)
    await until_blamed(tab, "allocator")
    assert await tab.js(LOOKS_OLD)


async def test_a_standby_takes_over_and_the_page_follows(impatient, allocator, tab, spawn, client):
    await client.place({"name": "before", "gpus": 1})
    await go(tab, "/workloads")
    await tab.until_shown("tbody", "before")

    standby = spawn("serve", "allocator")
    await eventually(standby.output)
    standby.signal(SIGSTOP)  # or it might take over before the page has looked
    allocator.kill()
    await until_blamed(tab, "allocator")
    assert "before" in await tab.text("tbody")
    await go(tab, "/teams")
    assert "Waiting for an answer" in await tab.text("main")

    standby.signal(SIGCONT)
    await client.place({"name": "after", "gpus": 2})
    await until_blamed(tab)
    await tab.until_shown("#team-default", "GPUs 3")
    await tab.until(f"!({LOOKS_OLD})")


async def test_the_banner_names_the_part_that_is_down(impatient, facility, tab, nats_server):
    await go(tab)
    await tab.until_shown(R1, "10.8 kW free")

    facility.kill()
    await until_blamed(tab, "facility service")
    await tab.until_shown("#problem", "Holds, caps and labels cannot be changed")
    metrics = (await tab.web.get("/metrics")).text
    assert 'wattshed_console_answering{part="facility"} 0' in metrics
    facility.start()
    await until_blamed(tab)

    nats_server.signal(SIGSTOP)
    await until_blamed(tab, "bus")
    assert await tab.js(LOOKS_OLD)
    nats_server.signal(SIGCONT)
    await until_blamed(tab)

    await tab.web.stop()
    await until_blamed(tab, "console")
    assert await tab.js(LOOKS_OLD)
    assert "10.8 kW free" in await tab.text(R1)
    await tab.click(HOLD)
    await tab.until_shown("dialog", "The console does not answer")


async def test_a_page_that_slept_looks_old_though_nothing_is_down(hall, tab):
    await go(tab)
    # The page's clock jumps, as when a laptop wakes, and its request is still on its way.
    await tab.js("fetch = () => new Promise(() => {})")
    await tab.js("void import('/static/live.js').then(live => live.refresh())")
    await tab.js("Date.now = (now => () => now() + 60000)(Date.now)")
    await tab.until(LOOKS_OLD)
    assert "out of date" in await tab.text(".banners")


async def test_a_late_answer_keeps_to_its_own_request(impatient, facility, tab, client):
    await unlock(tab)
    await open_dialog(tab, HOLD, domain="rack:r1")
    facility.signal(SIGSTOP)
    await tab.click("dialog .primary")
    await tab.until_shown("dialog .answer", "Closing does not undo it")
    await tab.click("dialog [data-dismisses]")
    await tab.until_shown("#notices", "rack:r1. Waiting for the answer")

    await open_dialog(tab, HOLD, domain="rack:r2")
    await tab.click("dialog .primary")
    await tab.press("Escape")
    await tab.until_shown("#notices", "rack:r2. Waiting for the answer")
    await tab.click("#lock")
    await open_dialog(tab, HOLD, domain="rack:r3")
    assert "done" not in await tab.text("#notices")

    facility.signal(SIGCONT)
    for rack in ("r1", "r2"):
        await tab.until_shown("#notices", f"Put a hold on rack:{rack}")

    async def both_are_held():
        return sorted(hold.domain for hold in await holds_of(client)) == ["rack:r1", "rack:r2"]

    await eventually(both_are_held)
    assert await tab.js("document.querySelector('dialog[open] [name=domain]').value") == "rack:r3"
    assert await tab.text("dialog .answer") == ""
    assert await tab.js("localStorage.getItem('wattshed-token')") is None
    assert not await tab.text("#lock")


async def test_a_retry_makes_no_second_hold(facility, tab, client, monkeypatch):
    await go(tab)
    await open_dialog(tab, HOLD, domain="rack:r1", starts_in="in 1h", lasts="4h")
    await tab.fill("dialog .token input", TOKEN)
    with monkeypatch.context() as hurried:
        hurried.setattr(cell, "_REQUEST_TIMEOUT_SECONDS", 1.1)
        facility.signal(SIGSTOP)
        await tab.click("dialog .primary")
        failure = await tab.until_shown("dialog .answer", "may still be stored")
    assert "The facility service does not answer" in failure
    facility.signal(SIGCONT)
    (stored,) = await eventually(lambda: holds_of(client))

    await tab.click("dialog .primary")
    await tab.until_shown("#notices", "nothing changed An earlier request put a hold like this")
    await open_dialog(tab, HOLD, domain="rack:r1", starts_in="in 1h", lasts="4h")
    await tab.click("dialog .primary")
    await tab.until("document.querySelectorAll('.notice').length === 2")
    assert await holds_of(client) == [stored]


async def test_an_answer_that_the_form_has_outrun_is_not_shown(hall, tab):
    await go(tab, "/dry-run")
    await tab.js(
        "const real = fetch, gate = Promise.withResolvers(); window.letThrough = gate.resolve;"
        "window.fetch = async (path, how) => {"
        "  const answer = await real(path, how);"
        "  if (how.method !== 'POST') return answer;"
        "  const text = await answer.text();"
        "  await (window.isHeld = gate.promise);"
        "  return {ok: true, status: 200, text: () => text};"
        "}"
    )
    await tab.fill("[name=gpus]", "1")
    await tab.press("Enter")
    await tab.until("!!window.isHeld")
    await tab.type("00")
    await tab.js("letThrough(); new Promise(done => setTimeout(done))")
    assert await tab.text("#dry-run .answer") == ""
    await tab.press("Enter")
    await tab.until_shown("#dry-run .answer", "would be refused")
