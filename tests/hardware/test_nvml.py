"""The real binding, against a stand-in for the driver's library."""

import ctypes
import json
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pynvml
import pytest

from tests.support.limits import listening
from tests.support.processes import WATTSHED, clean_environment
from tests.support.waiting import eventually
from wattshed import subjects
from wattshed.messages import Limits
from wattshed_services.hardware import nvml
from wattshed_services.hardware.gpus import Gpu, MigSlice, ScanFailed
from wattshed_services.hardware.limit_driver import Board, BoardPower, LimitDenied, LimitFailed
from wattshed_services.hardware.nvml_limits import NvmlLimits

STAND_IN = Path(__file__).parents[1] / "support" / "nvml_stand_in.c"


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    if not shutil.which("gcc"):
        pytest.skip("gcc is needed to build the stand-in for libnvidia-ml")

    def build(driver="NEW_DRIVER"):
        library = tmp_path_factory.getbasetemp() / driver / "libnvidia-ml.so.1"
        if not library.exists():
            library.parent.mkdir()
            flags = ["-shared", "-fPIC", f"-D{driver}"]
            subprocess.run(["gcc", *flags, "-o", library, STAND_IN], check=True)
        return library

    return build


@pytest.fixture
def read(build, monkeypatch):
    def read(fault="", driver="NEW_DRIVER"):
        monkeypatch.setenv("NVML_FAULT", fault)
        monkeypatch.setattr(pynvml, "nvmlLib", ctypes.CDLL(build(driver)))
        monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})
        return nvml.read(1)

    return read


def test_a_card_is_read_in_full(read):
    assert read()[0] == Gpu(
        vendor="nvidia",
        index=0,
        uuid="GPU-0",
        pci="0000:a0:00.0",
        model="NVIDIA H100 80GB HBM3",
        memory_bytes=80 << 30,
        limit_watts=650,
        draw_watts=71.5,
        numa=0,
        nvlink=("0000:a1:00.0",),
    )


def test_numa_and_processes_are_each_cards_own(read):
    assert [(gpu.numa, gpu.busy) for gpu in read()] == [(0, 0), (0, 0), (1, 1), (1, 0)]


def test_only_a_card_now_in_mig_mode_has_slices(read):
    *whole, divided = read()
    assert [gpu.slices for gpu in whole] == [None] * 3
    assert divided.slices == (
        MigSlice(id="MIG-10", profile="1g.10gb", memory_bytes=10 << 30),
        MigSlice(id="MIG-11", profile="1g.10gb", memory_bytes=10 << 30, busy=True),
    )


def test_cards_on_one_switch_are_all_peers(read):
    a, b, c = (f"0000:a{i}:00.0" for i in range(3))
    assert [gpu.nvlink for gpu in read("switched")] == [(b, c), (a, c), (a, b), ()]


def test_what_is_not_supported_is_unknown_and_no_fault(read):
    gpu = read("not_supported")[0]
    assert (gpu.id, gpu.healthy) == ("GPU-0", True)
    assert (gpu.memory_bytes, gpu.limit_watts, gpu.draw_watts, gpu.numa) == (None,) * 4


def test_a_lost_card_is_unhealthy_and_the_others_stand(read):
    gpus = read("lost")
    assert [gpu.healthy for gpu in gpus] == [True, False, True, True]
    assert (gpus[1].id, gpus[1].draw_watts) == ("0000:a1:00.0", None)


def test_a_card_with_no_handle_is_left_out(read):
    assert [gpu.id for gpu in read("off_the_bus")] == ["GPU-0", "GPU-2", "GPU-3"]


@pytest.mark.parametrize(
    ("fault", "card", "words"),
    [
        ("bad_memory", 2, "could not be repaired"),
        ("drain", 2, "recovery action: drain and reset"),
        ("new_action", 2, "recovery action: number 99"),
        ("dram", 2, "uncorrected ECC errors"),
        ("sram", 2, "uncorrected ECC errors"),
        ("slice_sram", 3, "uncorrected ECC errors"),
        ("sram_threshold", 2, "past NVIDIA's threshold"),
    ],
)
def test_a_fault_makes_its_card_unhealthy_and_says_why(read, fault, card, words):
    [ailing] = (gpu for gpu in read(fault) if not gpu.healthy)
    assert ailing.index == card
    assert words in ailing.fault


@pytest.mark.parametrize("fault", ["", "remapped", "retired"])
def test_errors_that_are_old_corrected_or_repaired_are_no_fault(read, fault):
    assert [gpu.fault for gpu in read(fault)] == [None] * 4


def test_missing_functions_leave_only_their_own_facts_unknown(read):
    assert read(driver="OLD_DRIVER")[0] == replace(read()[0], limit_watts=700, numa=None, nvlink=())


def test_no_driver_is_no_failure(read):
    assert read("no_driver") is None


