"""Usage, and its file."""

import csv
import html
import io
import re
from datetime import UTC, datetime

import pytest

from tests.support.console import MARKUP, text_of
from tests.support.waiting import eventually
from wattshed import Reading
from wattshed_services.telemetry.service import Telemetry


def link_in(response, attribute):
    return html.unescape(re.search(rf'{attribute}[^>]* href="(.*?)"', response.text)[1])


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


async def test_the_table_and_the_file_tell_the_same(history, tab, client, start):
    await (await start(Telemetry)).ready.wait()
    await client.apply({"teams": {MARKUP: {}, "=1+1": {}}})
    await client.place({"name": "a", "gpus": 8, "team": MARKUP, "user": "ann", "nodes": ["n1"]})
    await client.place({"name": "b", "gpus": 1, "team": "=1+1", "nodes": ["n9"]})
    await client.push(Reading(domain="rack:r1", watts="9kW"))

    async def is_measured():
        rows = (await client.usage({"since": "2020-01-01T00:00:00Z"})).rows
        return any(row.team == MARKUP and row.measured_kwh > 0.001 for row in rows)

    async def is_settled():
        """Once a later sample has ended, the figures of what was released no longer move."""
        return (await client.power_history({"domain": "rack:r1", "since": released})).points[1:]

    await eventually(is_measured)
    for name in "ab":
        await client.release(name)
    released = datetime.now(UTC)
    await eventually(is_settled)
    await tab.visit(f"{tab.home}/usage")
    # In one step, as the page moves on.
    table, file = await tab.js("""(async () => [
        [...document.querySelectorAll('#usage tbody tr')].map(
            row => [...row.cells].map(cell => cell.innerText.split('\\n')[0].trim())),
        await (await fetch(document.querySelector('#csv').href)).text(),
    ])()""")
    rows = rows_of(file)
    assert [row[0] for row in table] == [MARKUP, "=1+1", "Idle", "Total"]
    assert [row["team"] for row in rows] == [MARKUP, "'=1+1", "(idle)"]
    for column, name in enumerate(("gpu_hours", "kwh", "measured_kwh", "planned_kwh"), 1):
        *shown, total = (float(row[column]) for row in table)
        assert shown[:2] == pytest.approx([float(row[name]) for row in rows[:2]], abs=0.0006)
        assert total == pytest.approx(sum(shown), abs=0.002)
    assert float(table[0][3]) > 0
    assert float(table[1][3]) == 0
    assert await tab.js("document.images.length") == 1  # the logo

    assert not await tab.js("filter.level.checkVisibility()")
    await tab.js("filter.by.focus()")
    await tab.press("ArrowDown")
    await tab.until_shown("#usage tbody", "ann")
    await tab.press("ArrowDown", "ArrowDown")
    await tab.until_shown("#usage tbody", "rack:r1")
    assert await tab.js("filter.level.checkVisibility()")


async def test_every_page_has_the_total_of_all_and_the_file_has_every_row(history, web, client):
    for number in range(60):
        await client.place({"name": f"w{number}", "gpus": 0.5})

    async def has_all():
        usage = await client.usage({"since": "2020-01-01T00:00:00Z", "by": "workload"})
        return len(usage.rows) == 61 and sum(row.gpu_hours for row in usage.rows) > 0.005

    await eventually(has_all)
    first = await web.get("/usage?by=workload")
    second = await web.get(link_in(first, 'rel="next"'))
    file = await web.get(link_in(second, 'id="csv"'))

    names = re.findall(r"/workload\?name=(\w+)", first.text + second.text)
    rows = rows_of(file.text)
    assert sorted(names) == sorted(f"w{number}" for number in range(60))
    assert sorted(row["workload"] for row in rows) == sorted([*names, "(idle)"])
    assert file.headers["content-disposition"].startswith('attachment; filename="usage-by-workload')
    for page in (first, second):
        total = re.search(r"Total of all pages (\S+)", text_of(page))[1]
        assert float(total) == pytest.approx(sum(float(r["gpu_hours"]) for r in rows), abs=0.001)

    assert "Nothing was used" in text_of(await web.get("/usage?since=3d&until=2d"))
    for path in ("/usage", "/usage.csv"):
        response = await web.get(path, params={"by": "rack"})
        assert response.status_code == 422
        assert "By: cannot be 'rack'; choose one of team, user," in text_of(response)
