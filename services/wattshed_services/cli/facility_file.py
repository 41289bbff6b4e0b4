"""Writes a facility as a file that `facility apply` reads."""

from typing import Any

import msgspec
import yaml

from wattshed.errors import InvalidRequest
from wattshed.messages import Facility
from wattshed.units import check_decimal_point, parse_watts


def as_document(facility: Facility) -> dict[str, Any]:
    """Defaults are written too, so that the file shows the whole policy."""
    fields = {f.encode_name: getattr(facility, f.name) for f in msgspec.structs.fields(facility)}
    last = {key: fields.pop(key) for key in ("budgets", "teams", "holds", "timed_caps")}
    return {"facility": _readable("", msgspec.json.decode(msgspec.json.encode(fields | last)))}


def as_yaml(facility: Facility, *, unicode: bool) -> str:
    return yaml.safe_dump(
        as_document(facility), sort_keys=False, default_flow_style=False, allow_unicode=unicode
    )


def _readable(key: str, value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _readable(name, item) for name, item in value.items()}
    if isinstance(value, list):
        return [_readable(key, item) for item in value]
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if key.endswith("watts"):
        try:
            check_decimal_point(str(value))
        except InvalidRequest:
            return f"{parse_watts(value):.4f}"  # with three decimals, it would be refused
    return value
