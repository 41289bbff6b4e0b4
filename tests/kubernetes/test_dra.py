import pytest

from tests.support.kubernetes import collection
from tests.support.manifests import (
    DRIVER,
    deployment,
    device,
    device_class,
    dra,
    gpu_requests,
    pod,
    resource_slice,
)
from tests.support.waiting import eventually

pytestmark = pytest.mark.kubernetes

CLAIMS = collection("resource.k8s.io/v1", "ResourceClaim")


def claim_template(name, devices):
    return dra("ResourceClaimTemplate", name, spec={"devices": devices})


def using(name, key="resourceClaimTemplateName"):
    return {"resourceClaims": [{"name": "gpus", key: name}]}


def opaque(**parameters):
    return {"opaque": {"driver": DRIVER, "parameters": parameters}}


async def allocated(kube):
    """By pod: the UUIDs in its claims. A shared claim is its first pod's."""
    found = {}
    for claim in (await kube.get(CLAIMS))["items"]:
        results = claim["status"].get("allocation", {}).get("devices", {}).get("results", ())
        uuids = sorted(f"GPU-{one['pool']}-{one['device'][4:]}" for one in results)
        users = sorted(user["name"] for user in claim["status"].get("reservedFor", ()))
        found |= dict.fromkeys(users[:1], uuids)
    return found


async def agree(site, kube, count):
    """Waits until so many pods have just the cards that are booked for them."""

    async def is_so():
        booked = {
            d.workload.removeprefix("default/"): sorted(c.id for s in r.shards for c in s.gpus)
            for d in await site.client.workloads()
            for r in d.replicas
        }
        holding = {name: cards for name, cards in booked.items() if cards}
        return len(holding) == count and holding == await allocated(kube) and holding

    cards = [card for held in (await eventually(is_so)).values() for card in held]
    assert len(cards) == len(set(cards))


async def test_claims_get_the_very_cards_that_were_granted_within_the_cap(site, kube):
    await site.racks(cards=4, gpus=0)
    await kube.create(device_class(config=[opaque(sharing="none")]))
    await kube.create(*(resource_slice(f"n{number}") for number in range(4)))
    await kube.create(claim_template("two", gpu_requests(2, config=[opaque(mode="mine")])))
    front = await site.front_end()
    await kube.create(deployment("web", 5, **using("two")))
    running = await kube.running("web", 4)
    await kube.told("web", "kW")
    await agree(site, kube, 4)

    claim = next(one for one in (await kube.get(CLAIMS))["items"] if one["status"])
    assert claim["status"]["allocation"]["devices"]["config"] == [
        {"source": "FromClass", "requests": ["gpus"]} | opaque(sharing="none"),
        {"source": "FromClaim"} | opaque(mode="mine"),
    ]
    await kube.delete_pod(gone := next(iter(running)))
    assert gone not in await kube.running("web", 4)
    await agree(site, kube, 4)
    assert (front.counts["allocated"], front.counts["adopted"]) == (5, 0)


async def test_selectors_choose_the_node_the_model_and_the_slice(site, kube):
    for name in ("n0", "n1", "n2"):
        await kube.add_node(name, "r0", gpus=0)
    small = [device(f"gpu-{i}", f"GPU-n1-{i}", "NVIDIA L4", "24Gi") for i in range(2)]
    cut = {"type": "mig", "profile": "1g.10gb", "parentUUID": "GPU-board"}
    slices = [device(f"gpu-{i}", f"GPU-n2-{i}", memory="10Gi", **cut) for i in range(2)]
    of_mig = gpu_requests(1)
    of_mig["requests"][0]["exactly"]["deviceClassName"] = "mig.nvidia.com"
    own = f"device.attributes['{DRIVER}']"
    is_large = f"device.capacity['{DRIVER}'].memory.compareTo(quantity('40Gi')) >= 0"
    await kube.create(
        *(device_class(), device_class("mig.nvidia.com", "mig")),
        resource_slice("n0", 1, model="NVIDIA L4", memory="24Gi"),
        resource_slice("n1", devices=[*small, device("gpu-2", "GPU-n1-2")]),
        resource_slice("n2", devices=slices),
        claim_template("large", gpu_requests(1, is_large)),
        claim_template("none", gpu_requests(1, f"{own}.productName.lowerAscii().matches('b200')")),
        claim_template("wrong", gpu_requests(1, f"{own}.colour == 'red'")),
        claim_template("slice", of_mig),
    )
    await site.front_end()
    await kube.create(*(pod(name, **using(name)) for name in ("large", "none", "wrong", "slice")))
    await kube.running("large", 1, on=["n1"])
    await kube.running("slice", 1, on=["n2"])
    await agree(site, kube, 2)
    assert (await allocated(kube))["large"] == ["GPU-n1-2"]
    await kube.told("none", "3 nodes with too few devices that match its request gpus")
    await kube.told("wrong", "cannot evaluate the device selector")


async def test_what_the_scheduler_allocates_is_booked_on_its_exact_cards(site, kube):
    await kube.add_node("n0", "r0", gpus=0)
    alike = [{"matchAttribute": f"{DRIVER}/productName"}]
    await kube.create(
        *(device_class(), resource_slice("n0", 6)),
        claim_template(
            "last", gpu_requests(1, f"device.attributes['{DRIVER}'].uuid.endsWith('5')")
        ),
        claim_template("alike", gpu_requests(2, constraints=alike)),
        claim_template("one", gpu_requests(1)),
        dra("ResourceClaim", "shared", devices=gpu_requests(2)),
        pod("ungated", gated=False, **using("one")),
    )
    await kube.running("ungated", 1)
    await site.front_end()
    await kube.create(pod("last", **using("last")))
    await kube.running("last", 1)
    await kube.create(pod("alike", **using("alike")))
    await kube.create(*(pod(n, app="pair", **using("shared", "resourceClaimName")) for n in "ab"))
    await kube.running("alike", 1)
    await kube.running("pair", 2)
    await agree(site, kube, 4)
    await kube.delete_pod("a")
    cards = {"ungated": 1, "last": 1, "alike": 2, "b": 2}
    await site.books({f"default/{name}": [("n0", count)] for name, count in cards.items()})
    await agree(site, kube, 4)
