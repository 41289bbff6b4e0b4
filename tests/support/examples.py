"""The files in examples/, and their simulated hall as a running cell."""

from pathlib import Path

from tests.support.waiting import eventually
from wattshed_services.allocator.service import Allocator
from wattshed_services.discovery.service import prepare
from wattshed_services.facility.service import FacilityService
from wattshed_services.files.loading import load_facility

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"
HALL = EXAMPLES / "hall.yaml"
HALL_NODES = 9


async def until_hall_is_heard(client):
    async def heard():
        return sum(node.state == "ready" for node in await client.nodes()) == HALL_NODES

    await eventually(heard, seconds=90)


async def start_hall(start, client):
    """The hall with its budgets, on services in this process. Takes the fixtures of those names."""
    for service in (FacilityService, prepare(cluster=HALL), Allocator):
        await start(service)
    await until_hall_is_heard(client)
    await client.apply(load_facility(HALL))
