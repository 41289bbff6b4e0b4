"""The operator's guide, followed command by command on the hall that it rehearses with."""

import re
import shlex

from tests.support.command import command
from tests.support.examples import EXAMPLES, ROOT, start_hall
from wattshed_services.history.service import HistoryService
from wattshed_services.telemetry.service import Telemetry


async def test_each_command_of_the_guide_does_what_it_says(
    nats_server, start, client, tmp_path, monkeypatch
):
    (tmp_path / "examples").symlink_to(EXAMPLES)
    monkeypatch.chdir(tmp_path)
    await start(Telemetry)
    await start(HistoryService)
    await start_hall(start, client)
    guide = (ROOT / "docs/first-week.md").read_text()
    teams = re.search(r"```yaml\n(.*?)```", guide, re.DOTALL)[1]
    (tmp_path / "facility.yaml").write_text((EXAMPLES / "facility.yaml").read_text() + teams)

    results = [
        (line, await command(nats_server, *shlex.split(line)[1:]))
        for line in guide.splitlines()
        if line.startswith("wattshed ")
    ]

    (refused,) = ((line, done) for line, done in results if done.status)
    assert refused[0].startswith("wattshed place trial")
    assert (refused[1].status, "power_cap" in refused[1].out) == (1, True)
    (warning,) = (done.err for _, done in results if "warning" in done.err)
    assert "the history begins" in warning
    last = {line.removeprefix("wattshed "): done.out for line, done in results}
    assert re.search(r"tune .*the team training may use", last["queue"])
    assert re.search(r"tune .* placed", last["workloads"])
    assert last["explain train"].startswith("train: released")
    assert "training" in last["usage --since 7d"]
    *_, during, after = (done.out for line, done in results if line == "wattshed facility")
    assert ("draining" in during, "drained" in after) == (True, True)
    assert (tmp_path / "hall.backup").exists()
