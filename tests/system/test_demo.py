import subprocess
import sys

from tests.support.examples import EXAMPLES
from tests.support.processes import clean_environment, free_port


def test_the_demo_tells_its_story_on_its_own_bus_and_cleans_up(tmp_path):
    env = clean_environment(TMPDIR=str(tmp_path), WATTSHED_NATS=f"127.0.0.1:{free_port()}")
    done = subprocess.run(
        [sys.executable, EXAMPLES / "demo.py"], capture_output=True, text=True, env=env
    )
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    assert done.stdout.index("train: refused") < done.stdout.index("train: accepted")
    assert done.stdout.index("urgent: waiting") < done.stdout.index("urgent: accepted")
    assert "would be met" in done.stdout
    assert "Your turn" in done.stdout
    assert not list(tmp_path.iterdir())
