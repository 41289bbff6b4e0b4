"""No container engine or systemd runs here: the files are checked, and their commands run."""

import asyncio
import configparser
import contextlib
import re
import shutil
import subprocess
import sys

import pytest
import yaml

from tests.support.collector import Collector
from tests.support.examples import ROOT, until_hall_is_heard
from tests.support.processes import WATTSHED, Process, free_port
from tests.support.waiting import eventually
from wattshed import Hold, Reading, Unavailable
from wattshed_services.allocator.service import Allocator
from wattshed_services.telemetry.service import Telemetry

SERVICES = yaml.safe_load((ROOT / "compose.yaml").read_text())["services"]
OURS = {name: service for name, service in SERVICES.items() if "build" in service}
UNIT = ROOT / "deploy/systemd/wattshed@.service"
CELL_UNIT = UNIT.with_name("wattshed-cell@.service")


def check_with(tool, *words):
    if not shutil.which(tool):
        pytest.skip(f"{tool} is not on the PATH")
    done = subprocess.run([tool, *words], cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def natively(service, words, port, named_volumes=ROOT):
    """A container's words, with its files and its own port mapped to this machine's."""
    mapped = {"wattshed": WATTSHED, "python": sys.executable}
    for source, target, *_ in (volume.split(":") for volume in service["volumes"]):
        mapped[target] = str((ROOT if source.startswith(".") else named_volumes) / source)
    own = re.search(r"0\.0\.0\.0:(\d+)", " ".join(service["command"]))[1]
    address = re.compile(rf"(0\.0\.0\.0|127\.0\.0\.1):{own}\b")
    return [mapped.get(word) or address.sub(f"127.0.0.1:{port}", word) for word in words]


async def is_healthy(service, port):
    probe = natively(service, service["healthcheck"]["test"][1:], port)
    return (await asyncio.to_thread(subprocess.run, probe, capture_output=True)).returncode == 0


def test_compose_pins_its_images_checks_health_and_publishes_on_loopback():
    assert set(OURS) == {"allocator", "facility", "telemetry", "discovery", "history", "console"}
    dockerfile = (ROOT / "Dockerfile").read_text()
    images = [service["image"] for service in SERVICES.values() if "image" in service]
    for image in (*images, re.search(r"FROM (\S+)", dockerfile)[1]):
        assert re.search(r":\d+\.\d+\.\d+", image)
    for service in SERVICES.values():
        assert service["healthcheck"]["test"]
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", ()))
    assert int(re.findall(r"^USER (\d+)", dockerfile, re.MULTILINE)[-1]) > 0


def test_composes_bus_syncs_each_write_to_its_volume():
    config, volume = (volume.split(":") for volume in SERVICES["nats"]["volumes"])
    assert config[1] in SERVICES["nats"]["command"]
    text = (ROOT / config[0]).read_text()
    assert f'store_dir: "{volume[1]}"' in text
    assert "sync_interval: always" in text


def test_docker_compose_accepts_the_file():
    check_with("docker-compose", "config", "--quiet")


async def test_composes_commands_make_a_healthy_traced_cell(nats_server, client, tmp_path):
    ports, processes = {name: free_port() for name in OURS}, []
    assert not await is_healthy(OURS["allocator"], ports["allocator"])
    with Collector() as jaeger:
        places = {
            "nats://nats:4222": nats_server.url,
            "http://jaeger:4318": jaeger.url,
            "${WATTSHED_CONSOLE_TOKEN:-}": "",
        }
        try:
            for name, service in OURS.items():
                env = {
                    key: places.get(value, value) for key, value in service["environment"].items()
                }
                argv = natively(service, service["command"], ports[name], tmp_path / "volumes")
                processes.append(Process(argv, tmp_path / name, env).start())
            await until_hall_is_heard(client)
            for name, service in OURS.items():
                await eventually(lambda s=service, name=name: is_healthy(s, ports[name]), 90)
            assert (await client.hold(Hold("rack:r1"))).confirmed
            assert (await client.push(Reading("n4", watts=1000))).counted
            decision = await client.place({"name": "hello", "gpus": 0.5})
            assert decision.accepted
            await eventually(lambda: jaeger.trace(decision.trace_id))
        finally:
            statuses = [process.stop() for process in processes]
    assert statuses == [0] * len(OURS), [process.output() for process in processes]
    assert not jaeger.metrics


@pytest.mark.parametrize("drop_in", [None, "limits-nvidia.conf", "limits-amd.conf"])
def test_systemd_accepts_the_unit(tmp_path, drop_in):
    if drop_in:
        (tmp_path / "wattshed@discovery.service.d").mkdir()
        shutil.copy(UNIT.with_name(drop_in), tmp_path / "wattshed@discovery.service.d")
    unit = tmp_path / "wattshed@discovery.service"
    unit.write_text(UNIT.read_text().replace("/opt/wattshed/bin/wattshed", WATTSHED))
    check_with("systemd-analyze", "verify", unit)


async def test_the_units_commands_bring_this_host_into_a_cell(start, client, spawn, tmp_path):
    await start(Allocator)
    await eventually((await start(Telemetry)).ready.is_set)
    unit = configparser.ConfigParser(interpolation=None)
    unit.read(UNIT)
    for instance in ("discovery", "telemetry"):
        command = unit["Service"]["ExecStart"].replace("%i", instance)
        words = [w.replace("/etc/wattshed", str(UNIT.parent)) for w in command.split()[1:]]
        spawn(*words, env={"WATTSHED_NODE": "gpu1", "STATE_DIRECTORY": str(tmp_path)})
    assert [node.name for node in await eventually(client.nodes)] == ["gpu1"]
    assert [meter.domain for meter in await eventually(client.meters)] == ["node:gpu1"]


def test_systemd_accepts_the_cells_unit(tmp_path):
    unit = tmp_path / "wattshed-cell@history.service"
    unit.write_text(CELL_UNIT.read_text().replace("/opt/wattshed/bin/wattshed", WATTSHED))
    check_with("systemd-analyze", "verify", unit)


async def test_the_cells_unit_runs_a_cell_with_its_history(client, spawn, tmp_path):
    unit = configparser.ConfigParser(interpolation=None, strict=False)
    unit.read(CELL_UNIT)
    manual = (ROOT / "docs/deploying.md").read_text()
    options = {"history": re.search(r"OPTIONS=(--data [^']+)", manual)[1]}
    for instance in ("allocator", "facility", "telemetry", "history"):
        command = unit["Service"]["ExecStart"].replace("%i", instance)
        command = command.replace("$OPTIONS", options.get(instance, ""))
        spawn(*(word.replace("/var/cache", str(tmp_path)) for word in command.split()[1:]))

    async def held():
        with contextlib.suppress(Unavailable):
            await client.hold(Hold("rack:r1", id="once"))
            return (await client.history_page({"kinds": ["facility.held"]})).items

    await eventually(held, 90)
    assert list((tmp_path / unit["Service"]["CacheDirectory"].replace("%i", "history")).iterdir())
