"""ipmitool, as a stand-in script, and this host's cards, from stand-in sources."""

import asyncio

import psutil
import pytest

from tests.support.meters import polls, read_once, write_config
from tests.support.waiting import eventually
from wattshed_services.hardware import gpus
from wattshed_services.hardware.gpus import Gpu, ScanFailed, Scanner
from wattshed_services.runtime.tasks import stop
from wattshed_services.telemetry.config import load_config
from wattshed_services.telemetry.meters.values import NoReading

ANSWER = "echo 'Instantaneous power reading: 186 Watts'; echo 'Power reading state is: activated'"
REMOTE = {"kind": "ipmi", "address": "127.0.0.1:6230", "user": "reader", "password_env": "BMC"}


@pytest.fixture
def ipmitool(tmp_path, monkeypatch):
    """Puts a script with this body on the PATH."""
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.setenv("BMC", "hunter2")

    def install(body):
        (tmp_path / "ipmitool").write_text(f"#!/bin/sh\ncd '{tmp_path}'\n{body}\n")
        (tmp_path / "ipmitool").chmod(0o755)

    return install


async def test_the_password_goes_by_the_environment_and_alone(ipmitool, tmp_path):
    ipmitool(f'echo "$@" > arguments; env > environment; {ANSWER}')
    assert await read_once(tmp_path, **REMOTE, cipher_suite=17) == 186
    assert (tmp_path / "arguments").read_text() == (
        "-v -I lanplus -H 127.0.0.1 -p 6230 -U reader -E -L USER -C 17 dcmi power reading\n"
    )
    environment = (tmp_path / "environment").read_text().splitlines()
    assert [line for line in environment if "hunter2" in line] == ["IPMI_PASSWORD=hunter2"]


async def test_with_no_address_the_hosts_own_bmc_is_asked(ipmitool, tmp_path):
    ipmitool(f'echo "$@" > arguments; {ANSWER}')
    assert await read_once(tmp_path, kind="ipmi", command="./ipmitool") == 186
    assert (tmp_path / "arguments").read_text() == "dcmi power reading\n"


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ('echo "No session for $IPMI_PASSWORD" >&2; exit 1', r"said: No session for \*\*\*$"),
        (ANSWER.replace("activated", "deactivated"), "deactivated"),
        ("exit 1", "said: nothing"),
        ("yes", "without end"),
    ],
)
async def test_a_failing_tool_gives_no_reading(ipmitool, tmp_path, body, cause):
    ipmitool(body)
    with pytest.raises(NoReading, match=cause):
        await read_once(tmp_path, **REMOTE)


async def test_a_deactivated_value_is_taken_on_request(ipmitool, tmp_path):
    ipmitool(ANSWER.replace("activated", "deactivated"))
    assert await read_once(tmp_path, **REMOTE, trust_deactivated=True) == 186


async def test_a_bmc_that_ignores_the_probe_of_ciphers_is_waited_for_once(ipmitool, tmp_path):
    probe = "echo 'Unable to Get Channel Cipher Suites'"
    log = f'case "$*" in *"-C 3 "*) echo named >> log;; *) echo probed >> log; {probe};; esac'
    ipmitool(f"{log}; {ANSWER}")
    (meter,) = load_config(write_config(tmp_path, REMOTE | {"node": "n1"})).meters
    assert meter.timeout_seconds > 10
    with polls(tmp_path, REMOTE) as (poll,):
        assert [await poll() for _ in range(3)] == [186] * 3
        ipmitool(f"{log}; echo 'no matching cipher suite'")
        with pytest.raises(NoReading, match="no matching cipher suite"):
            await poll()
        ipmitool(f"{log}; {ANSWER}")
        assert await poll() == 186
    assert (tmp_path / "log").read_text().split() == ["probed", *["named"] * 3, "probed"]


@pytest.mark.parametrize(("line", "runs"), [("> RAKP 2 HMAC is invalid", 1), ("No response", 3)])
async def test_only_a_refused_login_pauses_the_polls(ipmitool, tmp_path, line, runs):
    ipmitool(f"echo run >> log; echo '{line}'; echo 'Error: Unable to establish a session'")
    with polls(tmp_path, REMOTE) as (poll,):
        for _ in range(3):
            with pytest.raises(NoReading, match=line.removeprefix("> ")):
                await poll()
    assert (tmp_path / "log").read_text().count("run") == runs


async def test_a_hung_tool_is_ended_with_its_children(ipmitool, tmp_path):
    ipmitool("sleep 600 & echo $! > new; mv new child; wait")
    poll = asyncio.create_task(read_once(tmp_path, **REMOTE))
    await eventually((tmp_path / "child").exists)
    child = psutil.Process(int((tmp_path / "child").read_text()))
    await stop(poll)

    def ended():
        try:
            return child.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    await eventually(ended)


def with_cards(monkeypatch, source):
    monkeypatch.setattr(gpus, "scanner", Scanner({"nvidia": [source]}))


def drawing(*watts):
    return lambda _: [Gpu(vendor="nvidia", index=i, draw_watts=w) for i, w in enumerate(watts)]


def lost(_):
    raise ScanFailed("the driver is lost")


async def test_the_hosts_cards_are_summed(tmp_path, monkeypatch):
    with_cards(monkeypatch, drawing(70.5, 9, 300))
    assert await read_once(tmp_path, kind="cards") == 379.5


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (drawing(70, None), "no draw is reported by card 1"),
        (drawing(70, 0), "card 1 reads 0 W"),
        (drawing(70, 4294967.295), "card 1 .* a marker"),
        (drawing(), "no cards"),
        (lost, "driver is lost"),
    ],
)
async def test_cards_that_cannot_all_be_read_give_no_reading(tmp_path, monkeypatch, source, cause):
    with_cards(monkeypatch, source)
    with pytest.raises(NoReading, match=cause):
        await read_once(tmp_path, kind="cards")
