import json
import runpy

import pytest
import yaml
from jsonschema import Draft202012Validator, ValidationError

import wattshed
from tests.support.examples import EXAMPLES, ROOT, start_hall
from tests.support.waiting import eventually
from wattshed import subjects
from wattshed._transport.bus import decode
from wattshed_services.history.service import HistoryService
from wattshed_services.telemetry.service import Telemetry

PROTO = ROOT / "proto"
GENERATOR = runpy.run_path(PROTO / "generate.py")
KINDS = {GENERATOR["name_of"](kind): kind for kind in GENERATOR["KINDS"]}
SAMPLES = yaml.safe_load((PROTO / "examples.yaml").read_text())


def validate(name, value):
    Draft202012Validator(json.loads((PROTO / f"schemas/{name}.json").read_text())).validate(value)


def test_the_generated_files_are_up_to_date():
    stored = [PROTO / "asyncapi.yaml", *PROTO.glob("schemas/*")]
    texts, wanted = {str(p.relative_to(PROTO)): p.read_text() for p in stored}, GENERATOR["files"]()
    stale = [path for path in sorted({*texts, *wanted}) if texts.get(path) != wanted.get(path)]
    assert not stale, "run `make proto`"


def test_every_subject_is_a_channel_and_every_reference_resolves():
    text = (PROTO / "asyncapi.yaml").read_text()
    document = yaml.safe_load(text)
    wildcards = {"prefix": "wattshed", "node": "*", "domain": "*", "kind": ">"}
    addresses = [channel["address"] for channel in document["channels"].values()]
    assert [address.format(**wildcards) for address in addresses if address] == [
        route.pattern("wattshed") for route in subjects.ROUTES
    ]
    for reference in {part.split("'")[0] for part in text.split("$ref: '#/")[1:]}:
        found = document
        for key in reference.split("/"):
            found = found[key]


@pytest.mark.parametrize("name", KINDS)
def test_each_example_fits_its_schema_and_its_struct(name):
    assert SAMPLES[name]
    for example in SAMPLES[name]:
        validate(name, example)
        decode(json.dumps(example).encode(), KINDS[name])


@pytest.mark.parametrize(
    ("file", "name"),
    [
        ("hall", "ClusterFile"),
        ("facility", "ClusterFile"),
        ("teams", "ClusterFile"),
        ("workloads", "WorkloadFile"),
    ],
)
def test_the_example_files_fit_the_schemas_of_files(file, name):
    validate(name, yaml.safe_load((EXAMPLES / f"{file}.yaml").read_text()))


def test_requests_refuse_unknown_keys_and_replies_may_gain_them():
    validate("Released", {"workload": "w", "released": True, "later": 1})
    with pytest.raises(ValidationError, match="gpu"):
        validate("Workload", {"name": "w", "gpu": 1})


async def test_a_real_cell_answers_each_example_within_the_contract(start, client, connect):
    await start(Telemetry)
    await start(HistoryService)
    await start_hall(start, client)
    await client.place({"name": "once-it-decides", "gpus": 1}, dry_run=True)
    await client.history_page({})
    bus = await connect()
    names = {kind: name for name, kind in KINDS.items()}
    named = {subjects.NODE_READING: (0, "n1"), subjects.DOMAIN_READING: (1, "pdu:r1a")}
    last = (subjects.RELEASE, subjects.REMOVE_NODE, subjects.REMOVE_METER, subjects.RECALL)

    async def is_in_the_history():
        return (await client.history_page({"workload": SAMPLES["WorkloadRef"][0]["name"]})).items

    for route in sorted(subjects.ROUTES, key=lambda route: route in last):
        if route.reply is not subjects.NO_REPLY and route is not subjects.DIAGNOSE:
            which, name = named.get(route, (0, ""))
            request = json.dumps(SAMPLES[names[route.message]][which]).encode()
            if route is subjects.RECALL:
                await eventually(is_in_the_history)
            answer = await bus.ask(route.subject("wattshed", name), request, None, 30)
            validate(names[route.reply], json.loads(answer.data))
    error = await bus.ask(subjects.PLACE.subject("wattshed"), b"{}", None, 30)
    validate("ErrorReply", json.loads(error.data))


def test_the_public_names_are_these():
    """Add a name with care, and never take one away."""
    clients = "BusOptions Client subject_token"
    errors = "Denied InvalidRequest LedgerRewound Unavailable WattshedError"
    requests = (
        "AdoptedCard AdoptedReplica AdoptedShard Adoption Budget Facility Hold Reading Workload"
    )
    requests += " ShardGroup Update"
    decisions = "Decision Event GrantedCard Receipt Rejection Replica Shard"
    power = "CapPreview TimedCap"
    listings = "DomainStatus FacilityStatus HoldPreview MeterStatus NodeStatus"
    queues = "Quota QuotaStatus Team TeamStatus Waiting"
    past = "HistoryQuery PastEvent PowerHistory PowerPoint PowerQuery Usage UsageQuery UsageRow"
    capacity = "CapacityQuery CapacityReport"
    groups = clients, errors, requests, decisions, listings, queues, power, past, capacity
    public = " ".join(groups).split()
    assert sorted(wattshed.__all__) == sorted(public)
    assert [getattr(wattshed, name).__name__ for name in public] == public
