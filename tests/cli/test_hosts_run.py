"""`wattshed run` is a real process here, since signals and exit statuses are the point."""

import asyncio
import signal
import sys

import psutil
import pytest

from tests.support.command import run_command
from tests.support.hardware import smi_card, smi_mig, smi_xml
from tests.support.waiting import eventually
from wattshed_services.allocator.service import Allocator
from wattshed_services.discovery.service import prepare
from wattshed_services.facility.service import FacilityService


@pytest.fixture
async def run(start, spawn, client, tmp_path):
    """Starts `wattshed run FLAGS -- sh -c SCRIPT` on a host with one card, beside another host."""
    sliced = smi_xml(0, 1, smi_card(2, smi_mig()))
    for node in ("elsewhere", "here"):
        (tmp_path / f"{node}.toml").write_text(f'node.name = "{node}"')
        (tmp_path / f"{node}.xml").write_text(smi_xml(7) if node == "here" else sliced)
        await start(prepare(tmp_path / f"{node}.toml", None, tmp_path / f"{node}.xml"))
    await start(FacilityService)
    await start(Allocator)

    async def both_known():
        return len(await client.nodes()) == 2

    await eventually(both_known)

    def run(script, *flags):
        env = {"WATTSHED_NODE": "here", "HIP_VISIBLE_DEVICES": "3"}
        return spawn(
            "run", "--name", "job", "--gpus", "0.5", *flags, "--", "sh", "-c", script, env=env
        )

    return run


@pytest.fixture
async def sleeper(run, client):
    """Starts a shell with a child, and gives the run and that child once the job is ready."""

    async def sleeper(*flags, first=""):
        process = run(f"{first}\nsleep 600 & echo $!; wait", *flags)

        async def ready():
            return [job.replicas[0].state for job in await client.workloads()] == ["ready"]

        await eventually(ready)
        return process, psutil.Process(int(await eventually(process.output)))

    return sleeper


async def status(process):
    return await asyncio.to_thread(process.child.wait, 60)


def gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


async def test_the_command_sees_its_card_and_its_status_is_passed_on(run, client):
    process = run('echo "$CUDA_VISIBLE_DEVICES ${HIP_VISIBLE_DEVICES-unset}"; exit 42')
    assert (await status(process), process.output()) == (42, "GPU-7 unset\n")
    assert await client.workloads() == []


async def test_a_card_is_named_by_index_where_that_is_safe_and_else_nothing_runs(run, client):
    script = 'echo "ran on $CUDA_VISIBLE_DEVICES $CUDA_DEVICE_ORDER"'
    process = run(script, "--by-index")
    assert (await status(process), process.output()) == (0, "ran on 0 PCI_BUS_ID\n")
    process = run(script, "--by-index", "--node", "elsewhere")
    assert await status(process) == 126
    assert "might name another card" in process.output()
    assert "ran on" not in process.output()
    assert await client.workloads() == []


async def test_a_signal_is_passed_on_and_nothing_stays_on_the_card(sleeper, client):
    process, grandchild = await sleeper(first="trap 'exit 7' TERM")
    [job] = await client.workloads()
    assert [(card.id, card.share) for card in job.replicas[0].shards[0].gpus] == [("GPU-7", "0.5")]
    process.signal(signal.SIGTERM)
    assert await status(process) == 7
    assert gone(grandchild)
    assert await client.workloads() == []


async def test_a_command_that_is_asked_to_stop_and_will_not_is_killed(sleeper, client):
    process, grandchild = await sleeper("--lease", "8s", "--grace", "0.1s", first="trap '' TERM")
    await client.scale("job", 0)
    assert await status(process) == 128 + signal.SIGKILL
    assert "job was asked to stop" in process.output()
    assert gone(grandchild)
    assert await client.workloads() == []


async def test_a_command_whose_placement_is_released_is_stopped(sleeper, client):
    process, _ = await sleeper("--lease", "8s")
    await client.release("job")
    assert await status(process) == 128 + signal.SIGTERM
    assert "stopping the command" in process.output()


async def test_a_command_is_stopped_when_its_lease_cannot_be_renewed(sleeper, nats_server):
    process, grandchild = await sleeper("--lease", "3s", "--timeout", "1s")
    nats_server.signal(signal.SIGSTOP)
    await eventually(lambda: gone(grandchild))
    nats_server.signal(signal.SIGCONT)
    assert await status(process) == 128 + signal.SIGTERM
    assert "could not be renewed" in process.output()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux ends a child with its parent")
async def test_a_killed_run_takes_its_command_along_and_its_lease_frees_the_card(run, client):
    process = run("echo $$; exec sleep 600", "--lease", "2s")
    child = psutil.Process(int(await eventually(process.output)))
    process.kill()

    async def freed():
        return not await client.workloads()

    await eventually(lambda: gone(child))
    await eventually(freed)


@pytest.mark.parametrize(
    ("flags", "words"), [(["--gpus", "2"], "refused on here"), (["--node", "x"], "no live node")]
)
async def test_what_does_not_fit_this_host_is_refused_and_not_run(run, flags, words):
    process = run("echo started", *flags)
    assert await status(process) == 1
    assert words in process.output()
    assert "started" not in process.output()


async def test_a_second_run_of_one_name_does_not_share_the_firsts_card(sleeper, run, client):
    _, grandchild = await sleeper()
    assert await status(run("true")) == 2
    assert len(await client.workloads()) == 1
    grandchild.kill()


@pytest.mark.parametrize(
    ("words", "expected"),
    [(["--gpus", "1", "no-such-command", "-x"], 127), (["true"], 2), (["--gpus", "x", "true"], 2)],
)
def test_a_mistake_is_told_before_any_bus_is_needed(words, expected):
    assert run_command("run", *words).status == expected
