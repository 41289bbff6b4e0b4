import json
import threading

import psutil
import pytest

from tests.support.hardware import install_tool, printing, rocm_json, smi_xml
from tests.support.waiting import eventually
from wattshed_services.hardware import amd_devices, gpus, nvidia_smi, tools
from wattshed_services.hardware.gpus import SOURCES, Gpu, Scan, ScanFailed, Scanner, scan_gpus


@pytest.fixture
def scanner(tmp_path, monkeypatch):
    """Has only the tools that a test installs, whatever this machine has."""
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(tools, "_ROCM_BIN", str(tmp_path))
    monkeypatch.setattr(amd_devices, "_KFD_NODES", tmp_path / "kfd")
    monkeypatch.setattr(gpus, "scanner", Scanner(SOURCES | {"nvidia": [nvidia_smi.read]}))
    return gpus.scanner


def test_a_host_with_no_tools_or_no_driver_has_no_cards_and_no_failure(scanner, tmp_path):
    assert scanner.scan(20) == Scan()
    complaint = "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver."
    install_tool(tmp_path, "nvidia-smi", printing(complaint) + "\nexit 9")
    install_tool(tmp_path, "rocm-smi", "echo 'ERROR:root:Driver not initialized' >&2")
    assert scanner.scan(20) == Scan()


async def test_both_vendors_are_found_though_a_tool_exits_with_an_error(scanner, tmp_path):
    install_tool(tmp_path, "nvidia-smi", printing(smi_xml(0)) + "\nexit 15")
    static = json.dumps([{"gpu": 0, "bus": {"bdf": "0000:05:00.0"}}])
    metric = json.dumps([{"gpu": 0, "power": {"socket_power": 133}}])
    script = f'if [ "$1" = static ]; then\n{printing(static)}\nelse\n{printing(metric)}\nfi'
    install_tool(tmp_path, "amd-smi", script)
    found = {gpu.id: gpu.draw_watts for gpu in await scan_gpus(20)}
    assert found == {"GPU-0": 61.5, "0000:05:00.0": 133}


def install_amd_smi(folder, listed, knows_enumeration):
    """Two cards, whose serials are 0xa and 0xb."""
    static = [{"gpu": i, "asic": {"asic_serial": f"0x{s}"}} for i, s in enumerate("AB")]
    listing = [{"gpu": i, "bdf": f"0000:0{i}:00.0"} | more for i, more in enumerate(listed)]
    answers = {
        "static --json": static,
        "list -e --json" if knows_enumeration else "list --json": listing,
    }
    cases = (f'"{words}") {printing(json.dumps(said))}\n;;' for words, said in answers.items())
    unknown = """*) echo '{"error": "Parameter is invalid", "code": -2}'; exit 2;;"""
    install_tool(folder, "amd-smi", "\n".join(['case "$*" in', *cases, unknown, "esac"]))


@pytest.mark.parametrize("knows_enumeration", [True, False])
def test_amd_cards_are_called_as_the_kernel_driver_calls_them(scanner, tmp_path, knows_enumeration):
    install_amd_smi(tmp_path, [{"node_id": 3}, {"node_id": 2}], knows_enumeration)
    for node, unique_id in ((2, 255), (3, 0)):
        (tmp_path / f"kfd/{node}").mkdir(parents=True)
        (tmp_path / f"kfd/{node}/properties").write_text(f"hive_id 7\nunique_id {unique_id}\n")
    assert [(gpu.id, gpu.index, gpu.visible_as) for gpu in scanner.scan(20).gpus] == [
        ("GPU-000000000000000b", 0, "GPU-00000000000000ff"),
        ("GPU-000000000000000a", 1, "1"),
    ]


def test_the_next_source_stands_in_for_one_that_fails(scanner, tmp_path):
    install_tool(tmp_path, "amd-smi", "echo 'No module named yaml' >&2; exit 1")
    assert "No module named yaml" in scanner.scan(20).failures["amd"]
    install_tool(tmp_path, "rocm-smi", printing(rocm_json({"Unique ID": "0x1f"})))
    assert scanner.scan(20) == Scan([Gpu(vendor="amd", index=0, uuid="GPU-000000000000001f")])


async def test_a_hung_tool_is_ended_with_its_children(scanner, tmp_path):
    install_tool(tmp_path, "nvidia-smi", f"sleep 600 &\necho $! > {tmp_path}/pid\nwait")
    with pytest.raises(ScanFailed, match="no answer"):
        await scan_gpus(1)
    pid = int((tmp_path / "pid").read_text())

    def ended():
        try:
            return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    await eventually(ended)


def test_a_stuck_driver_gets_one_thread_and_hides_no_other_vendor():
    card, unstuck, calls = Gpu(vendor="amd", index=0), threading.Event(), []

    def stuck(timeout_seconds):
        calls.append(timeout_seconds)
        unstuck.wait()

    scanner = Scanner({"nvidia": [stuck], "amd": [lambda _: [card]]})
    for _ in range(2):
        scan = scanner.scan(0.1)
        assert (scan.gpus, list(scan.failures), len(calls)) == ([card], ["nvidia"], 1)
    unstuck.set()
    assert scanner.scan(20) == Scan([card])
