"""The forms, the API and the log for commands to a node, a group or the whole fleet."""

from typing import Annotated, NamedTuple
from urllib.parse import quote, urlencode

import msgspec
import sqlalchemy as sa
from fastapi import APIRouter, Depends, HTTPException, Path, Query, Request, Response
from fastapi.responses import RedirectResponse

from coherer_central.fleet import command_log as log
from coherer_central.fleet import commanding, roster
from coherer_central.fleet.desired_store import NodeIds
from coherer_central.storage.database import Database
from coherer_central.web import command_forms, guards, ignored
from coherer_central.web.api import NODE, Json
from coherer_central.web.guards import Db, NamedNode, Now, Operator, SmallBody
from coherer_central.web.pages.rendering import FLEET_ROWS, form_of, page
from coherer_core.uplink.exchange import Change

Number = Annotated[int, Path(ge=1, le=2**62)]

router = APIRouter(dependencies=[Depends(guards.operator)], route_class=ignored.WarningRoute)


def _change_schema() -> Json:
    """Return the OpenAPI description of a command's body, which msgspec parses and not FastAPI."""
    parts = msgspec.json.schema_components([Change])[1]
    parts["Change"]["properties"]["policy"] = parts["Policy"]
    content = {"application/json": {"schema": parts["Change"]}}
    return {"requestBody": {"required": True, "content": content}}


class Audience(NamedTuple):
    """The nodes that an operator addresses."""

    title: str  # as the log shows it
    nodes: NodeIds | None  # None stands for all nodes


def _audience(db: sa.Connection, to: str) -> Audience:
    """Return the audience that a form spells as `all`, `group:NAME` or `node:NAME`."""
    kind, _, name = to.partition(":")
    if kind == "all":
        return Audience("all nodes", None)
    if kind not in ("group", "node") or "\0" in name:
        raise HTTPException(400, "choose a group, or all nodes")
    if kind == "node":
        return Audience(name, roster.ids_of(db, [name]))
    members = commanding.members_of(name)
    if db.scalar(commanding.recipients(members).limit(1)) is None:
        raise HTTPException(404, f"there is no group called {name!r}")
    return Audience(f"the group {name}", members)


def _from_json(body: bytes) -> Change:
    try:
        change = msgspec.json.decode(body, type=Change)
    except (ValueError, RecursionError) as error:
        raise HTTPException(400, f"this is not a command: {error}") from None
    if change.mission and command_forms.is_blank(change.mission):
        raise HTTPException(400, 'the mission is blank; give a label, or "" to empty it')
    if any(map(command_forms.is_blank, change.watch or ())):
        raise HTTPException(400, "an entry of the watch list is blank; give [] to empty the list")
    return change


def _from_form(form: dict[str, str], present: dict[str, str]) -> Change:
    try:
        return command_forms.change_in(form, present)
    except ValueError as error:
        raise HTTPException(400, f"this is not a command: {error}") from None


def _send(database: Database, to: str, operator: str, change: Change, now_ns: int) -> int:
    """Send a change to an audience as a form spells it, and return the batch's id."""
    if change == Change():
        raise HTTPException(400, "the command changes nothing")
    with database.writing() as db:
        title, nodes = _audience(db, to)
        return commanding.send(db, nodes, title, operator, change, now_ns)


def _ask_before_reset(to: str) -> Response:
    return RedirectResponse(f"/reset?{urlencode({'to': to})}", 303)


@router.get(NODE + "/commands")
def node_commands(node: NamedNode, database: Db, now_ns: Now) -> Json:
    """List the node's latest commands, each pending, applied, refused, expired or superseded."""
    with database.reading() as db:
        return {"commands": log.recent(db, node.id, now_ns)}


@router.get(NODE + "/settings")
def node_settings(node: NamedNode, database: Db, now_ns: Now) -> Json:
    """List each setting's desired and reported value, and its state."""
    with database.reading() as db:
        return {"settings": log.settings(db, node.id, now_ns)}


@router.post(NODE + "/commands", status_code=202, openapi_extra=_change_schema())
def send_command(
    node: NamedNode, database: Db, operator: Operator, body: SmallBody, now_ns: Now
) -> Json:
    """Change a node's policy, capacity, effort, CPU limit, watch list, mission or gain."""
    change = _from_json(body)
    with database.writing() as db:
        batch = commanding.send(db, [node.id], node.name, operator, change, now_ns)
        ids = [command["id"] for command in log.of_batch(db, batch, now_ns)]
    return {"id": ids[0], "ids": ids, "batch": batch}


