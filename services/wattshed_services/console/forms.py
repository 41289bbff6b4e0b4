"""Receives the forms: changes, which need the token, and previews, which change nothing."""

from collections.abc import Awaitable, Callable, Collection
from urllib.parse import parse_qsl

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from wattshed import Denied, InvalidRequest, WattshedError
from wattshed_services.console import capacity, changes, fields
from wattshed_services.console.access import Access
from wattshed_services.console.cell import Cell, Overloaded
from wattshed_services.console.freshness import Trouble
from wattshed_services.console.rendering import render
from wattshed_services.console.requests import Form, cap_in, hold_in, workload_in
from wattshed_services.console.settings import TOKEN_VARIABLE
from wattshed_services.console.visit import View

_BODY_BYTES = 64 << 10
_DIALOG_FIELDS = fields.OF_DIALOGS.values()
_CAP_FIELDS = (*_DIALOG_FIELDS, fields.OF_DIALOGS["level"]._replace(key="percent"))


async def _preview(cell: Cell, form: Form) -> View:
    hold = hold_in(form)
    async with cell.asking() as client:
        return View("answers/preview.html", {"preview": await client.preview(hold), "hold": hold})


async def _plan(cell: Cell, form: Form) -> View:
    cap = cap_in(form)
    async with cell.asking() as client:
        return View("answers/plan.html", {"plan": await client.preview_cap(cap), "cap": cap})


async def _dry_run(cell: Cell, form: Form) -> View:
    workload = workload_in(form)
    async with cell.asking() as client:
        decision = await client.place(workload, dry_run=True)
    return View("answers/dry_run.html", {"decision": decision})


async def _form_in(request: Request) -> Form:
    body = b""
    async for chunk in request.stream():
        body += chunk
        if len(body) > _BODY_BYTES:
            raise InvalidRequest(f"the form is over {_BODY_BYTES:,} bytes; shorten it")
    try:
        given = parse_qsl(body.decode(), keep_blank_values=True, errors="strict")
    except UnicodeError:
        raise InvalidRequest("the form is not UTF-8; send it from the console's page") from None
    return Form([(key, value.strip()) for key, value in given])


def _failure(text: str, status: int, field: str | None = None) -> View:
    return View("answers/failure.html", {"text": text, "field": field}, status)


def _without_token(access: Access) -> View:
    if not access.token:
        return _failure(f"This console is read-only: start it with {TOKEN_VARIABLE} set.", 403)
    return _failure("The token is missing or wrong, so nothing was changed.", 401, "token")


def _respond(view: View) -> Response:
    response = render(view.template, view.status, **view.values)
    if view.status == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    return response


def _route(
    path: str,
    act: Callable[[Cell, Form], Awaitable[View]],
    labelled: Collection[fields.Field] = _DIALOG_FIELDS,
    *,
    is_change: bool,
) -> Route:
    async def answer(request: Request, cell: Cell, access: Access) -> View:
        if is_change and not access.allows_changes(request.headers):
            return _without_token(access)
        try:
            return await act(cell, await _form_in(request))
        except ClientDisconnect:
            return _failure("The form did not arrive whole.", 400)
        except Overloaded:
            return _failure("The console has too many requests under way; try again.", 503)
        except Denied as error:
            return _failure(error.message, 403)
        except InvalidRequest as error:
            text, field = fields.reworded(error.message, labelled)
            return _failure(text, 422, field)
        except WattshedError as error:
            trouble = Trouble.of(error, "facility" if is_change else "allocator")
            doubt = " The change may still be stored, and sending it again makes no second one."
            return _failure(f"{trouble.headline}{doubt * is_change} ({trouble.cause})", 503)
        finally:
            if is_change:
                cell.expire()

    async def endpoint(request: Request) -> Response:
        cell: Cell = request.app.state.cell
        view = await answer(request, cell, request.app.state.access)
        cell.tally.forms[path, str(view.status)] += 1
        return _respond(view)

    return Route(path, endpoint, methods=["POST"])


async def _check_token(request: Request) -> Response:
    access: Access = request.app.state.access
    is_right = access.allows_changes(request.headers)
    return Response(status_code=204) if is_right else _respond(_without_token(access))


ROUTES = [
    _route("/hold", changes.hold, is_change=True),
    _route("/cap", changes.cap, _CAP_FIELDS, is_change=True),
    _route("/release", changes.release, is_change=True),
    _route("/location", changes.locate, is_change=True),
    _route("/preview", _preview, is_change=False),
    _route("/plan", _plan, _CAP_FIELDS, is_change=False),
    _route("/dry-run", _dry_run, fields.OF_DRY_RUN, is_change=False),
    _route("/capacity", capacity.answer, capacity.FIELDS, is_change=False),
    Route("/token", _check_token, methods=["POST"]),
]
