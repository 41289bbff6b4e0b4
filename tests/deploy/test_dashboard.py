"""The Grafana dashboard's queries, on a real Prometheus that scrapes a real allocator."""

import json
import math
import re
import shutil
from string import Template

import httpx2
import psutil
import pytest
from msgspec.structs import replace

from tests.support.examples import HALL, ROOT, until_hall_is_heard
from tests.support.processes import Process
from tests.support.waiting import eventually
from wattshed import Reading, subjects
from wattshed.messages import Draws, Quota, Team
from wattshed_services.discovery.service import prepare
from wattshed_services.facility.service import FacilityService
from wattshed_services.files.loading import load_facility

DASHBOARD = json.loads((ROOT / "deploy/grafana/hall.json").read_text())
VARIABLES = {variable["name"]: variable for variable in DASHBOARD["templating"]["list"]}
QUERIES = [target["expr"] for panel in DASHBOARD["panels"] for target in panel.get("targets", ())]


async def port_of(process):
    """The one that the kernel gave it."""

    def listening():
        assert process.child.poll() is None, process.output()
        sockets = psutil.Process(process.child.pid).net_connections()
        return [one.laddr.port for one in sockets if one.status == psutil.CONN_LISTEN]

    return (await eventually(listening, seconds=90))[0]


@pytest.fixture
async def prometheus(spawn, tmp_path):
    """Asks the API of a Prometheus that scrapes an allocator as the job `cell`."""
    if not shutil.which("prometheus"):
        pytest.skip("prometheus is not on the PATH")
    allocator = await port_of(spawn("serve", "allocator", "--monitor", "127.0.0.1:0"))
    job = {"job_name": "cell", "static_configs": [{"targets": [f"127.0.0.1:{allocator}"]}]}
    config = tmp_path / "prometheus.yaml"
    config.write_text(json.dumps({"global": {"scrape_interval": "1s"}, "scrape_configs": [job]}))
    flags = f"--config.file={config}", f"--storage.tsdb.path={tmp_path / 'data'}"
    argv = ["prometheus", *flags, "--web.listen-address=127.0.0.1:0"]
    server = Process(argv, tmp_path / "prometheus.log").start()
    try:
        url = f"http://127.0.0.1:{await port_of(server)}/api/v1/"
        async with httpx2.AsyncClient(base_url=url, trust_env=False, timeout=60) as http:

            async def ask(path, **parameters):
                reply = await http.get(path, params=parameters)
                assert reply.status_code in (200, 503), f"{parameters}: {reply.text}"
                return reply.json()["data"] if reply.is_success else None  # 503 while it starts

            yield ask
    finally:
        server.kill()


async def test_every_query_of_the_dashboard_returns_data(prometheus, start, client, bus):
    await start(FacilityService)
    await start(prepare(cluster=HALL))
    await until_hall_is_heard(client)
    teams = {"red": Team(guarantee=Quota(gpus=16), limit=Quota(gpus=32, watts="20kW"))}
    await client.apply(replace(load_facility(HALL), teams=teams, measured_fresh="1h"))
    assert (await client.place({"name": "a", "gpus": 8, "team": "red"})).accepted
    await bus.request(subjects.DRAW, Draws((Reading(domain="rack:r1", watts=2e3).draw(),)), "", 30)

    metric, label = re.fullmatch(r"label_values\((.+), (.+)\)", VARIABLES["job"]["query"]).groups()
    jobs = await eventually(lambda: prometheus(f"label/{label}/values", **{"match[]": metric}), 90)
    assert jobs == ["cell"]
    chosen = {"job": "cell", "level": VARIABLES["level"]["current"]["value"]}

    async def values(query):
        text = Template(query).substitute(chosen, __rate_interval="5m")
        numbers = (float(s["value"][1]) for s in (await prometheus("query", query=text))["result"])
        return [number for number in numbers if math.isfinite(number)]

    empty = set(QUERIES)

    async def all_have_data():
        await client.place({"name": "b", "gpus": 1}, dry_run=True)  # so that rates are above 0
        empty.difference_update([query for query in empty if await values(query)])
        return not empty

    assert len(empty) > 20
    try:
        await eventually(all_have_data, seconds=60)
    finally:
        assert not empty

    async def counts_the_hall():
        # Each rack has room for 15 cards of its 24.
        states = ("used", "free", "stranded")
        return [await values(f'wattshed_gpus{{state="{s}"}}') for s in states] == [[8], [37], [27]]

    await eventually(counts_the_hall)
