"""Redfish and dcgm-exporter, polled over HTTP and HTTPS on loopback."""

import asyncio
import base64
import contextlib
import json
import ssl

import pytest

from tests.support.meters import WebMeter, read_once, self_signed
from tests.support.processes import free_port
from wattshed_services.runtime.tasks import stop
from wattshed_services.telemetry.meters import web
from wattshed_services.telemetry.meters.values import NoReading

POWER = {"PowerControl": [{"PowerConsumedWatts": 614}]}
METRICS = 'DCGM_FI_DEV_POWER_USAGE{UUID="a"} 70\nDCGM_FI_DEV_POWER_USAGE{UUID="b"} 30.5\n'


def link(path):
    return {"@odata.id": path}


async def redfish(folder, pages, **settings):
    async with WebMeter(pages).serving() as bmc:
        return await read_once(folder, kind="redfish", address=f"{bmc.url}/r", **settings)


async def test_an_exporter_needs_only_its_host_and_port(tmp_path):
    async with WebMeter({"/metrics": METRICS}).serving() as exporter:
        address = exporter.url.removeprefix("http://")
        assert await read_once(tmp_path, kind="dcgm", address=address) == 100.5


@pytest.mark.parametrize(
    ("kind", "page", "watts"), [("redfish", POWER, 614), ("dcgm", METRICS, 100.5)]
)
async def test_tls_is_verified_unless_turned_off(tmp_path, kind, page, watts):
    async with WebMeter({"/r": page}).serving(self_signed(tmp_path)) as server:
        meter = {"kind": kind, "address": f"{server.url}/r"}
        with pytest.raises(NoReading, match=r"not trusted.*ca_file"):
            await read_once(tmp_path, **meter)
        assert server.asked == []
        assert await read_once(tmp_path, **meter, ca_file="bmc.pem") == watts
        assert await read_once(tmp_path, **meter, verify_tls=False) == watts


async def test_a_trusted_certificate_must_be_for_that_host(tmp_path):
    async with WebMeter({"/r": POWER}).serving(self_signed(tmp_path)) as bmc:
        address = bmc.url.replace("127.0.0.1", "localhost") + "/r"
        with pytest.raises(NoReading, match="mismatch"):
            await read_once(tmp_path, kind="redfish", address=address, ca_file="bmc.pem")


async def test_a_bmc_with_rsa_key_exchange_alone_is_read_with_legacy_ciphers(tmp_path):
    tls = self_signed(tmp_path)
    tls.maximum_version = ssl.TLSVersion.TLSv1_2
    tls.set_ciphers("AES256-GCM-SHA384")
    async with WebMeter({"/r": POWER}).serving(tls) as bmc:
        meter = {"kind": "redfish", "address": f"{bmc.url}/r", "ca_file": "bmc.pem"}
        assert await read_once(tmp_path, **meter, legacy_ciphers=True) == 614
        tls.set_ciphers("ECDHE-ECDSA-AES128-GCM-SHA256")  # which no RSA key can serve
        with pytest.raises(NoReading, match=r"handshake failed.*RSA key exchange.*legacy_ciphers"):
            await read_once(tmp_path, **meter)


async def test_a_poll_that_is_given_up_in_the_tls_handshake_hangs_up(tmp_path):
    """A BMC has few connections to give, and one that hangs is polled again and again."""
    callers = asyncio.Queue()
    async with await asyncio.start_server(
        lambda *ends: callers.put_nowait(ends), "127.0.0.1", 0
    ) as bmc:
        address = f"https://127.0.0.1:{bmc.sockets[0].getsockname()[1]}/r"
        poll = asyncio.create_task(read_once(tmp_path, kind="redfish", address=address))
        reader, writer = await callers.get()
        with contextlib.closing(writer):
            await reader.read(1)
            await stop(poll)
            async with asyncio.timeout(30):
                await reader.read()
            assert reader.at_eof()


async def test_a_pointer_reads_a_value_under_oem(tmp_path):
    chassis = {"Power": link("/p"), "Oem": {"Acme": {"InputWatts": 2310}}}
    pages = {"/r": chassis, "/p": POWER}
    assert await redfish(tmp_path, pages, pointer="/Oem/Acme/InputWatts") == 2310


