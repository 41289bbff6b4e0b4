import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta

from tests.support.processes import clean_environment

SCRIPT = """
import logging
from wattshed_services.runtime import logs
from wattshed._transport import traces

logs.configure("probe")
log = logs.get_logger("probe")
log.debug("hidden")
with traces.working("work"), logs.together():
    log.info("first", name="two\\nlines \\x1b[31m")
    log.warning("second", odd=object)
try:
    1 / 0
except ZeroDivisionError:
    log.exception("third")
logging.getLogger("library").warning("fourth")
"""


def run(**settings):
    argv, env = [sys.executable, "-c", SCRIPT], clean_environment(**settings)
    return subprocess.run(argv, env=env, capture_output=True, text=True, check=True).stderr


def test_each_line_is_json_with_its_level_time_service_and_trace():
    lines = first, second, third, fourth = [json.loads(line) for line in run().splitlines()]
    assert [line["level"] for line in lines] == ["info", "warning", "error", "warning"]
    assert {line["service"] for line in lines} == {"probe"}
    assert datetime.now(UTC) - datetime.fromisoformat(first["timestamp"]) < timedelta(hours=0.2)
    assert first["trace_id"] == second["trace_id"] != third["trace_id"]
    assert "ZeroDivisionError" in third["exception"]
    assert (fourth["logger"], fourth["text"]) == ("library", "fourth")


def test_in_text_a_users_words_cannot_break_a_line_or_colour_it():
    first, second, *_ = run(WATTSHED_LOG_FORMAT="text").splitlines()
    assert r"name='two\nlines \x1b[31m'" in first
    assert "second" in second
