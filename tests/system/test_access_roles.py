"""The files in deploy/nats, on a real server."""

import asyncio
import contextlib
import json

import pytest

from tests.support.access import USERS, Certificate, ShippedServer
from tests.support.command import run_command
from tests.support.jetstream import stream_api
from tests.support.journals import ListJournal
from tests.support.processes import free_port
from wattshed import Denied, Unavailable
from wattshed import subjects as s
from wattshed._transport.bus import Bus

READS = {s.DRY_RUN, s.EXPLAIN, s.WORKLOADS, s.RECENT, s.NODES, s.METERS, s.DOMAINS, s.PREVIEW}
READS |= {s.DIAGNOSE, s.DIFF, s.EXPORT, s.TRY_UPDATE, s.QUEUE, s.TEAMS}
LIFE = {s.PLACE, s.ADOPT, s.SCALE, s.READY, s.STOPPED, s.REPLACE, s.RENEW, s.RELEASE, s.UPDATE}
OPERATING = {s.APPLY, s.CAP, s.HOLD, s.LIFT, s.LABEL, s.REMOVE_NODE, s.REMOVE_METER, s.RESUME}
READS |= {s.PREVIEW_CAP, s.CAPACITY, s.HISTORY, s.RECALL, s.USAGE, s.PAST_POWER}
OPERATING |= {s.TIMED_CAP}
HOSTS = {s.INVENTORY, s.CARDS}
READINGS = {s.NODE_READING, s.DOMAIN_READING}
INTERNAL = {s.ROLL_CALL, s.DRAW, s.CONFIRM, s.EVENT, s.LIMITS, s.PRESENCE}

PUBLISHES = {
    "services": set(s.ROUTES),
    "operator": READS | LIFE | OPERATING | READINGS,
    "controller": READS | LIFE,
    "observer": READS,
    "meters": READINGS,
    "agent-gpu1": HOSTS | {s.NODE_READING},
}
HEARS = {
    "services": set(s.ROUTES),
    **{user: {s.EVENT} for user in ("operator", "controller", "observer")},
    "meters": {s.ROLL_CALL},
    "agent-gpu1": {s.ROLL_CALL, s.LIMITS},
}
OUTSIDERS = [user for user in USERS if user != "services"]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shipped")
    server = ShippedServer(folder, Certificate(folder, "ca")).start()
    yield server
    server.kill()


@pytest.fixture
async def log_in():
    async with contextlib.AsyncExitStack() as stack:

        async def log_in(options):
            bus = Bus(options, "test")
            await bus.open(wait=False)
            stack.push_async_callback(bus.close)
            return bus

        yield log_in


async def may_publish(bus, subject):
    # A denial that did not come at once would outlast the test.
    with contextlib.suppress(Unavailable):
        try:
            await bus.ask(subject, b"", None, timeout=3_600)
        except Denied:
            return False
    return True


async def may_subscribe(bus, subject):
    await bus.nats.subscribe(subject)
    await bus.nats.flush()
    await bus.nats.flush()
    return not bus.denial(subject)


def test_every_route_has_been_given_to_a_role():
    assert set(s.ROUTES) == READS | LIFE | OPERATING | READINGS | INTERNAL | HOSTS


@pytest.mark.parametrize("user", USERS)
async def test_a_role_publishes_on_its_own_routes_alone(server, log_in, user):
    bus = await log_in(server.options(user))
    allowed = {r for r in s.ROUTES if await may_publish(bus, r.subject("wattshed", "gpu1"))}
    assert allowed == PUBLISHES[user]
    assert not await may_publish(bus, s.NODES.pattern("another-cell"))


@pytest.mark.parametrize("user", USERS)
async def test_only_services_can_listen_for_requests(server, log_in, user):
    bus = await log_in(server.options(user))
    heard = {r for r in s.ROUTES if await may_subscribe(bus, r.subject("wattshed", "gpu1"))}
    assert heard == HEARS[user]


async def test_an_agent_speaks_of_its_own_node_alone(server, log_in):
    bus = await log_in(server.options("agent-gpu1"))
    for route in (*HOSTS, s.NODE_READING):
        for node in ("gpu2", "gpu10", "gpu1.example.org"):
            assert not await may_publish(bus, route.subject("wattshed", node))


async def test_an_agent_hears_its_own_limits_alone(server, log_in):
    bus = await log_in(server.options("agent-gpu1"))
    for subject in (s.LIMITS.subject("wattshed", "gpu2"), s.LIMITS.pattern("wattshed")):
        assert not await may_subscribe(bus, subject)


@pytest.mark.parametrize("user", OUTSIDERS)
async def test_only_services_reach_the_store(server, log_in, user):
    ledger = ListJournal(await log_in(server.options("services")))
    await ledger.read()
    await ledger.write(user)
    await ledger.compact()

    bus = await log_in(server.options(user))
    for subject in (
        *(f"wattshed.store.{j}.{end}" for j in ("ledger", "facility") for end in ("entry", "part")),
        *(f"$JS.API.STREAM.{verb}.WATTSHED_LEDGER" for verb in ("PURGE", "DELETE", "MSG.GET")),
        "$JS.API.CONSUMER.CREATE.WATTSHED_LEDGER",
        "$SYS.REQ.SERVER.PING",
    ):
        assert not await may_publish(bus, subject)
    assert not await may_subscribe(bus, "wattshed.store.ledger.entry")


@pytest.mark.parametrize("user", OUTSIDERS)
async def test_nobody_reads_or_forges_the_answers_of_another_user(server, log_in, user):
    bus = await log_in(server.options(user))
    readable = [other for other in USERS if await may_subscribe(bus, f"_INBOX.{other}.>")]
    assert readable == [user]
    for everything in (">", "_INBOX.>", "_INBOX.*.*.*", "*.*.*.*", "wattshed.>"):
        assert not await may_subscribe(bus, everything)
    for other in USERS:
        assert not await may_publish(bus, f"_INBOX.{other}.inbox.1")


def test_a_denied_command_names_the_subject(server):
    hold = ("facility", "hold", "rack:r1", "--timeout", "1h")
    done = run_command(*hold, env=server.environment("controller"))
    assert (done.status, done.out) == (3, "")
    assert "may not publish to wattshed.v1.facility.hold; use a role that may" in done.err


async def test_the_cluster_configuration_keeps_three_replicas(tmp_path, log_in):
    ca, addresses = Certificate(tmp_path, "ca"), [f"127.0.0.1:{free_port()}" for _ in range(3)]
    servers = [
        ShippedServer(
            tmp_path / f"nats{i}",
            ca,
            "cluster.conf",
            NATS_SERVER_NAME=f"nats{i}",
            NATS_ROUTE_LISTEN=address,
            NATS_ROUTE_PASSWORD="pw-route",
            NATS_ROUTES=json.dumps([f"nats://route:pw-route@{a}" for a in addresses]),
        )
        for i, address in enumerate(addresses)
    ]
    with contextlib.ExitStack() as stack:
        for server in servers:
            stack.callback(server.start().kill)
        first, last = await asyncio.gather(*(log_in(n.options("services")) for n in servers[::2]))
        ledger = ListJournal(first)
        await ledger.read_patiently()
        await ledger.write("replicated")
        assert await ListJournal(last).read_patiently() == ["replicated"]
        assert (await stream_api(last, "INFO", "WATTSHED_LEDGER"))["config"]["num_replicas"] == 3
        observer = await log_in(servers[1].options("observer"))
        assert not await may_publish(observer, "wattshed.store.ledger.entry")