@router.get("/api/v1/groups")
def list_groups(database: Db) -> Json:
    """List each group's nodes."""
    with database.reading() as db:
        return {"groups": roster.groups(db)}


@router.get("/api/v1/commands")
def command_log(database: Db, now_ns: Now) -> Json:
    """List the latest batches of commands, and the latest changes to nodes, groups and tokens."""
    with database.reading() as db:
        batches = log.batches_with_counts(db, now_ns)
        return {"batches": batches, "changes": roster.logged_changes(db)}


@router.post("/api/v1/commands", status_code=202, openapi_extra=_change_schema())
def send_to_many(
    database: Db, operator: Operator, body: SmallBody, now_ns: Now, group: str | None = None,
    everyone: Annotated[bool, Query(alias="all")] = False,
) -> Json:  # fmt: skip
    """Send a command to a `group`, or to `all` nodes."""
    if everyone == (group is not None):
        raise HTTPException(400, "give either group=NAME or all=true")
    to = "all" if everyone else f"group:{group}"
    return {"batch": _send(database, to, operator, _from_json(body), now_ns)}


def _batch(database: Database, batch: int, now_ns: int, most: int | None = None) -> Json:
    with database.reading() as db:
        for found in log.batches_with_counts(db, now_ns, batch):
            return found | {"commands": log.of_batch(db, batch, now_ns, most)}
    raise HTTPException(404, f"there is no command {batch}")


@router.get("/api/v1/commands/{batch}")
def one_batch(batch: Number, database: Db, now_ns: Now) -> Json:
    """Return a batch, with the state of each node's command."""
    return _batch(database, batch, now_ns)


@router.post("/api/v1/commands/{batch}/undo", status_code=202)
def undo(batch: Number, database: Db, operator: Operator, now_ns: Now) -> Json:
    """Undo a batch, and leave later batches in force."""
    with database.writing() as db:
        return {"batch": commanding.undo(db, batch, operator, now_ns)}


@router.get("/commands", include_in_schema=False)
def commands_page(request: Request, database: Db, now_ns: Now, group: str = "") -> Response:
    found = command_log(database, now_ns) | list_groups(database)
    return page(request, "commands", group=group, live=True, **found)


@router.get("/commands/{batch}", include_in_schema=False)
def batch_page(request: Request, batch: Number, database: Db, now_ns: Now) -> Response:
    return page(request, "batch", live=True, batch=_batch(database, batch, now_ns, FLEET_ROWS))


@router.post("/commands", include_in_schema=False)
def many_form(database: Db, operator: Operator, body: SmallBody, now_ns: Now) -> Response:
    to = (form := form_of(body)).get("to", "")
    if "reset" in form:
        return _ask_before_reset(to)
    batch = _send(database, to, operator, _from_form(form, {}), now_ns)
    return RedirectResponse(f"/commands/{batch}", 303)


@router.get("/reset", include_in_schema=False)
def reset_page(request: Request, database: Db, now_ns: Now, to: str = "") -> Response:
    """Ask whether to reset some nodes, and show which commanded settings each would lose."""
    with database.reading() as db:
        title, nodes = _audience(db, to)
        losses = log.lost_by_reset(db, nodes, now_ns)
    return page(request, "reset", live=True, to=to, title=title, losses=losses, most=FLEET_ROWS)


@router.post("/reset", include_in_schema=False)
def reset_form(database: Db, operator: Operator, body: SmallBody, now_ns: Now) -> Response:
    to = form_of(body).get("to", "")
    batch = _send(database, to, operator, Change(reset=True), now_ns)
    return RedirectResponse(f"/commands/{batch}", 303)


@router.post("/commands/{batch}/undo", include_in_schema=False)
def undo_form(batch: Number, database: Db, operator: Operator, now_ns: Now) -> Response:
    return RedirectResponse(f"/commands/{undo(batch, database, operator, now_ns)['batch']}", 303)


@router.post("/nodes/{name:path}", include_in_schema=False)
def command_form(
    node: NamedNode, database: Db, operator: Operator, body: SmallBody, now_ns: Now
) -> Response:
    form, to = form_of(body), f"node:{node.name}"
    if "reset" in form:
        return _ask_before_reset(to)
    with database.reading() as db:
        present = command_forms.field_texts(log.settings(db, node.id, now_ns))
    if (change := _from_form(form, present)) != Change():
        _send(database, to, operator, change, now_ns)
    return RedirectResponse(f"/nodes/{quote(node.name, safe='')}#commands", 303)
