"""The pages and the forms with which an operator sends, undoes and follows commands."""

from typing import Any

from fastapi import Request, Response
from fastapi.responses import RedirectResponse

from coherer_central.fleet import command_log
from coherer_central.web import command_forms, commands
from coherer_central.web.command_forms import FormError
from coherer_central.web.commands import Number
from coherer_central.web.guards import Db, Now, Operator, SmallBody
from coherer_central.web.pages.links import Links
from coherer_central.web.pages.rendering import form_of, page, page_router
from coherer_core.uplink.exchange import Change

MAX_ROWS = 1000  # the nodes of one command that its page reads, with those not applied first

router = page_router()


def ask_before_reset(request: Request, to: str) -> Response:
    return RedirectResponse(Links(request).to("/reset", to=to), 303)


def _show_batch(request: Request, batch: int) -> Response:
    return RedirectResponse(Links(request).to("/commands", batch), 303)


def _log_page(request: Request, database: Db, now_ns: int, status: int, **form: Any) -> Response:
    found = commands.command_log(database, now_ns) | commands.list_groups(database)
    return page(request, "commands", status, live=True, **found, **form)


@router.get("/commands")
def commands_page(request: Request, database: Db, now_ns: Now, group: str = "") -> Response:
    return _log_page(request, database, now_ns, 200, typed={"to": f"group:{group}"})


@router.get("/commands/{batch}")
def batch_page(request: Request, batch: Number, database: Db, now_ns: Now) -> Response:
    found = commands.described_batch(database, batch, now_ns, MAX_ROWS)
    return page(request, "batch", live=True, batch=found)


@router.post("/commands")
def many_form(
    request: Request, database: Db, operator: Operator, body: SmallBody, now_ns: Now
) -> Response:
    to = (form := form_of(body)).get("to", "")
    try:
        if not to:
            raise FormError({"to": "Choose a group, or all nodes."})
        if "reset" in form:
            return ask_before_reset(request, to)
        if (change := command_forms.change_in(form, {})) == Change():
            raise FormError({"send": "The command changes nothing. Fill in at least one field."})
    except FormError as error:
        return _log_page(request, database, now_ns, 400, typed=form, errors=error.by_field)
    return _show_batch(request, commands.send(database, to, operator, change, now_ns))


@router.get("/reset")
def reset_page(request: Request, database: Db, now_ns: Now, to: str = "") -> Response:
    """Ask whether to reset some nodes, and show which commanded settings each would lose."""
    with database.reading() as db:
        title, nodes = commands.audience(db, to)
        losses = command_log.lost_by_reset(db, nodes, now_ns)
    rows = [{"change": change, "names": own, "count": len(own)} for change, own in losses.items()]
    return page(request, "reset", live=True, to=to, title=title, losses=rows)


@router.post("/reset")
def reset_form(
    request: Request, database: Db, operator: Operator, body: SmallBody, now_ns: Now
) -> Response:
    to = form_of(body).get("to", "")
    return _show_batch(request, commands.send(database, to, operator, Change(reset=True), now_ns))


@router.post("/commands/{batch}/undo")
def undo_form(
    request: Request, batch: Number, database: Db, operator: Operator, now_ns: Now
) -> Response:
    return _show_batch(request, commands.undo(batch, database, operator, now_ns)["batch"])
