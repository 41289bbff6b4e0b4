"""Power limits through a stand-in for amd-smi, in each release's spelling."""

import json
import os

import pytest

from tests.support.hardware import install_tool
from wattshed_services.hardware.amd_limits import AmdSmiLimits
from wattshed_services.hardware.limit_driver import Board, BoardPower, LimitDenied, LimitFailed

BOARD = Board("module", "amd", ("0000:0c:00.0", "0000:0f:00.0"))
FLAT = {"min_power": "0 W", "max_power": "560 W", "socket_power": "CAP W"}
NESTED = {
    "ppt0": {
        f"{name}_power_limit": {"value": value, "unit": "W"}
        for name, value in (("min", 0), ("max", 560), ("socket", "CAP"))
    }
}
REJECTED = "echo \"Value 'ppt0' is not of valid type or format.\" >&2; exit 1"


@pytest.fixture
def tool(tmp_path, monkeypatch):
    """An MI250 whose second die has the sensor. `spelling` is a pattern of the shell's."""
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(os, "geteuid", lambda: 0)

    def tool(limit=FLAT, spelling="[0-9][0-9][0-9]", otherwise=REJECTED):
        dies = list(enumerate(BOARD.addresses))
        static = json.dumps([{"gpu": i, "bus": {"bdf": a}, "limit": limit} for i, a in dies])
        metric = json.dumps([{"gpu": i, "power": {"socket_power": 90 * i}} for i, _ in dies])
        cap = tmp_path / "cap"
        cap.write_text("500")
        script = f"""
        case "$*" in
          static*) echo '{static}' | sed "s/CAP/$(cat {cap})/g" ;;
          metric*) echo '{metric}' ;;
          "set --gpu 0000:0f:00.0 --power-cap "{spelling})
            shift 4; echo "$*" | sed 's/ *ppt0 *//' > {cap} ;;
          *) {otherwise} ;;
        esac"""
        install_tool(tmp_path, "amd-smi", script)
        driver = AmdSmiLimits(30)
        assert driver.read([BOARD]) == {"module": BoardPower(500, (1, 560), 90)}
        return driver

    return tool


@pytest.mark.parametrize(
    ("limit", "spelling"),
    [(FLAT, "[0-9][0-9][0-9]"), (NESTED, '"ppt0 "[0-9]*'), (NESTED, '[0-9]*" ppt0"')],
)
def test_a_limit_is_set_in_whole_watts_on_the_die_that_has_the_sensor(tool, limit, spelling):
    driver = tool(limit, spelling)
    for watts, whole in ((312.9, 312), (400, 400)):
        driver.set(BOARD, watts)
        assert driver.read([BOARD])["module"].limit_watts == whole


@pytest.mark.parametrize(
    ("answer", "kind", "words"),
    [
        (REJECTED, LimitDenied, "virtual machine"),
        ("echo '[AMDSMI_STATUS_NOT_SUPPORTED] Unable to set'", LimitDenied, "virtual machine"),
        ("echo 'PermissionError: Command requires elevation'; exit 1", LimitDenied, "permission"),
        ("echo '[AMDSMI_STATUS_FILE_ERROR] Unable to set power cap'", LimitFailed, "FILE_ERROR"),
        ("exit 1", LimitFailed, "amd-smi said"),
    ],
)
def test_only_a_lasting_refusal_is_a_denial(tool, answer, kind, words):
    driver = tool(spelling="never", otherwise=answer)
    with pytest.raises(LimitFailed, match=words) as raised:
        driver.set(BOARD, 300)
    assert raised.type is kind


def test_only_root_may_set_a_limit(tool, monkeypatch):
    driver = tool()
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    with pytest.raises(LimitDenied, match="as root"):
        driver.set(BOARD, 500)