async def test_nothing_drawn_is_true_of_a_rack_but_not_of_a_node(tmp_path):
    pages = {"/r": {"PowerWatts": {"Reading": 0}}}
    assert await redfish(tmp_path, pages, node=None, domain="rack:r1") == 0
    with pytest.raises(NoReading, match="reads 0 W"):
        await redfish(tmp_path, pages)


async def test_the_login_comes_from_a_file_or_the_environment(tmp_path, monkeypatch):
    (tmp_path / "secret").write_bytes("\ufeffpä ss\r\n".encode())
    monkeypatch.setenv("WRONG", "hunter2")
    basic = "Basic " + base64.b64encode("root:pä ss".encode()).decode()
    async with WebMeter({"/r": POWER}, basic).serving() as bmc:
        meter = {"kind": "redfish", "address": f"{bmc.url}/r", "user": "root"}
        assert await read_once(tmp_path, **meter, password_file="secret") == 614
        with pytest.raises(NoReading, match=r"^HTTP 401 Unauthorized; check user and its password"):
            await read_once(tmp_path, **meter, password_env="WRONG")


async def test_a_real_pdu_is_followed_to_its_metrics(tmp_path, data):
    folder = data / "hardware/redfish-pdu"
    pdu = json.loads((folder / "dmtf-rackpdu.json").read_text())
    metrics = (folder / "dmtf-rackpdu-metrics.json").read_text()
    assert await redfish(tmp_path, {"/r": pdu, pdu["Metrics"]["@odata.id"]: metrics}) == 6438


@pytest.mark.parametrize("power", [(404, {}), {"PowerControl": [{"PowerConsumedWatts": None}]}])
async def test_a_chassis_is_followed_until_a_link_has_a_reading(tmp_path, power):
    chassis = {"Power": link("/p"), "EnvironmentMetrics": link("/e")}
    pages = {"/r": chassis, "/p": power, "/e": {"PowerWatts": {"Reading": 825.5}}}
    assert await redfish(tmp_path, pages) == 825.5


async def test_a_redirect_within_the_server_is_followed(tmp_path):
    assert await redfish(tmp_path, {"/r": (308, {"Location": "/r/"}), "/r/": POWER}) == 614


async def test_neither_a_link_nor_a_redirect_leads_to_another_server(tmp_path):
    async with WebMeter({"/r": POWER}).serving() as other:
        there = f"{other.url}/r"
        for page in (
            {"Metrics": link(there)},
            {"Metrics": link(there.removeprefix("http:"))},
            (302, {"Location": there}),
        ):
            with pytest.raises(NoReading, match="another scheme, host or port"):
                await redfish(tmp_path, {"/r": page})
        assert other.asked == []


@pytest.mark.parametrize(
    ("page", "cause"),
    [
        ((404, {}), "HTTP 404 Not Found; check the path"),
        ((302, {"Location": "/r"}), "circle"),
        ("<html>Log in</html>", "not a Redfish resource"),
        ({"Members": []}, "no total draw"),
        ({"Metrics": link("/r")}, "holds no reading"),
        (" " * 2000, "reply is over"),
    ],
    ids=lambda value: str(value)[:20],
)
async def test_a_useless_reply_says_what_is_wrong(tmp_path, monkeypatch, page, cause):
    monkeypatch.setattr(web, "MOST_REPLY_BYTES", 1000)
    with pytest.raises(NoReading, match=cause):
        await redfish(tmp_path, {"/r": page})


async def test_an_error_never_shows_the_url(tmp_path):
    address = f"http://127.0.0.1:{free_port()}/metrics?token=hunter2"
    with pytest.raises(NoReading, match="cannot connect") as failure:
        await read_once(tmp_path, kind="dcgm", address=address)
    assert "hunter2" not in str(failure.value)


async def test_a_proxy_in_the_environment_is_not_used(tmp_path, monkeypatch):
    async with WebMeter({}).serving() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        assert await redfish(tmp_path, {"/r": POWER}) == 614
