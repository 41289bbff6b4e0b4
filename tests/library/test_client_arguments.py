"""`Client` takes a plain dict wherever it takes a message."""

from types import MappingProxyType

import msgspec
import pytest

from tests.support.examples import HALL, until_hall_is_heard
from tests.support.waiting import eventually
from wattshed import Client, Hold, InvalidRequest
from wattshed_services.allocator.service import Allocator
from wattshed_services.discovery.service import prepare as discovery
from wattshed_services.facility.service import FacilityService
from wattshed_services.telemetry.service import prepare as telemetry


@pytest.fixture
async def cell(start, client):
    for service in (discovery(cluster=HALL), telemetry(None), FacilityService, Allocator):
        await start(service)
    await until_hall_is_heard(client)


def as_json(decision):
    return msgspec.json.decode(msgspec.json.encode(decision))


async def test_an_operator_needs_no_message_class(cell, client):
    facility = {"budgets": {"rack:r1": {"cap-watts": "30 kW"}}}
    assert (await client.apply(facility, dry_run=True)).changes
    assert (await client.apply(facility)).confirmed
    assert list((await client.export()).budgets) == ["rack:r1"]

    hold = {"domain": "rack:r1", "reason": "fans", "until": "2099-01-01T00:00:00Z"}
    assert await client.preview(hold) == await client.preview(msgspec.convert(hold, Hold))
    assert (await client.hold(MappingProxyType(hold))).confirmed
    assert "rack:r1" in [d.domain for d in (await client.facility()).domains if d.held]

    await client.push({"domain": "rack:r1", "watts": "2 kW"})
    assert [meter.watts for meter in await eventually(client.meters)] == [2000]


async def test_a_decision_that_was_stored_as_json_still_names_its_placement(cell, client):
    adoption = {"name": "a", "node": "n1", "cpus": 1}
    stored = as_json(await client.adopt(adoption))
    assert (await client.release(stored)).released

    namesake = as_json(await client.place({"name": "a", "gpus": 1}))
    assert not (await client.release(stored)).released
    assert len((await client.scale(namesake, 2)).replicas) == 2
    ready = await client.ready({"workload": "a", "uid": namesake["uid"]})
    assert [replica.state for replica in ready.replicas] == ["ready", "ready"]


@pytest.mark.parametrize(
    ("method", "given", "said"),
    [
        ("place", {"name": "a", "gpu": 1}, "unknown key 'gpu'; did you mean gpus"),
        ("adopt", {"nmae": "a"}, "unknown key 'nmae'; did you mean name"),
        ("hold", {"domain": "rack:r1", "drian": True}, "did you mean drain"),
        ("preview", {"reason": "fans"}, "domain is missing; add it"),
        ("apply", {"margin": "wide"}, "margin: got 'wide'; give a number"),
        ("push", {"node": "n1", "wats": 5}, "did you mean watts"),
        ("set_caps", ["rack:r1"], "caps: got a list; give keys with values"),
        ("label", {"n1": "r1"}, "nodes.n1: got 'r1'; give keys with values"),
        ("hold", "rack:r1", "got str; give Hold or a dict"),
        ("place", Hold("rack:r1"), "got Hold; give Workload or a dict"),
        ("renew", {"name": "a", "gpus": 1}, "this dict is not a decision; give the workload's"),
        ("ready", None, "is not a decision"),
        ("replace", {"workload": "a"}, "the decision: uid is missing"),
        ("stopped", {"workload": "a", "uid": None}, "'a' is not placed"),
    ],
)
async def test_a_wrong_argument_is_bad_input_before_anything_is_sent(method, given, said):
    with pytest.raises(InvalidRequest, match=said):
        await getattr(Client(timeout=0), method)(given)
