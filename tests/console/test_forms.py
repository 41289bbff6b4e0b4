"""Changes and dry runs over HTTP, on a real cell."""

from datetime import timedelta

from tests.support.console import AUTHORIZED, holds_of, text_of
from tests.support.waiting import eventually
from wattshed import Hold
from wattshed_services.console import cell
from wattshed_services.facility.service import FacilityService


async def change(web, path, **form):
    return await web.post(path, data=form, headers=AUTHORIZED)


async def test_a_hold_is_in_force_and_on_the_page_until_it_is_released(web, client, monkeypatch):
    monkeypatch.setattr(cell, "_KEPT_SECONDS", 3_600)
    wanted = {"name": "w", "gpus": 1, "selector": {"rack": "r1"}}
    assert "held" not in text_of(await web.get("/"), "at-rack%3Ar1")

    done = await change(web, "/hold", domain=" Rack:r1 ", reason="Lüfter", kind="hold")
    assert text_of(done) == "done Put a hold on rack:r1."
    assert "Lüfter, by console" in str((await client.place(wanted)).rejections)
    assert "held" in text_of(await web.get("/"), "at-rack%3Ar1")

    released = text_of(await change(web, "/release", domain="rack:r1"))
    assert released.startswith("done Released 1 hold on rack:r1. hold Lüfter by console")
    assert "held" not in text_of(await web.get("/"), "at-rack%3Ar1")
    assert (await client.place(wanted)).accepted


async def test_a_drain_can_wait_and_end_and_be_released_alone(web, client):
    await client.hold(Hold("rack:r1", id="other"))
    await change(web, "/hold", domain="rack:r1", kind="drain", starts_in="1h", lasts="30m", who="a")
    (made,) = [hold for hold in await holds_of(client) if hold.id != "other"]
    assert (made.drain, made.who, made.end - made.start) == (True, "a", timedelta(minutes=30))
    assert timedelta(minutes=55) < made.start - made.created <= timedelta(hours=1)
    await change(web, "/release", domain="rack:r1", id=made.id)
    assert [hold.id for hold in await holds_of(client)] == ["other"]


async def test_a_location_sets_only_what_was_edited(web, client):
    await client.label({"n1": {"room": "annex"}})  # by someone else, while the form was open
    form = {"room": "hall", "was_room": "hall", "rack": "r2", "was_rack": "r1"}
    done = await change(web, "/location", node="n1", **form, pdu="x; y", was_pdu="r1a,r1b")
    assert text_of(done).startswith("done n1: set the rack to r2; set the pdu to x,y.")
    (node,) = await client.nodes("node:n1")
    assert node.labels == {"room": "annex", "rack": "r2", "pdu": "x,y"}

    await change(web, "/location", node="n1", rack="", was_rack="r2")
    assert (await client.nodes("node:n1"))[0].labels["rack"] == "r1"  # its agent's again


async def test_previews_and_dry_runs_need_no_token_and_change_nothing(web, client):
    placed = await client.place({"name": "w", "gpus": 1, "selector": {"rack": "r1"}})
    preview = text_of(await web.post("/preview", data={"domain": "rack:r1", "kind": "drain"}))
    assert "would close 3 nodes, where 1 replica would have to move. would stay w" in preview

    form = {"gpus": "0.5", "cpus": "", "gpu_models": "A100, H100", "selector": "room=hall, rack=r3"}
    fits = text_of(await web.post("/dry-run", data=form))
    assert all(words in fits for words in ("would be accepted", "n7", "cuda0=0.5", "selector"))
    too_hot = text_of(await web.post("/dry-run", data={"gpus": "1", "watts": "14 kW"}))
    assert all(words in too_hot for words in ("would be refused", "over its 13.5 kW limit"))
    assert [decision.uid for decision in await client.workloads()] == [placed.uid]
    assert not await holds_of(client)


async def test_a_mistake_is_named_and_changes_nothing(web, client):
    for path, form, words in [
        ("/hold", {"domain": "r1"}, "write level:name"),
        ("/hold", {"domain": "rack:r1", "lasts": "a while"}, "Lasts: cannot read"),
        ("/hold", {"domain": "rack:r1", "reason": "x" * 70_000}, "The form is over"),
        ("/release", {"domain": "rack:r1"}, "has no hold of its own"),
        ("/location", {"node": "n1", "rack": "r1", "was_rack": "r1"}, "Nothing was changed"),
        ("/location", {"rack": "r1"}, "is empty"),
        ("/dry-run", {}, "Asks for nothing"),
        ("/dry-run", {"gpus": "two"}, "GPUs: got 'two'"),
        ("/dry-run", {"gpus": "nan"}, "GPUs"),
        ("/dry-run", {"gpus": "1", "selector": "hall"}, "write key=value"),
    ]:
        answer = await change(web, path, **form)
        assert (answer.status_code, words in text_of(answer)) == (422, True), answer.text
    assert (await web.post("/dry-run", content=b"gpus=%ff")).status_code == 422
    assert not await holds_of(client)


async def test_a_hold_that_closes_nothing_is_warned_of(web):
    async def receipt_warns():
        receipt = await change(web, "/hold", domain="rack:R1")
        await change(web, "/release", domain="rack:R1")
        return hint in text_of(receipt)

    hint = "did you mean rack:r1?"
    assert hint in text_of(await web.post("/preview", data={"domain": "rack:R1"}))
    await eventually(receipt_warns)  # a new allocator first waits for its nodes


async def test_a_change_that_is_not_in_force_is_not_called_done(start, console, nats_server):
    await (await start(FacilityService)).ready.wait()
    web = await console()
    stored = await change(web, "/hold", domain="rack:r1")
    assert stored.status_code == 202
    assert text_of(stored).startswith("stored, not yet confirmed")
    nats_server.kill()
    lost = await change(web, "/hold", domain="rack:r1")
    assert lost.status_code == 503
    assert text_of(lost).startswith("error The bus does not answer. The change may still be stored")


async def test_a_release_says_that_it_lifted_timed_caps(web, client):
    for cap_id in ("grid", "chiller"):
        await client.cap({"domain": "rack:r1", "percent": 80, "id": cap_id})
    one = await change(web, "/release", domain="rack:r1", id="grid")
    assert text_of(one).startswith("done Released 1 timed cap on rack:r1. cap at 80%")
    await client.hold(Hold("rack:r1"))
    rest = await change(web, "/release", domain="rack:r1")
    assert text_of(rest).startswith("done Released 1 hold and 1 timed cap on rack:r1.")
