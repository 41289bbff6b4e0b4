"""Reads a pod's `wattshed.io/` annotations."""

import re
from collections.abc import Sequence
from functools import lru_cache

from wattshed import Workload, limits
from wattshed._input.strict import convert, plain_key, suggest
from wattshed.errors import InvalidRequest
from wattshed_services.kubernetes.objects import PREFIX, Json
from wattshed_services.kubernetes.pods import GANG, GRANT, Pod

OF_A_POD = ("watts", "gpu_models", "gpu_memory", "mix_models")
_OF_A_WORKLOAD = (
    *("team", "user", "time_limit", "preemptible", "min_gpu_watts"),
    *("break_first", "keep_within", "shards_per_node"),
)
_GANG_SIZE = "gang_size"
_KEYS = (*OF_A_POD, *_OF_A_WORKLOAD)


def of_pod(pod: Pod) -> Json:
    """Its checked values by their keys in a spec. A label will do in place of an annotation."""
    values: Json = {}
    if GANG in pod.metadata.annotations and not pod.gang:
        raise InvalidRequest(f"{GANG} must be a label; move it from the annotations")
    for name, text in (pod.metadata.labels | pod.metadata.annotations).items():
        if not name.startswith(PREFIX) or name in (GANG, GRANT):
            continue
        key = plain_key(name.removeprefix(PREFIX))
        if key == _GANG_SIZE:
            values[key] = _gang_size(pod, text)
        elif key in _KEYS:
            values[key] = _value(key, text)
        else:
            known = (one.replace("_", "-") for one in (*_KEYS, _GANG_SIZE, "gang"))
            hint = suggest(name.removeprefix(PREFIX), known)
            if key == "priority":
                hint = "give the pod a priorityClassName"
            raise InvalidRequest(f"{name} is not one of Wattshed's keys; {hint}")
    return values


def of_workload(pods: Sequence[Pod]) -> Json:
    """What the members of a gang say of it as a whole. One may speak for all."""
    values: Json = {}
    said_by: dict[str, str] = {}
    for pod in pods:
        try:
            own = of_pod(pod)
        except InvalidRequest as error:
            where = f"{pod.metadata.name}: " * (len(pods) > 1)
            raise InvalidRequest(where + error.message) from None
        for key in own.keys() - OF_A_POD:
            first = said_by.setdefault(key, pod.metadata.name)
            if values.setdefault(key, own[key]) != own[key]:
                raise InvalidRequest(
                    f"{first} and {pod.metadata.name} differ in {_name(key)}; "
                    "give a gang's pods the same"
                )
    return values


def gang_size(pods: Sequence[Pod]) -> int:
    if (size := of_workload(pods).get(_GANG_SIZE)) is None:
        raise InvalidRequest(
            f"{GANG} needs the annotation {_name(_GANG_SIZE)}; give the number of its pods"
        )
    return int(size)


@lru_cache(maxsize=1024)
def _value(key: str, text: str) -> object:
    try:
        if not text.strip():
            raise InvalidRequest("is empty; give a value, or remove it")
        return getattr(convert({"name": "pod", "gpus": 1, key: text.strip()}, Workload), key)
    except InvalidRequest as error:
        raise InvalidRequest(f"{_name(key)}: {error.message.removeprefix(f'{key}: ')}") from None


def _gang_size(pod: Pod, text: str) -> int:
    name = _name(_GANG_SIZE)
    if not pod.gang:
        raise InvalidRequest(f"{name} needs the label {GANG}; give the gang a name")
    if not (re.fullmatch("[0-9]{1,9}", text.strip()) and 1 <= int(text) <= limits.SHARDS):
        raise InvalidRequest(f"{name}: cannot use {text[:40]!r}; give 1 to {limits.SHARDS} pods")
    return int(text)


def _name(key: str) -> str:
    return PREFIX + key.replace("_", "-")
