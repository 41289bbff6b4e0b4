import asyncio
import signal
from urllib.parse import quote

import nkeys
import pytest
from cryptography.hazmat.primitives.serialization import BestAvailableEncryption

from tests.support.access import Certificate, Nkey
from tests.support.processes import free_port
from tests.support.waiting import eventually
from wattshed import BusOptions, Denied, InvalidRequest
from wattshed._transport.connection import Connection


@pytest.fixture
def restart(nats_server):
    """Starts the test's server again, with this configuration and no JetStream."""

    def restart(config):
        nats_server.kill()
        path = nats_server.folder / "nats.conf"
        path.write_text(f'listen: "127.0.0.1:{nats_server.port}"\n{config}\n')
        nats_server.start()

    return restart


@pytest.fixture
def log_in(nats_server):
    """Connects, and gives the inbox that an answer came to."""

    async def log_in(user="", **options):
        url = nats_server.url.replace("//", f"//{user}@" if user else "//")
        bus = Connection(BusOptions(**{"nats": url} | options), "test")
        await bus.open(wait=False)
        try:
            await bus.nats.subscribe("echo", cb=echo)
            return (await bus.ask("echo", b"", None, 10)).subject
        finally:
            await bus.close()

    return log_in


async def echo(message):
    await message.respond(b"")


def saved(path, text):
    """As Notepad would save it."""
    path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    return path


async def test_a_user_and_password_log_in(restart, log_in):
    password = "p@ss/w,rd#%"
    restart(f'authorization {{users: [{{user: "a.b", password: "{password}"}}]}}')
    assert (await log_in(f"a.b:{quote(password, safe='')}")).startswith("_INBOX.a%2Eb.")
    for wrong in ("a.b:wrong", ""):
        with pytest.raises(Denied, match="turned down our credentials") as caught:
            await log_in(wrong)
        assert "wrong" not in caught.value.message


async def test_a_token_logs_in_and_stays_out_of_the_inbox(restart, log_in):
    restart("authorization {token: hidden}")
    assert "hidden" not in await log_in("hidden")


async def test_a_refusal_is_reported_before_a_server_that_is_down(restart, log_in, nats_server):
    restart("authorization {token: hidden}")
    down = [f"127.0.0.1:{free_port()}" for _ in range(5)]
    with pytest.raises(Denied):
        await log_in(nats=",".join([nats_server.url, *down]))


async def test_a_service_waits_until_its_credentials_are_accepted(restart, nats_server):
    restart("authorization {token: hidden}")
    bus = Connection(BusOptions(nats=nats_server.url), "test")
    opening = asyncio.create_task(bus.open(wait=True))
    await eventually(lambda: "authentication error" in nats_server.output())
    restart("")
    await opening
    await bus.close()


async def test_credentials_that_are_withdrawn_give_a_denial(connect, nats_server):
    bus = await connect()
    nats_server.configure("authorization {token: hidden}")
    nats_server.signal(signal.SIGHUP)
    await bus.closed.wait()
    with pytest.raises(Denied, match="turned down our credentials"):
        await bus.ask("anything", b"", None, 10)


async def test_an_nkey_logs_in(restart, log_in, tmp_path):
    key = Nkey()
    restart(f"authorization {{users: [{{nkey: {key.public}}}]}}")
    inbox = await log_in(nkey=saved(tmp_path / "user.nk", f"{key.seed}\n{key.public}\n"))
    assert inbox.startswith(f"_INBOX.{key.public}.")
    with pytest.raises(Denied, match="turned down our credentials"):
        await log_in(nkey=saved(tmp_path / "other.nk", Nkey().seed))


def trusting(account):
    operator = Nkey(nkeys.PREFIX_BYTE_OPERATOR)
    unlimited = dict.fromkeys(("subs", "conn", "data", "payload"), -1)
    return (
        f'operator: "{operator.issue(operator, "operator")}"\nresolver: MEMORY\nresolver_preload: '
        f'{{{account.public}: "{operator.issue(account, "account", limits=unlimited)}"}}'
    )


async def test_a_credentials_file_logs_in(restart, log_in, tmp_path):
    account, stranger = Nkey(nkeys.PREFIX_BYTE_ACCOUNT), Nkey(nkeys.PREFIX_BYTE_ACCOUNT)
    restart(trusting(account))
    user = Nkey()
    inbox = await log_in(creds=saved(tmp_path / "user.creds", account.credentials(user)))
    assert inbox.startswith(f"_INBOX.{user.public}.")
    with pytest.raises(Denied, match="turned down our credentials"):
        await log_in(creds=saved(tmp_path / "other.creds", stranger.credentials(user)))


