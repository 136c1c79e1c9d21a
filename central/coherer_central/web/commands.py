"""The forms, the API and the log for commands to a node, a group or the whole fleet."""

from typing import Annotated, Any
from urllib.parse import quote

import msgspec
import sqlalchemy as sa
from fastapi import APIRouter, Depends, HTTPException, Path, Query, Request, Response
from fastapi.responses import RedirectResponse

from coherer_central.fleet import commanding, roster
from coherer_central.web import guards, ignored
from coherer_central.web.api import NODE, Json
from coherer_central.web.guards import Db, NamedNode, Now, Operator, SmallBody
from coherer_central.web.pages.rendering import form_of, page
from coherer_core.uplink.exchange import Change

Number = Annotated[int, Path(ge=1, le=2**62)]
# The fields that take a number or a word, and the unit that an operator may type after the number.
UNITS = {"gain_db": "db", "max_cpu": "cores"}
FIELDS = "policy", "max_frames", "effort", "max_cpu", "watch", "mission", "gain_db"

router = APIRouter(dependencies=[Depends(guards.operator)], route_class=ignored.WarningRoute)


def _change_schema() -> Json:
    """Return the OpenAPI description of a command's body, which msgspec parses and not FastAPI."""
    parts = msgspec.json.schema_components([Change])[1]
    parts["Change"]["properties"]["policy"] = parts["Policy"]
    content = {"application/json": {"schema": parts["Change"]}}
    return {"requestBody": {"required": True, "content": content}}


def _from_json(body: bytes) -> Change:
    try:
        return msgspec.json.decode(body, type=Change)
    except (ValueError, RecursionError) as error:
        raise HTTPException(400, f"this is not a command: {error}") from None


def _number_or_word(text: str) -> float | str:
    return text if text.isalpha() else float(text.replace(",", "."))


def _from_form(form: dict[str, str]) -> Change:
    """Return only the fields that the operator edited, so each node keeps its other settings."""
    given: dict[str, Any] = {
        name: form[name].strip()
        for name in FIELDS
        if name in form and form[name] != form.get(f"was_{name}")
    }
    if "watch" in given:
        given["watch"] = given["watch"].replace(",", " ").split()
    try:
        for name, unit in UNITS.items():
            if text := given.pop(name, "").lower().removesuffix(unit):
                given[name] = _number_or_word(text)
        return msgspec.convert({"reset": True} if "reset" in form else given, Change, strict=False)
    except ValueError as error:
        raise HTTPException(400, f"this is not a command: {error}") from None


def _send_to_many(
    db: sa.Connection, group: str | None, operator: str, change: Change, now_ns: int
) -> int:
    """Send a change to a group, or to all nodes if `group` is None. Return the batch's id."""
    if change == Change():
        raise HTTPException(400, "the command changes nothing")
    if group is None:
        return commanding.send(db, None, "all nodes", operator, change, now_ns)[0]
    if not (members := roster.groups(db).get(group)):
        raise HTTPException(404, f"there is no group called {group!r}")
    to = roster.ids_of(db, members)
    return commanding.send(db, to, f"the group {group}", operator, change, now_ns)[0]


@router.get(NODE + "/commands")
def node_commands(node: NamedNode, database: Db, now_ns: Now) -> Json:
    """List the node's latest commands, each pending, applied, refused or expired."""
    with database.reading() as db:
        return {"commands": commanding.recent(db, node.id, now_ns)}


@router.post(NODE + "/commands", status_code=202, openapi_extra=_change_schema())
def send_command(
    node: NamedNode, database: Db, operator: Operator, body: SmallBody, now_ns: Now
) -> Json:
    """Change a node's policy, capacity, effort, CPU limit, watch list, mission or gain."""
    change = _from_json(body)
    with database.writing() as db:
        batch, ids = commanding.send(db, [node.id], node.name, operator, change, now_ns)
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
        return {"batches": commanding.log(db, now_ns), "changes": roster.logged_changes(db)}


@router.post("/api/v1/commands", status_code=202, openapi_extra=_change_schema())
def send_to_many(
    database: Db, operator: Operator, body: SmallBody, now_ns: Now, group: str | None = None,
    everyone: Annotated[bool, Query(alias="all")] = False,
) -> Json:  # fmt: skip
    """Send a command to a `group`, or to `all` nodes."""
    if everyone == (group is not None):
        raise HTTPException(400, "give either group=NAME or all=true")
    change = _from_json(body)
    with database.writing() as db:
        return {"batch": _send_to_many(db, group, operator, change, now_ns)}


@router.get("/api/v1/commands/{batch}")
def one_batch(batch: Number, database: Db, now_ns: Now) -> Json:
    """Return a batch, with the state of each node's command."""
    with database.reading() as db:
        for found in commanding.log(db, now_ns, batch):
            return found | {"commands": commanding.of_batch(db, batch, now_ns)}
    raise HTTPException(404, f"there is no command {batch}")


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
    return page(request, "batch", live=True, batch=one_batch(batch, database, now_ns))


@router.post("/commands", include_in_schema=False)
def many_form(database: Db, operator: Operator, body: SmallBody, now_ns: Now) -> Response:
    kind, _, group = (form := form_of(body)).get("to", "").partition(":")
    if kind not in ("all", "group"):
        raise HTTPException(400, "choose a group, or all nodes")
    change = _from_form(form)
    with database.writing() as db:
        batch = _send_to_many(db, group if kind == "group" else None, operator, change, now_ns)
    return RedirectResponse(f"/commands/{batch}", 303)


@router.post("/commands/{batch}/undo", include_in_schema=False)
def undo_form(batch: Number, database: Db, operator: Operator, now_ns: Now) -> Response:
    return RedirectResponse(f"/commands/{undo(batch, database, operator, now_ns)['batch']}", 303)


@router.post("/nodes/{name:path}", include_in_schema=False)
def command_form(
    node: NamedNode, database: Db, operator: Operator, body: SmallBody, now_ns: Now
) -> Response:
    if (change := _from_form(form_of(body))) != Change():
        with database.writing() as db:
            commanding.send(db, [node.id], node.name, operator, change, now_ns)
    return RedirectResponse(f"/nodes/{quote(node.name, safe='')}#commands", 303)
