"""Stand-in meters on loopback, each speaking its real protocol, and a stand-in allocator."""

import asyncio
import bisect
import contextlib
import datetime
import functools
import ipaddress
import json
import socket
import ssl

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from pysnmp.carrier.asyncio.dgram import udp
from pysnmp.entity import config, engine
from pysnmp.entity.rfc3413 import cmdrsp, context
from pysnmp.proto import rfc1902, rfc1905

from wattshed import subjects
from wattshed.messages import Pushed
from wattshed_services.telemetry.config import load_config
from wattshed_services.telemetry.meters.settings import Shared


def write_config(folder, *meters, **top):
    path = folder / "meters.json"
    path.write_text(json.dumps({"meters": meters, **top}))
    return path


@contextlib.contextmanager
def polls(folder, *meters):
    """For each of these meters, of node n1 unless it says otherwise, a function that polls it."""
    entries = [{"node": "n1", "meter": f"m{place}"} | meter for place, meter in enumerate(meters)]
    with Shared() as shared:
        loaded = load_config(write_config(folder, *entries)).meters
        yield [functools.partial(meter.read, shared) for meter in loaded]


async def read_once(folder, **settings):
    """The watts from one poll of a meter with these settings."""
    with polls(folder, settings) as (poll,):
        return await poll()


class WebMeter:
    """Serves `pages`: by path a body, or a status with headers. None never answers."""

    def __init__(self, pages, authorization=None):
        self.pages = pages
        self.authorization = authorization
        self.asked = []
        self._handlers = set()

    @contextlib.asynccontextmanager
    async def serving(self, tls=None):
        server = await asyncio.start_server(self._handle, "127.0.0.1", 0, ssl=tls, backlog=1024)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        try:
            yield self
        finally:
            server.close()
            for handler in self._handlers:
                handler.cancel()
            await asyncio.gather(*self._handlers)

    async def _handle(self, reader, writer):
        self._handlers.add(asyncio.current_task())
        with contextlib.suppress(OSError, EOFError, asyncio.CancelledError):
            head = (await reader.readuntil(b"\r\n\r\n")).decode()
            self.asked.append(path := head.split()[1])
            page = self.pages.get(path, (404, {}))
            if self.authorization and f"Authorization: {self.authorization}\r\n" not in head:
                page = (401, {})
            if page is not None:
                writer.write(_reply(page))
            await reader.read()
        writer.transport.abort()


def _reply(page):
    status, headers = page if isinstance(page, tuple) else (200, {})
    body = b"" if status != 200 else (page if isinstance(page, str) else json.dumps(page)).encode()
    lines = "".join(f"{k}: {v}\r\n" for k, v in (headers | {"Content-Length": len(body)}).items())
    return f"HTTP/1.1 {status} -\r\n{lines}\r\n".encode() + body


def self_signed(folder):
    """A server's context for 127.0.0.1. Its certificate is `bmc.pem` in the folder."""
    key, now = rsa.generate_private_key(65537, 2048), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=bmc"), datetime.timedelta(days=1)
    names = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(names, critical=False)
        .sign(key, hashes.SHA256())
    )
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    (folder / "bmc.pem").write_bytes(certificate.public_bytes(pem))
    (folder / "bmc.key").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
    )
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / "bmc.pem", folder / "bmc.key")
    return tls


class _Table:
    """What pysnmp's agent asks for its values."""

    def __init__(self, values):
        self._values = {oid: rfc1902.Integer32(int(value)) for oid, value in values.items()}
        self._oids = sorted(self._values)

    def read_variables(self, *asked, **_):
        return [(oid, self._values.get(tuple(oid), rfc1905.noSuchInstance)) for oid, _ in asked]

    def read_next_variables(self, *asked, **_):
        return [self._after(oid) for oid, _ in asked]

    def _after(self, oid):
        place = bisect.bisect(self._oids, tuple(oid))
        if place == len(self._oids):
            return oid, rfc1905.endOfMibView
        return rfc1902.ObjectName(self._oids[place]), self._values[self._oids[place]]


@contextlib.asynccontextmanager
async def snmp_agent(values, community=None, user=None, v1_only=False):
    """pysnmp's own agent, with whole numbers by OID. Gives its address.

    `user` is a name, then optionally an authentication and a privacy protocol, each with its key.
    """
    agent = engine.SnmpEngine()
    with socket.socket(type=socket.SOCK_DGRAM) as listener:
        listener.bind(("127.0.0.1", 0))
        transport = udp.UdpTransport().open_server_mode(sock=listener)
        config.add_transport(agent, udp.DOMAIN_NAME, transport)
        if community:
            config.add_v1_system(agent, "reader", community)
        if user:
            config.add_v3_user(agent, *user)
        served = context.SnmpContext(agent)
        served.unregister_context_name(b"")
        served.register_context_name(b"", _Table(values))
        cmdrsp.GetCommandResponder(agent, served)
        cmdrsp.NextCommandResponder(agent, served)
        cmdrsp.BulkCommandResponder(agent, served)
        if v1_only:
            agent.message_processing_subsystems.pop(1)
        try:
            yield f"127.0.0.1:{listener.getsockname()[1]}"
        finally:
            agent.close_dispatcher()
            await asyncio.sleep(0)


class DrawRecorder:
    """Takes the allocator's place on the bus. It answers while `answering` is set."""

    def __init__(self, bus):
        self.bus = bus
        self.ready = asyncio.Event()
        self.answering = asyncio.Event()
        self.answering.set()
        self.batches = []

    @property
    def draws(self):
        return [draw for batch in self.batches for draw in batch]

    async def run(self):
        async with self.bus.serve(subjects.DRAW, self._record):
            await self.bus.check_subscribed(subjects.DRAW)
            self.ready.set()
            await asyncio.Event().wait()

    async def _record(self, delivery):
        self.batches.append(delivery.message.draws)
        await self.answering.wait()
        return Pushed(counted=True)
