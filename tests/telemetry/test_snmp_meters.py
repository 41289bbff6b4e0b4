"""SNMP v1, v2c and v3, polled over UDP from pysnmp's own agent on loopback."""

import asyncio
import sys

import pytest
from pysnmp.entity import config as usm

from tests.support.meters import polls, read_once, snmp_agent, write_config
from wattshed import InvalidRequest
from wattshed_services.telemetry.config import load_config
from wattshed_services.telemetry.meters.settings import Shared
from wattshed_services.telemetry.meters.values import NoReading
from wattshed_services.telemetry.meters.walks import parse_oid, parse_snmprec

APC = "1.3.6.1.4.1.318.1.1.26.4.3.1.5"
CHAIN = {parse_oid(f"{APC}.1"): 121, parse_oid(f"{APC}.2"): 50}
V2C = {"kind": "snmp", "community_env": "COMMUNITY"}
V3 = {"kind": "snmp", "profile": "apc", "user": "reader"}
SHA_AES = (usm.USM_AUTH_HMAC96_SHA, "auth-secret", usm.USM_PRIV_CFB128_AES, "priv-secret")
PASSWORDS = {"password_env": "AUTH", "privacy_password_env": "PRIVACY"}


@pytest.fixture(autouse=True)
def secrets(monkeypatch):
    monkeypatch.setenv("COMMUNITY", "hall-secret")
    monkeypatch.setenv("AUTH", "auth-secret")
    monkeypatch.setenv("PRIVACY", "priv-secret")
    monkeypatch.setenv("WRONG", "wrong-secret")


@pytest.mark.parametrize(
    ("capture", "profile", "watts"),
    [("apc-8641", "apc", 1210), ("raritan", "raritan", 242), ("cyberpower", "cyberpower", 219)],
)
@pytest.mark.parametrize("version", [1, "2c"])
async def test_a_profile_reads_a_real_pdus_tables(tmp_path, data, capture, profile, watts, version):
    walk = parse_snmprec((data / f"hardware/snmp-pdu/{capture}.snmprec").read_text())
    numbers = {oid: value for oid, value in walk.items() if value.lstrip("-").isdigit()}
    async with snmp_agent(numbers, "hall-secret", v1_only=version == 1) as address:
        meter = V2C | {"address": address, "profile": profile, "version": version}
        assert await read_once(tmp_path, **meter) == watts


@pytest.mark.parametrize(
    ("profile", "first", "second"),
    [
        ("servertech", "1718.4.1.3.3.1.3.1.1", "1718.4.1.3.3.1.3.2.1"),
        ("servertech", "1718.3.2.2.1.12.1.1", "1718.3.2.2.1.12.2.1"),
        ("eaton", "534.6.6.7.3.5.1.4.0.1", "534.6.6.7.3.5.1.4.1.1"),
        ("vertiv", "21239.5.2.3.1.1.9.1", "21239.5.2.3.1.1.9.2"),
        ("vertiv", "476.1.42.3.8.30.20.1.65.1.1", "476.1.42.3.8.30.20.1.65.2.1"),
    ],
)
async def test_a_profile_finds_its_generation_and_counts_units_from_one(
    tmp_path, profile, first, second
):
    values = {parse_oid(f"1.3.6.1.4.1.{first}"): 4100, parse_oid(f"1.3.6.1.4.1.{second}"): 900}
    async with snmp_agent(values, "hall-secret") as address:
        meter = V2C | {"address": address, "profile": profile}
        assert await read_once(tmp_path, **meter) == 5000
        assert await read_once(tmp_path, **meter, unit=1) == 4100
        with pytest.raises(NoReading, match="no power table of profile raritan"):
            await read_once(tmp_path, **meter | {"profile": "raritan"})


async def test_an_agent_of_v1_alone_is_read_once_the_version_is_given(tmp_path):
    async with snmp_agent(CHAIN, "hall-secret", v1_only=True) as address:
        meter = V2C | {"address": address, "profile": "apc"}
        with pytest.raises(NoReading, match=r"no answer.*version"):
            await read_once(tmp_path, **meter, timeout=0.2)
        assert await read_once(tmp_path, **meter, version="v1") == 1710


async def test_one_community_serves_v1_and_v2c_side_by_side(tmp_path):
    async with (
        snmp_agent(CHAIN, "hall-secret", v1_only=True) as old,
        snmp_agent(CHAIN, "hall-secret") as new,
    ):
        meter = V2C | {"profile": "apc"}
        pair = meter | {"address": old, "version": 1}, meter | {"address": new}
        with polls(tmp_path, *pair) as both:
            assert await asyncio.gather(*(poll() for poll in both * 2)) == [1710] * 4


