"""What the forms send: changes, which need the token, and dry runs, which change nothing."""

import re
import secrets
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qsl

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from wattshed import Denied, Hold, InvalidRequest, Receipt, WattshedError, Workload
from wattshed._input.strict import convert
from wattshed.messages import HoldRef, Labels
from wattshed.messages._base import checked
from wattshed.names import LOCATION
from wattshed.units import counted, parse_seconds
from wattshed_services.console.access import Access
from wattshed_services.console.cell import Cell
from wattshed_services.console.rendering import render
from wattshed_services.console.settings import TOKEN_VARIABLE
from wattshed_services.runtime.logs import get_logger

log = get_logger(__name__)

Form = dict[str, str]

_BODY_BYTES = 64 << 10


async def _hold(cell: Cell, form: Form) -> Response:
    hold = _hold_in(form)
    async with cell.asking() as client:
        receipt = await client.hold(hold)
    kind = "drain" if hold.drain else "hold"
    later = ", to start later" if hold.start else ""
    return _receipt(f"Put a {kind} on {hold.domain}{later}", receipt)


async def _preview(cell: Cell, form: Form) -> Response:
    hold = _hold_in(form)
    async with cell.asking() as client:
        return render("answers/preview.html", preview=await client.preview(hold))


async def _release(cell: Cell, form: Form) -> Response:
    ref = HoldRef(form.get("domain", ""), form.get("id") or None)
    async with cell.asking() as client:
        receipt = await client.lift(ref.domain, ref.id)
    if not receipt.holds:
        raise InvalidRequest(f"{ref.domain} has no {'such hold' if ref.id else 'hold of its own'}")
    caps = sum(hold.is_cap for hold in receipt.holds)
    if ref.id:
        text = f"Released a {'timed cap' if caps else 'hold'} on {ref.domain}"
    else:
        lifted = f", and lifted {counted(caps, 'timed cap')}" if caps else ""
        text = f"Released {ref.domain}{lifted}"
    if any(hold.source == "file" for hold in receipt.holds):
        text += "; applying the same file again brings its holds back"
    return _receipt(text, receipt)


async def _locate(cell: Cell, form: Form) -> Response:
    # Only what was edited: the rest may be the agent's, or have changed since the form opened.
    edited = {key: form[key] for key in LOCATION if key in form}
    edited = {key: value for key, value in edited.items() if value != form.get(f"was_{key}")}
    if not edited:
        raise InvalidRequest("nothing was changed; edit a field first")
    node = form.get("node", "")
    labels = Labels({node: edited})
    async with cell.asking() as client:
        return _receipt(f"Set the {', '.join(edited)} of {node}", await client.label(labels.nodes))


async def _dry_run(cell: Cell, form: Form) -> Response:
    workload = _workload_in(form)
    async with cell.asking() as client:
        return render("answers/dry_run.html", decision=await client.place(workload, dry_run=True))


def _hold_in(form: Form) -> Hold:
    """Its times are durations, which mean the same in every time zone."""

    def after(time: datetime, key: str) -> datetime | None:
        if not form.get(key):
            return None
        return time + timedelta(seconds=checked(key, parse_seconds, form[key]))

    now = datetime.now(UTC).replace(microsecond=0)
    start = after(now, "starts_in")
    return Hold(
        domain=form.get("domain", ""),
        reason=form.get("reason", ""),
        drain=form.get("kind") == "drain",
        who=form.get("who") or "console",
        start=start,
        end=after(start or now, "lasts"),
    )


def _workload_in(form: Form) -> Workload:
    spec: dict[str, object] = {key: value for key, value in form.items() if value}
    spec["name"] = f"dry-run-{secrets.token_hex(4)}"  # a placed workload's name would conflict
    if models := form.get("gpu_models"):
        spec["gpu_models"] = [model.strip() for model in models.split(",") if model.strip()]
    if selector := form.get("selector"):
        # A comma that no `key=` follows is part of a value, as in pdu=a,b.
        pairs = [pair.partition("=") for pair in re.split(r",(?=[^,=]*=)", selector)]
        if not all(key and equals for key, equals, _ in pairs):
            raise InvalidRequest("selector: write key=value, with commas between several")
        spec["selector"] = {key: value for key, _, value in pairs}
    return convert(spec, Workload)


def _receipt(text: str, receipt: Receipt) -> Response:
    log.info("changed", change=text, revision=receipt.revision, confirmed=receipt.confirmed)
    status = 200 if receipt.confirmed else 202
    return render("answers/receipt.html", status, text=text, receipt=receipt)


async def _form_in(request: Request) -> Form:
    body = b""
    async for chunk in request.stream():
        body += chunk
        if len(body) > _BODY_BYTES:
            raise InvalidRequest(f"the form is over {_BODY_BYTES:,} bytes; shorten it")
    try:
        fields = parse_qsl(body.decode(), keep_blank_values=True, errors="strict")
    except UnicodeError:
        raise InvalidRequest("the form is not UTF-8; send it from the console's page") from None
    return {key: value.strip() for key, value in fields}


def _failure(text: str, status: int) -> Response:
    return render("answers/failure.html", status, text=text)


def _without_token(access: Access) -> Response:
    if not access.token:
        return _failure(f"This console is read-only: start it with {TOKEN_VARIABLE} set.", 403)
    refusal = _failure("The token is missing or wrong, so nothing was changed.", 401)
    refusal.headers["WWW-Authenticate"] = "Bearer"
    return refusal


def _route(path: str, act: Callable[[Cell, Form], Awaitable[Response]], *, changes: bool) -> Route:
    async def endpoint(request: Request) -> Response:
        cell: Cell = request.app.state.cell
        access: Access = request.app.state.access
        if changes and not access.allows_changes(request.headers):
            return _without_token(access)
        try:
            return await act(cell, await _form_in(request))
        except ClientDisconnect:
            return Response(status_code=400)
        except (InvalidRequest, Denied) as error:
            return _failure(error.message, 403 if isinstance(error, Denied) else 422)
        except WattshedError as error:
            doubt = " The change may still have been stored: look before you repeat it."
            return _failure(f"No answer ({error.message}).{doubt if changes else ''}", 503)
        finally:
            if changes:
                cell.expire()

    return Route(path, endpoint, methods=["POST"])


ROUTES = [
    _route("/hold", _hold, changes=True),
    _route("/release", _release, changes=True),
    _route("/location", _locate, changes=True),
    _route("/preview", _preview, changes=False),
    _route("/dry-run", _dry_run, changes=False),
]
