"""A store that fills: at JetStream's limits, and on a disk that is really full."""

import asyncio
import contextlib
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.cells import LiveCell
from tests.support.command import command
from tests.support.jetstream import NatsCluster, fill_store, stream_api
from tests.support.processes import NatsServer
from tests.support.waiting import eventually
from wattshed import Client, Hold, Unavailable
from wattshed_services.allocator import storage

pytestmark = pytest.mark.faults


def account(limits):
    users = "users: [{user: cell, password: secret}]"
    return f"accounts {{ A {{ jetstream {{ {limits} }}, {users} }} }}\nno_auth_user: cell"


LIMITS = {
    "server": lambda folder: NatsServer(folder, jetstream="max_file_store: 20MB"),
    "small server": lambda folder: NatsServer(folder, jetstream="max_file_store: 4MB"),
    "account": lambda folder: NatsServer(folder, account("max_file: 20MB")),
    "cluster's account": lambda folder: NatsCluster(folder, account("max_file: 60MB")),
}


@pytest.fixture(autouse=True)
def _look_often(monkeypatch):
    monkeypatch.setattr(storage, "LOOK_SECONDS", 0.3)


@contextlib.asynccontextmanager
async def serving(servers):
    servers.start()
    try:
        async with LiveCell(servers.url) as cell, Client(servers.url, timeout=60) as client:
            await cell.start_services()
            await client.place({"name": "kept", "gpus": 1})
            yield cell, client
    finally:
        servers.kill()


async def warnings(client):
    return " ".join((await client.facility()).warnings)


async def until_warned(client, text):
    async def warned():
        return text in await warnings(client)

    await eventually(warned, 90)


async def until_reserve_is_full(cell):
    async def filled():
        info = await stream_api(cell.bus, "INFO", "WATTSHED_RESERVE")
        return "state" in info and 2 * info["state"]["bytes"] >= info["config"]["max_bytes"]

    await eventually(filled)


@pytest.mark.parametrize("limit", LIMITS)
async def test_at_a_limit_an_operator_can_still_look_hold_and_free(limit, tmp_path):
    async with serving(servers := LIMITS[limit](tmp_path)) as (cell, client):
        await until_reserve_is_full(cell)
        await fill_store(cell.bus, piece_bytes=64 << 10)
        await until_warned(client, "nothing new is placed, since the store is full")

        assert [decision.workload for decision in await client.workloads()] == ["kept"]
        assert (await client.hold(Hold("rack:r1"))).confirmed
        assert (await client.release("kept")).released
        assert (await client.place({"name": "new", "gpus": 1}, dry_run=True)).accepted
        refused = await command(servers, "place", "new", "--gpus", 1, "--timeout", "1s")
        assert (refused.status, "the store is full" in refused.err) == (3, True), refused.err

        await stream_api(cell.bus, "DELETE", "FILLER")
        assert (await client.place({"name": "new", "gpus": 1})).accepted


@pytest.mark.parametrize("limit", ["server", "account"])
async def test_a_warning_comes_while_placements_still_work(limit, tmp_path):
    async with serving(LIMITS[limit](tmp_path)) as (cell, client):
        await until_reserve_is_full(cell)
        assert not await warnings(client)
        await fill_store(cell.bus, most_bytes=15 << 20)
        await until_warned(client, "over 80% of")
        assert (await client.place({"name": "new", "gpus": 1})).accepted


@pytest.mark.cluster
async def test_placements_stop_short_of_the_limit_that_would_stop_a_cluster(tmp_path):
    async with serving(NatsCluster(tmp_path, jetstream="max_file_store: 20MB")) as (cell, client):
        await until_reserve_is_full(cell)
        await fill_store(cell.bus, most_bytes=17 << 20)
        await until_warned(client, "nothing new is placed, since the store is full")
        assert (await client.release("kept")).released
        await stream_api(cell.bus, "DELETE", "FILLER")
        assert (await client.place({"name": "new", "gpus": 1})).accepted


