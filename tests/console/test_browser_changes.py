"""The dialogs in Chromium: what they take, and that they claim only what happened."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from tests.support.console import TOKEN, apply, fill, go, holds_of, open_dialog, unlock
from tests.support.waiting import eventually
from wattshed import AdoptedCard, Adoption, Hold
from wattshed_services.history.service import HistoryService

pytestmark = [pytest.mark.browser, pytest.mark.usefixtures("hall")]

HOLD, RELEASE = "#heading [data-opens=hold]", "#heading [data-opens=release]"


async def test_a_wrong_token_does_not_look_accepted(tab, client):
    await go(tab, "/#token=wrong")
    await tab.until_shown("#notices", "is not this console\N{RIGHT SINGLE QUOTATION MARK}s")
    assert not await tab.text("#lock")
    await open_dialog(tab, HOLD, domain="rack:r1")
    await tab.fill("dialog .token input", "still-wrong")
    await tab.click("dialog .primary")
    await tab.until_shown("dialog .answer", "token is missing or wrong, so nothing was changed")
    assert (await tab.text("#lock"), await holds_of(client)) == ("", [])

    await tab.js("localStorage.setItem('wattshed-token', 'of-an-earlier-start')")
    await go(tab, "/nodes")
    await tab.until_shown("#notices", "no longer right")
    assert not await tab.text("#lock")
    await tab.js(f"location.hash = 'token={TOKEN}'")
    await tab.until_shown("#lock", "Lock changes")


async def test_a_location_is_reported_as_it_turned_out(tab, client):
    async def relocate(**fields):
        await open_dialog(tab, "#node-n1 [data-opens=location]", **fields)
        return await apply(tab)

    await unlock(tab, "/nodes")
    emptied = await relocate(rack="")
    assert emptied.startswith("nothing changed n1: its rack is still r1, which its agent sets")

    assert "warning n1 is no longer under the cap of rack:r1" in await relocate(rack="r11")
    mistyped = "rack:r11 has no cap over n1, though its agent says rack:r1"
    await go(tab)
    assert mistyped in await tab.text("#attention")
    await go(tab, "/domain?name=rack:r11")
    assert mistyped in await tab.text("main")

    await go(tab, "/nodes")
    assert await relocate(rack="") == "done n1: its rack is back to r1, which its agent sets."


async def test_a_release_lists_every_hold_and_lifts_only_what_is_ticked(tab, client):
    tomorrow = datetime.now(UTC) + timedelta(days=1)
    await client.hold(Hold("rack:r1", "fans", who="me", id="mine"))
    await client.hold(Hold("rack:r1", "leak", who="ana", id="hers"))
    await client.hold(Hold("rack:r1", "rewiring", who="bo", start=tomorrow, id="later"))
    await client.hold(Hold("room:hall", "audit", id="room"))
    await unlock(tab, "/domain?name=rack:r1")
    await open_dialog(tab, RELEASE)
    listed = await tab.text("dialog")
    for words in (
        "fans by me",
        "leak by ana",
        "to come rewiring by bo",
        "stay room:hall hold audit",
    ):
        assert words in listed
    await tab.click("dialog .primary")
    await tab.until_shown("dialog .answer", "Nothing is ticked")

    for hold in ("mine", "hers"):
        await tab.click(f"dialog [value$={hold}]")
    released = await apply(tab)
    assert released.startswith("done Released 2 holds on rack:r1.")
    assert "still closed rack:r1 can take no work: room:hall is held" in released
    assert sorted(hold.id for hold in await holds_of(client)) == ["later", "room"]

    await open_dialog(tab, "#hold-later button")
    await client.lift("rack:r1", "later")
    assert "nothing changed What was ticked had been released already" in await apply(tab)


async def test_times_are_read_as_people_write_them_and_errors_use_the_labels(tab, client):
    zone = ZoneInfo("Asia/Kolkata")
    await tab.send("Emulation.setTimezoneOverride", timezoneId=zone.key)
    await unlock(tab)
    await open_dialog(tab, HOLD, domain="rack:r1")
    for fields, error in [
        ({"lasts": "4"}, "Lasts: 4 needs a unit; write 4h or 4m"),
        ({"lasts": "2020-01-01 10:00"}, "Lasts: this would end in the past"),
        ({"lasts": "", "starts_in": "soon"}, "Starts: cannot read 'soon'"),
        ({"starts_in": "1h", "kind": "drain", "lead": "early"}, "Start moving earlier by: "),
        ({"lead": "", "domain": "r1"}, "Domain: "),
    ]:
        await fill(tab, "dialog", **fields)
        await tab.click("dialog .primary")
        assert "_" not in await tab.until_shown("dialog .answer", error)
        assert await tab.js("document.activeElement.ariaInvalid") == "true"
    assert not await holds_of(client)

    await fill(tab, "dialog", domain="rack:r1", starts_in="22:00", lasts="until 06:00")
    assert "Scheduled a drain on rack:r1, from" in await apply(tab)
    (hold,) = await holds_of(client)
    assert hold.start.astimezone(zone).strftime("%H:%M") == "22:00"
    assert hold.end - hold.start == timedelta(hours=8)


async def test_a_preview_says_what_would_stop_and_goes_with_its_values(tab, client):
    pinned = {"gpus": 1, "selector": {"rack": "r1"}}
    await client.place({"name": "fragile", "break_first": True, **pinned})
    await go(tab)
    await open_dialog(tab, HOLD, domain="rack:r1", kind="drain")
    await tab.click("dialog [formaction]")
    preview = await tab.until_shown("dialog .answer", "1 replica would stop with nowhere to go")
    assert preview.startswith("preview Nothing has changed.")
    assert "would stop fragile" in preview
    assert not any(begun in preview for begun in ("stopping", "is draining", "Waits"))
    await fill(tab, "dialog", domain="rack:r2")
    assert await tab.text("dialog .answer") == ""


async def test_a_dry_run_takes_what_its_advice_names_and_its_verdict_goes_with_its_values(
    tab, client
):
    async def verdict(expected, **fields):
        await fill(tab, "#dry-run", **fields)
        assert await tab.text("#dry-run .answer") == ""
        await tab.click("#dry-run .primary")
        return await tab.until_shown("#dry-run .answer", expected)

    for card, share in enumerate([0.7, 0.5, *[1] * 6]):
        await client.adopt(Adoption(f"w{card}", "n9", gpus=(AdoptedCard(f"cuda{card}", share),)))
    await go(tab, "/dry-run")
    await verdict("Selector: rack is given twice", gpus="1", selector="rack=r5,rack=r6")
    await verdict("would be accepted", selector="rack=r1, pdu=r1a,r1b")
    await verdict("allow_fragments would take it", gpus="0.8", selector="", nodes="n9")
    await tab.click("[name=allow_fragments]")
    await verdict("would be accepted")
    await verdict("Time limit: 4 needs a unit", time_limit="4")


async def test_the_history_says_who_made_each_change(tab, start, client):
    await start(HistoryService)
    await unlock(tab, "/domain?name=node:n1")
    await open_dialog(tab, HOLD, who="Ana Lí")
    await apply(tab)
    await open_dialog(tab, "#heading [data-opens=location]", row="a")
    await apply(tab)
    await open_dialog(tab, RELEASE)
    await apply(tab)

    async def hers():
        events = (await client.history_page({"who": "Ana Lí"})).items
        return len(events) == 3 and sorted(event.kind for event in events)

    assert await eventually(hers) == ["facility.held", "facility.labelled", "facility.released"]
