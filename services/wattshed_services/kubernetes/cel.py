"""Evaluates DRA's device selectors, which are CEL with some functions of Kubernetes' own."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import celpy
import msgspec
from celpy import celtypes
from celpy.adapter import json_to_cel

from wattshed.errors import InvalidRequest
from wattshed_services.kubernetes.dra import Device
from wattshed_services.kubernetes.objects import Json, thousandths


def is_selected(expression: str, driver: str, device: Device) -> bool:
    """A run takes milliseconds, so devices that differ only in what it never names share one."""
    seen: Json = {"driver": driver, "attributes": {}, "capacity": {}}
    seen["allowMultipleAllocations"] = device.allow_multiple_allocations
    values = (
        *(("attributes", name, _value(typed)) for name, typed in device.attributes.items()),
        *(("capacity", name, str(thousandths(c.value))) for name, c in device.capacity.items()),
    )
    for part, qualified, value in values:
        domain, _, name = qualified.rpartition("/")
        if name in expression:
            seen[part].setdefault(domain or driver, {})[name] = value
    outcome = _evaluate(expression, msgspec.json.encode(seen))
    if isinstance(outcome, str):
        raise InvalidRequest(
            f"cannot evaluate the device selector {expression[:200]!r}: {outcome}; "
            "check its names, or write it more plainly"
        )
    return outcome


@lru_cache(maxsize=65_536)
def _evaluate(expression: str, device: bytes) -> bool | str:
    """Whether it holds, or what is wrong with it."""
    seen = msgspec.json.decode(device)
    # Kubernetes gives an empty map for a domain that the device does not have.
    for _, domain in re.findall(r"""\[\s*(["'])(.*?)\1\s*\]""", expression):
        seen["attributes"].setdefault(domain, {})
        seen["capacity"].setdefault(domain, {})
    try:
        outcome = _program(expression).evaluate({"device": json_to_cel(seen)})
    except Exception as error:  # any tenant can write one, and the library has many ways to fail
        cause = str(error.args[0]) if error.args else type(error).__name__
        return cause.partition(" (in activation")[0][:200]
    return bool(outcome) if isinstance(outcome, celtypes.BoolType) else "it is not true or false"


@lru_cache(maxsize=256)
def _program(expression: str) -> celpy.Runner:
    environment = celpy.Environment()
    return environment.program(environment.compile(expression), functions=_FUNCTIONS)


def _value(typed: dict[str, Any]) -> Any:
    return _version(typed["version"]) if "version" in typed else next(iter(typed.values()), None)


def _version(text: str) -> str:
    return re.split("[-+]", text)[0]


def _numbers(text: str) -> list[int]:
    """Quantities and versions are held as text: thousandths, and numbers with dots between."""
    return [int(part) for part in text.split(".")]


def _compare(one: str, other: str) -> int:
    return (_numbers(one) > _numbers(other)) - (_numbers(one) < _numbers(other))


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "quantity": lambda text: celtypes.StringType(str(thousandths(str(text)))),
    "semver": lambda text: celtypes.StringType(_version(text)),
    "compareTo": lambda one, other: celtypes.IntType(_compare(one, other)),
    "isGreaterThan": lambda one, other: celtypes.BoolType(_compare(one, other) > 0),
    "isLessThan": lambda one, other: celtypes.BoolType(_compare(one, other) < 0),
    "major": lambda version: celtypes.IntType(_numbers(version)[0]),
    "minor": lambda version: celtypes.IntType(_numbers(version)[1]),
    "patch": lambda version: celtypes.IntType(_numbers(version)[2]),
    "lowerAscii": lambda text: celtypes.StringType(text.lower()),
    "upperAscii": lambda text: celtypes.StringType(text.upper()),
}
