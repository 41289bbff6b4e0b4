"""Templates to responses. Every value is escaped: no template marks anything as safe."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlencode

import jinja2
from starlette.responses import HTMLResponse

from wattshed import names, units
from wattshed_services.console import fields, fleet, hall, quotas, timeline


def render(template: str, status: int = 200, **values: Any) -> HTMLResponse:
    return HTMLResponse(_TEMPLATES.get_template(template).render(values), status)


def _link(path: str, kept: Mapping[str, str] | None = None, **query: object) -> str:
    """Names go in the query, as they may hold slashes and dots."""
    given = urlencode({key: value for key, value in {**(kept or {}), **query}.items() if value})
    return f"{path}?{given}" if given else path


def _grouped_milli(milli: int) -> str:
    whole, point, part = units.format_milli(milli).partition(".")
    return f"{int(whole):,}{point}{part}"


def _now() -> datetime:
    return datetime.now(UTC)


def _in_utc(time: datetime) -> str:
    return time.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    auto_reload=False,
    undefined=jinja2.StrictUndefined,
    lstrip_blocks=True,
)
_TEMPLATES.globals.update(
    link=_link,
    now=_now,
    FIELDS=fields.OF_DIALOGS,
    SPANS=timeline.SPANS,
    HIERARCHY=names.HIERARCHY,
    LOCATION=names.LOCATION,
)
_TEMPLATES.filters.update(
    watts=units.format_watts,
    bytes=units.format_bytes,
    seconds=units.format_seconds,
    milli=_grouped_milli,
    amount=lambda amount: _grouped_milli(round(amount * units.MILLI)),
    number="{:,}".format,
    cores="{:g}".format,
    plural=units.counted,
    utc=_in_utc,
    level=names.level_of,
    pdus=names.pdus,
    domain_flags=hall.flags_of,
    bar=hall.bar_of,
    shut=hall.is_shut,
    cause=hall.cause_of,
    entries=hall.entries_of,
    kind=hall.kind_of,
    in_force=hall.is_in_force,
    measures=quotas.measures_of,
    asked=fleet.asked_for,
    node_flags=fleet.node_flags,
    workload_flags=fleet.workload_flags,
    shares=fleet.shares_of,
    unit=fleet.unit_of,
    models=fleet.models_of,
    shards=fleet.shards_of,
    granted=fleet.granted_milli,
)