async def test_a_renewed_credentials_file_is_used_on_reconnecting(restart, connect, tmp_path):
    old, new, user = Nkey(nkeys.PREFIX_BYTE_ACCOUNT), Nkey(nkeys.PREFIX_BYTE_ACCOUNT), Nkey()
    restart(trusting(old))
    bus = await connect(creds=saved(tmp_path / "user.creds", old.credentials(user)))
    back = asyncio.Event()
    bus.on_reconnect.append(back.set)
    saved(tmp_path / "user.creds", new.credentials(user))
    restart(trusting(new))
    assert await eventually(back.is_set)


@pytest.mark.parametrize(
    ("option", "text", "cause"),
    [
        ("creds", None, "--creds: cannot read"),
        ("creds", "", "holds no user JWT"),
        ("creds", "SU" + "A" * 56, "a bare seed with --nkey"),
        ("creds", "eyJh.eyJi.c\nSUAAAA", "holds no user seed"),
        ("nkey", "U" + "A" * 55, "holds no user seed"),
        ("nkey", "SA" + "A" * 56, "holds no user seed"),
        ("nkey", "SU" + "7" * 56, "holds no user seed"),
        ("tls_ca", "no certificate", "--tls-ca: .* give a PEM file"),
        ("tls_cert", "no certificate", "--tls-cert: .* cannot be used"),
        ("tls_key", "no key", "add --tls-cert"),
    ],
)
async def test_a_bad_file_is_bad_input_and_is_not_shown(tmp_path, nats_server, option, text, cause):
    path = tmp_path / "file"
    if text is not None:
        path.write_text(text)
    bus = Connection(BusOptions(nats=nats_server.url, **{option: path}), "test")
    with pytest.raises(InvalidRequest, match=cause) as caught:
        await bus.open(wait=True)
    assert "AAAA" not in caught.value.message


async def test_two_ways_to_log_in_are_one_too_many(log_in, tmp_path):
    with pytest.raises(InvalidRequest, match="only one of"):
        await log_in("me:secret", nkey=saved(tmp_path / "user.nk", Nkey().seed))


@pytest.fixture
def ca(tmp_path):
    return Certificate(tmp_path, "ca")


@pytest.fixture
def tls_files(tmp_path, ca):
    server = Certificate(tmp_path, "server", ca)
    return f'cert_file: "{server.pem}", key_file: "{server.key}", ca_file: "{ca.pem}"'


async def test_the_servers_certificate_is_verified(
    restart, log_in, nats_server, tmp_path, ca, tls_files
):
    restart(f"tls {{{tls_files}}}")
    assert await log_in(tls_ca=ca.pem)
    for wrong in (
        {},
        {"tls_ca": Certificate(tmp_path, "other").pem},
        {"tls_ca": ca.pem, "nats": f"localhost:{nats_server.port}"},
    ):
        with pytest.raises(Denied, match=r"is not trusted .* check --tls-ca"):
            await log_in(**wrong)


async def test_asking_for_tls_never_falls_back_to_plain_text(log_in, nats_server, ca):
    for asked in ({"tls_ca": ca.pem}, {"nats": nats_server.url.replace("nats:", "tls:")}):
        with pytest.raises(Denied, match="set up for TLS"):
            await log_in(**asked)


async def test_a_client_certificate_logs_in(restart, log_in, tmp_path, ca, tls_files):
    restart(
        f"tls {{{tls_files}, verify_and_map: true}}\n"
        'authorization {users: [{user: "CN=me", permissions: {subscribe: [echo, "_INBOX.me.>"]}}]}'
    )
    ours = Certificate(tmp_path, "me", ca)
    forged = Certificate(tmp_path, "forged", Certificate(tmp_path, "other"))
    options = {"tls_ca": ca.pem, "tls_cert": ours.pem, "tls_key": ours.key}
    assert await log_in(**options, inbox="me")
    with pytest.raises(Denied, match=r"may not read answers on _INBOX\.>.*WATTSHED_INBOX"):
        await log_in(**options)
    for wrong in ({}, {"tls_cert": forged.pem, "tls_key": forged.key}):
        with pytest.raises(Denied, match="check --tls-cert"):
            await log_in(tls_ca=ca.pem, **wrong)

    ours.write_key(BestAvailableEncryption(b"phrase"))
    for key in (ours.key, forged.key):
        with pytest.raises(InvalidRequest, match="its own key, unencrypted"):
            await log_in(**options | {"tls_key": key})
