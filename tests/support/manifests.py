"""Kubernetes objects as plain data."""

GATE = "wattshed.io/placement"
DRIVER = "gpu.nvidia.com"


def node(name, gpus=8, labels=None, **room):
    room = {"cpu": "64", "memory": "512Gi", "pods": "110", "nvidia.com/gpu": str(gpus)} | room
    ready = {"type": "Ready", "status": "True"}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name} | (labels or {})},
        "status": {"capacity": room, "allocatable": room, "conditions": [ready]},
    }


def template(app, gpus=0, *, gated=True, say=None, gang=None, limits=None, **spec):
    """`say` holds annotations, less `wattshed.io/`. A `gang` is its name and size."""
    limits = ({"nvidia.com/gpu": str(gpus)} if gpus else {}) | (limits or {})
    labels, say = {"app": app}, dict(say or {})
    if gang:
        labels["wattshed.io/gang"], say["gang-size"] = gang[0], str(gang[1])
    container = {"name": "main", "image": "none", "resources": {"limits": limits}}
    return {
        "metadata": {
            "labels": labels,
            "annotations": {f"wattshed.io/{key}": value for key, value in say.items()},
        },
        "spec": {"containers": [container], "schedulingGates": [{"name": GATE}] * gated} | spec,
    }


def pod(name, gpus=0, *, app=None, **more):
    made = template(app or name, gpus, **more)
    made["metadata"]["name"] = name
    return {"apiVersion": "v1", "kind": "Pod"} | made


def deployment(name, replicas, gpus=0, **more):
    selector = {"matchLabels": {"app": name}}
    spec = {"replicas": replicas, "selector": selector, "template": template(name, gpus, **more)}
    return named("apps/v1", "Deployment", name, spec=spec)


def job(name, size, gpus, **more):
    """An Indexed Job whose pods are one gang."""
    pods = template(name, gpus, gang=(name, size), restartPolicy="Never", **more)
    spec = {"completionMode": "Indexed", "completions": size, "parallelism": size, "template": pods}
    return named("batch/v1", "Job", name, spec=spec)


def named(version, kind, name, **fields):
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}} | fields


def dra(kind, name, **spec):
    return named("resource.k8s.io/v1", kind, name, spec=spec)


def selectors(*expressions):
    return [{"cel": {"expression": expression}} for expression in expressions]


def device_class(name=DRIVER, kind="gpu", **spec):
    rule = f"device.driver == '{DRIVER}' && device.attributes['{DRIVER}'].type == '{kind}'"
    return dra("DeviceClass", name, selectors=selectors(rule), **spec)


def device(name, uuid, model="NVIDIA H100 80GB HBM3", memory="80Gi", **texts):
    texts = {"type": "gpu", "uuid": uuid, "productName": model} | texts
    attributes = {key: {"string": text} for key, text in texts.items()}
    return {"name": name, "attributes": attributes, "capacity": {"memory": {"value": memory}}}


def resource_slice(node, count=4, devices=None, generation=1, **traits):
    devices = devices or [device(f"gpu-{i}", f"GPU-{node}-{i}", **traits) for i in range(count)]
    pool = {"name": node, "generation": generation, "resourceSliceCount": 1}
    return dra("ResourceSlice", node, driver=DRIVER, nodeName=node, pool=pool, devices=devices)


def gpu_requests(count, *expressions, **more):
    exactly = {"deviceClassName": DRIVER, "count": count, "selectors": selectors(*expressions)}
    return {"requests": [{"name": "gpus", "exactly": exactly}]} | more
