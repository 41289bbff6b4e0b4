"""An update as an operator and a controller see it, on a real nats-server."""

import contextlib

import pytest

from tests.support.cells import LiveCell
from tests.support.command import command


@pytest.fixture
async def cell(nats_server):
    async with LiveCell(nats_server.url) as cell:
        await cell.start_services()
        yield cell


async def test_the_command_tries_an_update_makes_it_and_says_why_one_waits(
    cell, client, nats_server, tmp_path
):
    await client.ready(await client.place({"name": "w", "gpus": 1, "replicas": 2}))
    (file := tmp_path / "w.yaml").write_bytes(b"\xef\xbb\xbfName: w\r\nGPUs: 2\r\n")
    (tried,) = (await command(nats_server, "update", "-f", file, "--dry-run", "-o", "json")).json()
    assert [len(replica["shards"][0]["gpus"]) for replica in tried["replicas"]] == [2, 2]
    assert (await client.explain("w")).spec["gpus"] == 1

    done = await command(nats_server, "update", "-f", file)
    assert (done.status, done.out.count("ready, outdated")) == (0, 2), done.out

    file.write_text("{name: w, gpus: 9}")
    await command(nats_server, "update", "-f", file)
    await client.stopped("w")
    assert "needs 9 empty cards" in (await command(nats_server, "explain", "w")).out

    file.write_text("{name: x, gpus: 1}")
    unknown = await command(nats_server, "update", "-f", file)
    assert (unknown.status, "no workload is named 'x'" in unknown.err) == (2, True)


async def test_a_controller_that_follows_changes_rolls_many_replicas_through_a_failover(
    cell, client
):
    placed = await client.place({"name": "w", "cpus": 1, "replicas": 40, "owner": "me"})
    await client.ready(placed)
    await client.update({"name": "w", "cpus": 2, "max_moving": 4})
    stopped, partial = set(), 0
    async with contextlib.aclosing(client.changes("me")) as changes:
        while len(stopped) < 40:
            for decision in await anext(changes):
                partial += decision.partial
                assert decision.ready >= 40
                for replica in decision.replicas:
                    if replica.state == "placed":
                        await client.ready(placed, replica.id, brief=True)
                    elif replica.state == "stopping" and replica.id not in stopped:
                        await client.stopped(placed, replica.id, brief=True)
                        stopped.add(replica.id)
                        if len(stopped) == 20:
                            await cell.stop("facility", "allocator")
                            await cell.start_services()
    end = await client.explain("w")
    assert [(r.state, r.shards[0].cpus) for r in end.replicas] == [("ready", 2)] * 40
    assert partial > 40
