"""Reads the arguments of `Client`'s methods, which are messages or plain dicts."""

from collections.abc import Mapping
from typing import TypeVar

import msgspec

from wattshed._input.strict import convert
from wattshed.errors import InvalidRequest
from wattshed.messages import Adoption, Decision
from wattshed.messages._base import Report

Message = TypeVar("Message", bound=msgspec.Struct)


class _Identity(Report):
    """The keys of a decision that say which placement it is."""

    workload: str
    uid: str | None


def as_message(given: object, kind: type[Message]) -> Message:
    """A dict has the keys of the message's JSON, and is read as strictly as a file."""
    if isinstance(given, kind):
        return given
    if not isinstance(given, Mapping):
        raise InvalidRequest(f"got {type(given).__name__}; give {kind.__name__} or a dict")
    return convert(dict(given), kind)


def name_and_uid(decision: object) -> tuple[str, str | None]:
    if not isinstance(decision, Decision):
        if not isinstance(decision, Mapping) or "workload" not in decision:
            raise InvalidRequest(
                f"this {type(decision).__name__} is not a decision; "
                "give the workload's name, or the decision that `place` returned"
            )
        decision = convert(dict(decision), _Identity, "the decision")
    return decision.workload, decision.uid


def as_adoption(given: object) -> Adoption:
    """An adoption, or a decision as a listing or a watch gave it."""
    if isinstance(given, Mapping) and "workload" in given:
        try:
            given = msgspec.convert(given, Decision)
        except msgspec.ValidationError as error:
            raise InvalidRequest(
                f"is no workload as `wattshed workloads -o json` prints one ({error})"
            ) from None
    return Adoption.of(given) if isinstance(given, Decision) else as_message(given, Adoption)