async def test_with_even_the_reserve_taken_every_error_names_the_cause(tmp_path):
    async with serving(server := LIMITS["server"](tmp_path)) as (cell, client):
        await until_reserve_is_full(cell)
        await fill_store(cell.bus)
        await until_warned(client, "the store is full")
        await fill_store(cell.bus)
        await eventually(lambda: cell.allocator.candidate.trouble)
        for words in (["workloads"], ["facility", "hold", "rack:r1"]):
            done = await command(server, *words, "--timeout", "2s")
            assert "reached its max_file_store" in done.err, done.err
        await stream_api(cell.bus, "DELETE", "FILLER")
        assert (await client.place({"name": "new", "gpus": 1})).accepted


async def test_an_account_that_demands_sizes_gets_them_and_compacts_within_them(tmp_path):
    limits = "max_file: 8MB, max_bytes_required: true"
    async with serving(NatsServer(tmp_path, account(limits))) as (cell, client):
        config = (await stream_api(cell.bus, "INFO", "WATTSHED_LEDGER"))["config"]
        assert config["max_bytes"] == 1 << 20
        # About 2 MB of records, in fewer than would make a snapshot due.
        selector = {"x" * 500 + str(i): "" for i in range(16)}
        for number in range(250):
            wide = {"name": f"w{number}", "cpus": 1, "selector": selector}
            await client.release(await client.place(wide))
        assert [decision.workload for decision in await client.workloads()] == ["kept"]


class OnASmallDisk(NatsServer):
    """Its store is a 24 MiB tmpfs in a mount namespace, which a helper process keeps alive."""

    def __init__(self, folder):
        super().__init__(folder, jetstream="max_file_store: 1GB")
        store = self.folder / "jetstream"
        store.mkdir()
        mount = 'mount -t tmpfs -o size=24m none "$0" && echo mounted && exec cat'
        self._keeper = subprocess.Popen(
            ["unshare", "-rm", "sh", "-c", mount, store],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        if self._keeper.stdout.readline() != b"mounted\n":
            self._keeper.communicate()
            pytest.skip("this user may not mount a tmpfs in a namespace of its own")
        enter = ["nsenter", "-t", str(self._keeper.pid), "-U", "-m", "--preserve-credentials"]
        self.argv = [*enter, *self.argv]
        self.disk = Path(f"/proc/{self._keeper.pid}/root{store}")

    def fill(self, leaving_bytes=0):
        with contextlib.suppress(OSError), (self.disk / "other").open("ab") as file:
            file.write(bytes(shutil.disk_usage(self.disk).free - leaving_bytes))

    def kill(self):
        super().kill()
        self._keeper.communicate()


@pytest.mark.skipif(not shutil.which("nsenter"), reason="needs Linux's unshare and nsenter")
async def test_a_full_disk_is_warned_of_and_named_and_loses_nothing(tmp_path, monkeypatch):
    server = OnASmallDisk(tmp_path)
    monkeypatch.setenv("WATTSHED_STORE_DIR", str(server.disk))
    async with serving(server) as (cell, client):
        await until_reserve_is_full(cell)
        server.fill(leaving_bytes=1 << 20)
        await until_warned(client, "nothing new is placed, since the disk of")

        async with Client(server.url, timeout=3) as hasty:
            # Each listing appends, and soon an append needs another page of the disk.
            with pytest.raises(Unavailable, match="disk"):
                await list_until_it_fails(hasty, server)
        done = await command(server, "facility", "hold", "rack:r1", "--timeout", "4s")
        assert (done.status, "disk" in done.err) == (3, True), done.err

        (server.disk / "other").unlink()
        NatsServer.kill(server)
        await asyncio.to_thread(server.start)
        assert (await client.place({"name": "new", "gpus": 1})).accepted
        assert [decision.workload for decision in await client.workloads()] == ["kept", "new"]


async def list_until_it_fails(client, server):
    for _ in range(10_000):
        server.fill()  # also what the reserve gives back
        await client.workloads()