@pytest.mark.parametrize(
    ("fault", "driver", "cause"),
    [("mismatch", "NEW_DRIVER", "version mismatch"), ("", "ANCIENT_DRIVER", "Function Not Found")],
)
def test_a_driver_that_cannot_list_cards_is_a_failure(read, fault, driver, cause):
    with pytest.raises(ScanFailed, match=cause):
        read(fault, driver)


def discover(library, folder, fault, timeout="20s"):
    (folder / "host.toml").write_text(f'[scan]\ntimeout = "{timeout}"\nstate-dir = "{folder}"')
    return subprocess.run(
        [WATTSHED, "discover", "--config", folder / "host.toml", "-o", "json"],
        env=clean_environment(LD_LIBRARY_PATH=str(library.parent), NVML_FAULT=fault, PATH=""),
        capture_output=True,
        text=True,
        check=True,
    )


def test_discover_finds_the_library_and_names_cards_whatever_their_index(build, tmp_path):
    cards = json.loads(discover(build(), tmp_path, "reordered").stdout)["agents"][0]["gpus"]
    assert [(c["id"], c["name"], c["nvlink"], c["parent"], c["limit_watts"]) for c in cards] == [
        ("GPU-0", "cuda0", ["GPU-1"], None, 650),
        ("GPU-1", "cuda1", ["GPU-0"], None, 650),
        ("GPU-2", "cuda2", [], None, 650),
        ("MIG-10", None, [], "GPU-3", 650),
        ("MIG-11", None, [], "GPU-3", 650),
    ]


def test_a_process_exits_though_a_call_never_returns(build, tmp_path):
    assert "the nvidia driver gave no answer" in discover(build(), tmp_path, "hang", "0.1s").stderr


BOARDS = [Board(f"GPU-{number}", "nvidia") for number in range(4)]


@pytest.fixture
def milliwatts(read):
    """The stand-in's own limits."""
    read()
    limits = (ctypes.c_uint * 4).in_dll(pynvml.nvmlLib, "limits")
    yield limits
    limits[:] = [700_000] * 4


def test_a_limit_is_set_in_milliwatts_and_read_back(milliwatts):
    NvmlLimits().set(BOARDS[2], 312.5)
    assert list(milliwatts) == [700_000, 700_000, 312_500, 700_000]
    assert NvmlLimits().read(BOARDS)["GPU-2"] == BoardPower(312.5, (200, 700), 71.5)


def test_another_limiter_may_let_go_so_its_lower_limit_is_not_reported(read):
    assert read()[0].limit_watts == 650
    assert NvmlLimits().read(BOARDS)["GPU-0"].limit_watts == 700


@pytest.mark.parametrize(
    ("fault", "watts", "kind", "words"),
    [
        ("not_root", 300, LimitDenied, "CAP_SYS_ADMIN"),
        ("not_supported", 300, LimitDenied, "virtual GPU"),
        ("lost", 300, LimitFailed, "lost"),
        ("no_driver", 300, LimitFailed, "did not start"),
        ("", 199, LimitFailed, "Invalid Argument"),
    ],
)
def test_only_a_lasting_refusal_is_a_denial(read, milliwatts, fault, watts, kind, words):
    read(fault)
    with pytest.raises(LimitFailed, match=words) as raised:
        NvmlLimits().set(BOARDS[1], watts)
    assert (raised.type, milliwatts[1]) == (kind, 700_000)


def test_a_lost_card_has_no_limit_to_read_and_the_others_stand(read):
    read("lost")
    assert list(NvmlLimits().read(BOARDS)) == ["GPU-0", "GPU-2", "GPU-3"]


async def test_the_service_sets_its_stored_limits_again_after_a_reboot(build, bus, spawn, tmp_path):
    config = tmp_path / "host.toml"
    config.write_text(f'node.name = "n1"\npower.set-limits = true\nscan.state-dir = "{tmp_path}"')
    words, env = (
        ("serve", "discovery", "--config", config),
        {"LD_LIBRARY_PATH": str(build().parent)},
    )
    limits = {"GPU-0": 250, "GPU-1": 700, "GPU-2": 700, "GPU-3": 400}
    async with listening(bus) as heard:
        first = spawn(*words, env=env)
        await eventually(lambda: heard.reports)
        await bus.publish(subjects.LIMITS, Limits("n1", 5, limits), "n1")
        await eventually(lambda: heard.last() == (5, limits))
        first.kill()
    async with listening(bus) as heard:
        spawn(*words, env=env)  # in a new process the stand-in's cards are at 700 W again
        await eventually(lambda: heard.inventories and heard.reports)
    assert heard.all()[0] == (5, limits)
    cards = heard.inventories[0].cards
    assert [(c.limit_watts, c.limit_range_watts) for c in cards] == [(700, (200, 700))] * 5
