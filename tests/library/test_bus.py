import asyncio
import json

import pytest
from structlog.testing import capture_logs

from tests.support.journals import ListJournal
from tests.support.waiting import eventually
from wattshed import InvalidRequest, Unavailable, WattshedError, subjects
from wattshed._transport import bus as bus_module
from wattshed.messages import Inventory, Released, WorkloadRef
from wattshed.messages.inventory import Agent

RELEASE = "wattshed.v1.workload.release"


async def release(delivery):
    return Released(delivery.message.name, released=True)


@pytest.fixture
async def service(connect):
    return await connect("allocator")


@pytest.fixture
async def asker(connect):
    return await connect()


@pytest.fixture
async def serving(service):
    async with service.serve(subjects.RELEASE, release):
        await service.check_subscribed(subjects.RELEASE)
        yield


async def still_answers(asker):
    return await asker.request(subjects.RELEASE, WorkloadRef("w"), timeout=5) == Released("w", True)


async def send_raw(server, *commands):
    """Speak the protocol ourselves, to send what nats-py would not."""
    reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
    writer.write(b'CONNECT {"verbose":false,"headers":true}\r\n' + b"".join(commands) + b"PING\r\n")
    await reader.readuntil(b"PONG")
    writer.close()
    await writer.wait_closed()


async def test_a_request_with_no_service_names_the_service(asker):
    with pytest.raises(Unavailable, match=r"nothing listens.*is the allocator service running"):
        await asker.request(subjects.RELEASE, WorkloadRef("w"), timeout=60)


@pytest.mark.parametrize(
    ("raised", "kind", "code"),
    [
        (InvalidRequest("taken", "conflict"), InvalidRequest, "conflict"),
        (Unavailable("wait", "starting"), Unavailable, "starting"),
        (KeyError("a secret"), WattshedError, "internal"),
    ],
)
async def test_a_handlers_error_is_raised_at_the_asker(service, raised, kind, code):
    async def fail(_):
        raise raised

    async with service.serve(subjects.RELEASE, fail):
        with pytest.raises(WattshedError) as caught:
            await service.request(subjects.RELEASE, WorkloadRef("w"))
    assert (type(caught.value), caught.value.code) == (kind, code)
    assert "a secret" not in caught.value.message
    assert service.faults[code] == 1


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "name is missing"),
        (b"{", "not valid JSON"),
        (b"\xff\xfe\xfd", "not valid JSON"),
        (b'{"name": "\xff"}', "not valid JSON"),
        (b'{"name": "w", "\\ud800": 1}', "surrogate"),
        (b"[]", "give keys with values"),
        (b'{"nmae": "w"}', "did you mean name?"),
        (b'{"name": "a\\nb"}', "control character"),
        (b"[" * 100_000, "nested"),
        (b'{"name": ' + b"9" * 10_000 + b"}", "not valid JSON"),
    ],
    ids=lambda value: repr(value[:20]),
)
async def test_a_malformed_message_is_logged_counted_and_answered(
    serving, service, asker, data, cause
):
    with capture_logs() as logs:
        error = json.loads((await asker.ask(RELEASE, data, None, 5)).data)["error"]
    assert cause in error["message"]
    assert (error["code"], error["retry"]) == ("invalid", False)
    assert [line["event"] for line in logs] == ["bad message"]
    assert service.faults == {"invalid": 1}
    assert await still_answers(asker)


@pytest.mark.parametrize(
    ("inbox", "header"),
    [
        (b"", b"NATS/1.0"),
        (b"", b"x"),
        (b"", b"NATS/1.0 \xff\xff\xff \xff\r\n\r\n"),
        (b"_INBOX.\xff", b"NATS/1.0\r\n\r\n"),
        (b"_INBOX.a\fb\vc", b"NATS/1.0\r\n\r\n"),
    ],
)
async def test_a_message_that_cannot_be_decoded_does_not_deafen_a_service(
    serving, service, asker, nats_server, inbox, header
):
    sizes = b"%d %d" % (len(header), len(header))
    await send_raw(
        nats_server, b"HPUB %s %s %s\r\n%s\r\n" % (RELEASE.encode(), inbox, sizes, header)
    )
    assert await still_answers(asker)
    assert service.faults["invalid"] == 1


async def test_a_bad_trace_header_is_ignored(serving, asker):
    headers = {"traceparent": "nonsense", "tracestate": "=,=", "baggage": "%"}
    assert b'"released":true' in (await asker.ask(RELEASE, b'{"name":"w"}', headers, 5)).data


@pytest.mark.parametrize(
    "inbox",
    [
        "wattshed.store.ledger.entry",
        "wattshed.v1.facility.release",
        "hall-2.v1.event.workload.released",
        "$JS.API.STREAM.PURGE.WATTSHED_LEDGER",
        "_INBOX." + "x" * 4_000,
    ],
    ids=lambda inbox: inbox[:40],
)
async def test_a_service_lends_its_rights_to_no_inbox(serving, service, asker, inbox):
    await ListJournal(asker).read()
    heard = await asker.nats.subscribe(inbox)
    await asker.nats.publish(RELEASE, b'{"name":"w"}', reply=inbox)
    assert await still_answers(asker)
    assert (heard.pending_msgs, service.faults) == (0, {"bad_inbox": 1})


async def test_a_user_may_have_any_name_in_its_inbox(serving, connect):
    assert await still_answers(await connect(inbox="store"))


async def test_what_is_too_large_to_send_is_refused_and_the_connection_lasts(serving, asker):
    await asker.send("anywhere", bytes(asker.max_bytes), {"traceparent": "x" * 1_024})
    for subject, data in (("anywhere", bytes(asker.max_bytes + 1)), ("x" * 5_000, b"")):
        with pytest.raises(InvalidRequest) as caught:
            await asker.ask(subject, data, None, 5)
        assert caught.value.code == "too_large"
    assert await still_answers(asker)


async def test_a_reply_that_is_too_large_becomes_an_error(service):
    async def at_length(_):
        return Released("x" * (2 << 20), released=True)

    async with service.serve(subjects.RELEASE, at_length):
        with pytest.raises(InvalidRequest, match="over the bus's limit"):
            await service.request(subjects.RELEASE, WorkloadRef("w"))


async def test_overload_is_answered_with_a_retry(service, monkeypatch):
    monkeypatch.setattr(bus_module, "_MOST_IN_SERVICE", 2)
    go_on = asyncio.Event()

    async def slowly(delivery):
        await go_on.wait()
        return await release(delivery)

    async with service.serve(subjects.RELEASE, slowly):
        admitted = asyncio.gather(still_answers(service), still_answers(service))
        await asyncio.sleep(0)
        with pytest.raises(Unavailable, match="overloaded"):
            await still_answers(service)
        go_on.set()
        assert await admitted == [True, True]


async def test_a_message_may_speak_only_of_the_name_in_its_subject(service):
    heard = []

    async def hear(delivery):
        service.check_sender(subjects.INVENTORY, delivery, delivery.message.node)
        heard.append(delivery.subject)

    inventory = Inventory("gpu1.example.org", (Agent("a"),))
    async with service.listen(subjects.INVENTORY, hear):
        await service.publish(subjects.INVENTORY, inventory, "gpu2")
        await service.publish(subjects.INVENTORY, inventory, inventory.node)
        await eventually(lambda: heard)
    assert heard == ["wattshed.v1.inventory.gpu1%2Eexample%2Eorg"]
    assert service.faults == {"invalid": 1}
