import re
import socket
from pathlib import Path

import pytest

from tests.support.meters import write_config
from wattshed import InvalidRequest
from wattshed_services.telemetry.config import load_config
from wattshed_services.telemetry.meters.settings import host_and_port

BMC = {"kind": "redfish", "node": "n1", "address": "https://127.0.0.1/redfish/v1/Chassis/1"}
PDU = {"kind": "snmp", "domain": "pdu:a", "address": "127.0.0.1", "profile": "apc"}
V2C = PDU | {"community_env": "SECRET"}


@pytest.fixture(autouse=True)
def secret(monkeypatch):
    monkeypatch.setenv("SECRET", "hunter2")


def described(path):
    return [
        (m.blank.domain, m.blank.meter, m.blank.cards_only, m.interval_seconds)
        for m in load_config(path).meters
    ]


def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path):
    path = tmp_path / "meters.yaml"
    text = """
Defaults:
  Redfish: {User: root, password-env: SECRET, Interval: 30s}
Meters:
  - {Kind: REDFISH, node: 07, address: 127.0.0.1/redfish/v1/Chassis/1, verify_tls: no}
  - {kind: redfish, node: 07, address: 127.0.0.1/tray, meter: tray, cards_only: yes, interval: 1m}
  - {kind: dcgm, node: no, address: "127.0.0.1:9400"}
"""
    path.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert described(path) == [
        ("node:07", "redfish", False, 30),
        ("node:07", "tray", True, 60),
        ("node:no", "dcgm", True, 10),
    ]


def test_a_meter_of_this_host_needs_no_node(tmp_path, monkeypatch):
    monkeypatch.delenv("WATTSHED_NODE", raising=False)
    path = tmp_path / "meters.toml"
    path.write_text('push_only = true\n[[meters]]\nkind = "cards"\n')
    assert described(path) == [(f"node:{socket.gethostname()}", "cards", True, 10)]
    assert load_config(path).push_only
    monkeypatch.setenv("WATTSHED_NODE", "gpu7")
    assert described(path) == [("node:gpu7", "cards", True, 10)]


def test_the_manuals_examples_load(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/meters.md").read_text()
    examples = re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)
    for variable in re.findall(r"_env: (\w+)", page):
        monkeypatch.setenv(variable, "long-enough")
    for name in re.findall(r"password_file: ([\w.-]+)", page):
        (tmp_path / name).write_text("long-enough")
    (tmp_path / "ipmitool").touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert examples
    for example in examples:
        (tmp_path / "meters.yaml").write_text(example)
        assert len(described(tmp_path / "meters.yaml")) == example.count("kind:")


@pytest.mark.parametrize(
    ("meter", "message"),
    [
        ({"node": "n1"}, "kind is missing"),
        (BMC | {"kind": "redfsh"}, "did you mean redfish"),
        (BMC | {"adress": "x"}, "did you mean address"),
        (BMC | {"profile": "apc"}, "unknown key 'profile'"),
        (BMC | {"node": None}, "give either node"),
        (BMC | {"domain": "rack:r1"}, "give either node"),
        (BMC | {"node": None, "domain": "r1"}, "level:name"),
        (BMC | {"node": None, "domain": "rack:r1", "cards_only": True}, "cards_only"),
        (BMC | {"interval": 0}, "interval in seconds"),
        (BMC | {"timeout": "soon"}, "timeout: cannot read"),
        (BMC | {"address": "127.0.0.1"}, "has no path"),
        (BMC | {"address": "ftp://127.0.0.1/x"}, "write a URL"),
        (BMC | {"address": "https://127.0.0.1:99999/x"}, "write a URL"),
        (BMC | {"address": "https://root:hunter2@127.0.0.1/x"}, "holds a login"),
        (BMC | {"address": "https://root:hunter2/@127.0.0.1/x"}, "write a URL"),
        (BMC | {"user": "root", "password": "hunter2"}, "did you mean password_"),
        (BMC | {"user": "root"}, "together with password_file"),
        (BMC | {"user": "root", "password_env": "hunter2"}, "is not set"),
        (BMC | {"user": "root", "password_file": "absent"}, "cannot be read"),
        (BMC | {"user": "root", "password_file": "a", "password_env": "SECRET"}, "not both"),
        (BMC | {"ca_file": "absent.pem"}, "give a PEM file"),
        (BMC | {"ca_file": "ca.pem", "verify_tls": False}, "no effect"),
        ({"kind": "ipmi", "command": "./absent"}, "install ipmitool"),
        ({"kind": "ipmi", "command": "sh", "node": "n1", "address": "127.0.0.1"}, "needs user"),
        ({"kind": "ipmi", "address": "127.0.0.1"}, "give either node"),
        (PDU, "give either community_file"),
        (V2C | {"user": "reader"}, "give either community_file"),
        (V2C | {"address": "hunter2@127.0.0.1"}, "write a host"),
        (V2C | {"profile": "siemens"}, "use one of apc"),
        (V2C | {"version": 4}, "use 1, 2c or 3"),
        (V2C | {"version": 3}, "3 with a user"),
        (PDU | {"version": 1, "user": "reader"}, "go with a community"),
        (BMC | {"pointer": "Oem.Vendor.Watts"}, "pointer: write a JSON pointer"),
        (V2C | {"oid": "1.3.6"}, "either profile"),
        (V2C | {"scale": 10}, "scale with oid"),
        (V2C | {"profile": None, "oid": "1.3.6", "scale": 0}, "scale"),
        (V2C | {"profile": None, "oid": "PowerNet-MIB::power"}, "in numbers"),
        (PDU | {"user": "reader", "password_env": "SECRET"}, "at least 8"),
        (PDU | {"user": "reader", "privacy_password_env": "SECRET"}, "without a password"),
    ],
)
def test_a_bad_entry_is_named_with_its_fix_and_never_its_secret(tmp_path, meter, message):
    path = write_config(tmp_path, {"kind": "cards", "meter": "first"}, meter)
    with pytest.raises(InvalidRequest, match=message) as error:
        load_config(path)
    assert error.value.message.startswith(f"{path}: meters[1]: ")
    assert "hunter2" not in error.value.message


@pytest.mark.parametrize(
    ("meters", "top", "message"),
    [
        ([BMC, BMC], {}, "tell them apart"),
        ([], {"push_only": True}, "nothing to do"),
        ([BMC], {"defaults": {"redfis": {}}}, "did you mean redfish"),
        (["cards"], {}, "keys with values"),
    ],
)
def test_a_bad_file_is_refused(tmp_path, meters, top, message):
    with pytest.raises(InvalidRequest, match=message):
        load_config(write_config(tmp_path, *meters, **top))


@pytest.mark.parametrize(
    ("address", "parts"),
    [
        ("pdu-a.example.org", ("pdu-a.example.org", 161)),
        ("127.0.0.1:1161", ("127.0.0.1", 1161)),
        ("::1", ("::1", 161)),
        ("[::1]:1161", ("::1", 1161)),
    ],
)
def test_an_address_may_have_a_port(address, parts):
    assert host_and_port(address, 161) == parts
