"""A three-server NATS cluster on loopback, and a few calls to JetStream's own API."""

import json
from functools import partial
from itertools import permutations

from tests.support.processes import NatsServer
from tests.support.routes import Route
from tests.support.waiting import eventually
from wattshed._transport.connection import NobodyListens
from wattshed.errors import Unavailable


class NatsCluster:
    def __init__(self, folder, config="", jetstream=""):
        names = [f"s{i}" for i in range(3)]
        self._routes = {
            (a, b): Route(partial(self._route_port, b)) for a, b in permutations(names, 2)
        }
        # Servers dial the addresses that they hear of, which must not lead round a cut.
        self._routes["", ""] = nowhere = Route(lambda: None)
        self.servers = {}
        for name in names:
            routes = [f"nats://{r.address}" for (a, _), r in self._routes.items() if a == name]
            cluster = (
                f'name: test, listen: "127.0.0.1:-1", advertise: "{nowhere.address}", '
                f"routes: {json.dumps(routes)}"
            )
            own = f"server_name: {name}\ncluster {{ {cluster} }}\n{config}"
            self.servers[name] = NatsServer(folder / name, own, jetstream)
        self.url = ",".join(server.url for server in self.servers.values())

    def start(self):
        for server in self.servers.values():
            server.start()
        return self

    def kill(self):
        for server in self.servers.values():
            server.kill()
        for route in self._routes.values():
            route.close()

    def cut_off(self, name):
        """From the other servers. Its clients still reach it."""
        for ends, route in self._routes.items():
            if name in ends:
                route.cut()

    def mend(self):
        for route in self._routes.values():
            route.mend()

    def _route_port(self, name):
        server = self.servers[name]
        if server.ports and server.child.poll() is None:
            return int(server.ports["cluster"][0].rpartition(":")[2])
        return None


async def stream_api(bus, verb, stream, **body):
    data = json.dumps(body).encode() if body else b""
    return json.loads((await bus.ask(f"$JS.API.STREAM.{verb}.{stream}", data, None, 2)).data)


async def stream_leader(bus, stream):
    """The name of the server that leads a stream, if one does."""
    return (await stream_api(bus, "INFO", stream)).get("cluster", {}).get("leader")


async def is_replicated(bus, stream):
    replicas = (await stream_api(bus, "INFO", stream)).get("cluster", {}).get("replicas", ())
    return [replica["current"] for replica in replicas] == [True, True]


async def lead_from(bus, stream, server):
    """Have a stream's leaders step down until this server leads it."""

    async def leads():
        leader = await stream_leader(bus, stream)
        if leader not in (None, "", server) and await is_replicated(bus, stream):
            await stream_api(bus, "LEADER.STEPDOWN", stream)
        return leader == server

    await eventually(leads, 120)


async def fill_store(bus, most_bytes=None, piece_bytes=256 << 10):
    """Take all the room that the server has. Deleting the stream FILLER gives it back."""
    replicas = 3 if bus.nats.is_clustered else 1
    config = {"name": "FILLER", "subjects": ["filler"], "num_replicas": replicas}
    await stream_api(bus, "CREATE", "FILLER", **config)

    async def publish():
        # The other servers of a cluster learn a moment late that a new stream listens.
        try:
            return await bus.ask("filler", bytes(piece_bytes), None, 10)
        except NobodyListens:
            return None
        except Unavailable as error:  # which `eventually` would take for "not yet"
            raise AssertionError(f"the store did not answer: {error}") from error

    for _ in range((most_bytes or 256 << 20) // piece_bytes):
        if b'"error"' in (await eventually(publish)).data:
            return
    assert most_bytes, "the store has no limit"
