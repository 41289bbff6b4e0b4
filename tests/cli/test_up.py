import signal
import socket
import sys

import psutil
import pytest

from tests.support.command import not_ignoring
from tests.support.examples import HALL
from tests.support.processes import WATTSHED, Process, free_port
from tests.support.waiting import eventually
from wattshed import Client, Unavailable
from wattshed_services.cli.local import log_file, nats_server
from wattshed_services.cli.local.children import Child


class Up(Process):
    def __init__(self, folder, *args):
        self.port = free_port()
        self.url = f"nats://127.0.0.1:{self.port}"
        env = {
            "TMPDIR": str(folder),
            "WATTSHED_CREDS": "/of/another/bus.creds",
            "WATTSHED_STORE_DIR": "/of/another/server",
        }
        super().__init__([WATTSHED, "up", "--port", self.port, *args], folder / f"{self.port}", env)

    async def until_ready(self):
        await eventually(lambda: "is ready" in self.output() or self.child.poll() is not None, 120)
        assert self.child.poll() is None, self.output()
        return self

    def children(self):
        return psutil.Process(self.child.pid).children(recursive=True)


@pytest.fixture
def up(tmp_path):
    started = []

    def up(*args):
        with not_ignoring(signal.SIGHUP):
            started.append(Up(tmp_path, *args).start())
        return started[-1]

    yield up
    for process in started:
        process.stop()


def alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


async def test_a_running_childs_log_is_rotated_and_only_the_newest_are_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(log_file, "MOST_BYTES", 100)
    # It fills its log with one letter after another, each time that the log has been emptied.
    script = """
import os, time
for letter in b"abcd":
    os.write(1, bytes([letter]) * 100)
    while os.fstat(1).st_size:
        time.sleep(0.01)
os.write(1, b"the end")
"""
    child = Child("noisy", [sys.executable, "-c", script], {}, tmp_path)
    with pytest.raises(Unavailable, match=r"its log ends:\nthe end$"):
        await child.fail_on_exit()
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {
        "noisy.log": "the end",
        "noisy.log.1": "d" * 100,
        "noisy.log.2": "c" * 100,
    }


async def test_a_cell_is_capped_when_ready_heals_itself_and_keeps_its_state(up, tmp_path):
    data = tmp_path / 'a "data" $folder'
    first = await up("--cluster", HALL, "--data", data).until_ready()
    assert "9 simulated nodes, 72 GPUs" in first.output()
    assert f"export WATTSHED_NATS={first.url}" in first.output()
    async with Client(first.url, timeout=30) as client:
        too_hot = await client.place({"name": "hot", "gpus": 1, "watts": "14kW"})
        placed = await client.place({"name": "kept", "gpus": 2})
    assert {rejection.reason for rejection in too_hot.rejections} == {"power_cap"}

    second = up("--data", data)
    assert second.child.wait(60) == 2
    assert "is in use by another `wattshed up`" in second.output()

    (facility,) = [child for child in first.children() if "facility" in child.cmdline()]
    facility.kill()
    async with Client(first.url, timeout=60) as client:
        assert (await client.label({"n1": {"pool": "a"}})).confirmed
        await client.set_caps({"room:hall": "40kW"})
    assert "warning: facility got signal 9; starting it again" in first.output()

    children = first.children()
    assert first.stop(signal.SIGHUP) == 0
    assert not any(map(alive, children))

    again = await up("--cluster", HALL, "--data", data).until_ready()
    assert "replaced the stored facility: 1 budget removed" in again.output()
    async with Client(again.url) as client:
        assert [(d.uid, d.replicas) for d in await client.workloads()] == [
            (placed.uid, placed.replicas)
        ]


async def test_the_allocator_watches_the_disk_that_the_store_is_on(up, tmp_path):
    running = await up("--cluster", HALL, "--data", tmp_path / "data").until_ready()
    (allocator,) = [child for child in running.children() if "allocator" in child.cmdline()]
    assert allocator.environ()["WATTSHED_STORE_DIR"] == str(tmp_path / "data")
    assert (tmp_path / "data" / "jetstream").is_dir()


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
async def test_a_signal_while_it_starts_leaves_nothing_behind(up, ending, tmp_path):
    starting = up()
    children = await eventually(lambda: len(found := starting.children()) > 2 and found)
    assert starting.stop(ending) == 0
    assert not any(map(alive, children))
    assert not list(tmp_path.glob("wattshed-*"))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux ends children with their parent")
async def test_it_serves_this_host_on_loopback_and_kill_9_leaves_no_orphans(up):
    running = await up().until_ready()
    assert "deleted on exit" in running.output()
    async with Client(running.url) as client:
        assert (await client.place({"name": "hello", "cpus": 0.5})).accepted
    children = running.children()
    sockets = [connection for child in children for connection in child.net_connections()]
    assert {s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
    running.kill()
    await eventually(lambda: not any(map(alive, children)))


def test_a_busy_port_is_a_clear_error(up):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        refused = up("--port", busy.getsockname()[1])
        assert refused.child.wait(60) == 2
    assert "address already in use); stop what uses it" in refused.output()


def stand_in(folder, monkeypatch, script):
    """Puts a script where `up` looks first for nats-server."""
    (folder / "nats-server").write_text(f"#!/bin/sh\n{script}\n")
    (folder / "nats-server").chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(folder / "python"))


@pytest.mark.parametrize(("version", "syncs"), [("2.9.10", False), ("2.10.27", True)])
def test_each_write_is_synced_where_the_server_can(version, syncs, tmp_path, monkeypatch):
    stand_in(tmp_path, monkeypatch, f"echo nats-server: v{version}")
    server = nats_server.NatsServer(free_port())
    server.configure(tmp_path)
    assert ("sync_interval: always" in (tmp_path / "nats.conf").read_text()) == syncs
    assert bool(server.warnings) != syncs


def test_a_missing_server_is_named_with_how_to_get_it(monkeypatch):
    monkeypatch.setattr(nats_server.shutil, "which", lambda *_, **__: None)
    with pytest.raises(Unavailable, match="apt install nats-server"):
        nats_server.NatsServer(free_port())


def test_a_child_that_cannot_start_is_reported_with_its_log(up, tmp_path):
    (tmp_path / "jetstream").write_text("a file, where the store should be")
    failed = up("--data", tmp_path)
    assert failed.child.wait(60) == 3
    assert "nats-server exited with status 1 while starting" in failed.output()
    assert "JetStream" in failed.output()