async def test_chained_pdus_are_summed_unless_a_unit_is_named(tmp_path):
    async with snmp_agent(CHAIN, "hall-secret") as address:
        meter = V2C | {"address": address, "profile": "apc"}
        assert await read_once(tmp_path, **meter) == 1710
        assert await read_once(tmp_path, **meter, unit=2) == 500
        with pytest.raises(NoReading, match="unit 3"):
            await read_once(tmp_path, **meter, unit=3)


@pytest.mark.parametrize("version", [1, 2])
async def test_a_custom_oid_is_one_value_or_a_whole_column(tmp_path, version):
    column = {parse_oid(f"1.3.6.1.4.1.9.1.{row}"): 10 for row in range(1, 49)}
    async with snmp_agent(column | CHAIN, "hall-secret") as address:
        meter = V2C | {"address": address, "version": version}
        assert await read_once(tmp_path, **meter, oid=f".{APC}.1", scale=0.1) == 12.1
        assert await read_once(tmp_path, **meter, oid="1.3.6.1.4.1.9.1") == 480
        with pytest.raises(NoReading, match=r"nothing at 1\.3\.6\.1\.4\.1\.8"):
            await read_once(tmp_path, **meter, oid="1.3.6.1.4.1.8")


@pytest.mark.parametrize(
    ("keys", "settings"),
    [
        ((), {}),
        ((usm.USM_AUTH_HMAC96_MD5, "auth-secret"), {"auth": "MD5", "password_env": "AUTH"}),
        (SHA_AES, PASSWORDS),
        (
            (usm.USM_AUTH_HMAC96_SHA, "auth-secret", usm.USM_PRIV_CBC56_DES, "priv-secret"),
            PASSWORDS | {"privacy": "des"},
        ),
        (
            (
                usm.USM_AUTH_HMAC192_SHA256,
                "auth-secret",
                usm.USM_PRIV_CFB256_AES_BLUMENTHAL,
                "priv-secret",
            ),
            PASSWORDS | {"auth": "sha256", "privacy": "aes256"},
        ),
    ],
)
async def test_v3_works_at_each_security_level(tmp_path, keys, settings):
    async with snmp_agent(CHAIN, user=("reader", *keys)) as address:
        assert await read_once(tmp_path, **V3, address=address, **settings) == 1710


@pytest.mark.parametrize(
    "settings",
    [
        V2C | {"profile": "apc", "community_env": "WRONG"},
        V3 | PASSWORDS | {"password_env": "WRONG"},
    ],
)
async def test_a_wrong_login_is_explained_without_the_secret(tmp_path, settings):
    async with snmp_agent(CHAIN, "hall-secret", ("reader", *SHA_AES)) as address:
        with pytest.raises(NoReading, match="the login") as failure:
            await read_once(tmp_path, **settings, address=address, timeout=0.5)
    assert "secret" not in str(failure.value)


async def test_pdus_with_different_secrets_are_polled_side_by_side(tmp_path):
    other = (usm.USM_AUTH_HMAC96_SHA, "wrong-secret")
    async with (
        snmp_agent(CHAIN, "hall-secret", ("reader", *SHA_AES)) as one,
        snmp_agent({parse_oid(f"{APC}.1"): 7}, "wrong-secret", ("reader", *other)) as two,
    ):
        path = write_config(
            tmp_path,
            V3 | PASSWORDS | {"domain": "pdu:a", "address": one},
            V3 | {"domain": "pdu:b", "address": two, "password_env": "WRONG"},
            V2C | {"domain": "pdu:c", "address": one, "profile": "apc"},
            V2C | {"domain": "pdu:d", "address": two, "profile": "apc", "community_env": "WRONG"},
        )
        with Shared() as shared:
            polls = [meter.read(shared) for meter in load_config(path).meters * 2]
            assert await asyncio.gather(*polls) == [1710, 70] * 4


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, "wattshed_services.telemetry.meters.snmp_agent", raising=False)
    monkeypatch.setitem(sys.modules, "pysnmp.error", None)
    path = write_config(tmp_path, V2C | {"node": "n1", "address": "127.0.0.1", "profile": "apc"})
    with pytest.raises(InvalidRequest, match=r"wattshed\[snmp\]"):
        load_config(path)
