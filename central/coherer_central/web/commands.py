"""The API for commands to a node, a group or the whole fleet."""

from typing import Annotated, NamedTuple

import msgspec
import sqlalchemy as sa
from fastapi import APIRouter, Depends, HTTPException, Path, Query

from coherer_central.fleet import command_log as log
from coherer_central.fleet import commanding, roster
from coherer_central.fleet.desired_store import NodeIds
from coherer_central.formatting import listed
from coherer_central.storage.database import Database
from coherer_central.web import command_forms, guards, ignored
from coherer_central.web.api import NODE, Json
from coherer_central.web.guards import Db, NamedNode, Now, Operator, SmallBody
from coherer_core.uplink.exchange import Change

Number = Annotated[int, Path(ge=1, le=2**62)]
CHANGE_MEANINGS = {
    "reset": "If true, the node first goes back to its own settings.",
    "max_frames": "The queue holds at most this many frames.",
    "effort": "How hard the node works for weak and overlapping signals.",
    "max_cpu": "The node uses at most this many cores. `none` lifts the limit.",
    "watch": "The frames of these targets or callsigns are dropped last. `[]` watches nothing.",
    "mission": "A label for the node's reports. An empty text removes the label.",
    "gain_db": "The radio's gain in dB.",
}

router = APIRouter(dependencies=[Depends(guards.operator)], route_class=ignored.WarningRoute)


def _change_schema() -> Json:
    """Return the OpenAPI description of a command's body, which msgspec parses and not FastAPI."""
    parts = msgspec.json.schema_components([Change])[1]
    parts["Change"]["properties"]["policy"] = parts["Policy"]
    for name, meaning in CHANGE_MEANINGS.items():
        parts["Change"]["properties"][name]["description"] = meaning
    content = {"application/json": {"schema": parts["Change"]}}
    return {"requestBody": {"required": True, "content": content}}


class Audience(NamedTuple):
    """The nodes that an operator addresses."""

    title: str  # as the log shows it
    nodes: NodeIds | None  # None stands for all nodes


def audience(db: sa.Connection, to: str) -> Audience:
    """Return the audience that a form spells as `all`, `group:NAME` or `node:NAME`.

    Several nodes' names are parted by tabs, which no name holds.
    """
    kind, _, name = to.partition(":")
    if kind == "all":
        return Audience("all nodes", None)
    if kind not in ("group", "node") or "\0" in name:
        raise HTTPException(400, "choose a group, or all nodes")
    if kind == "node":
        return Audience(listed(names := name.split("\t")), roster.ids_of(db, names))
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


def send(database: Database, to: str, operator: str, change: Change, now_ns: int) -> int:
    """Send a change to an audience as a form spells it, and return the batch's id."""
    if change == Change():
        raise HTTPException(400, "the command changes nothing")
    with database.writing() as db:
        title, nodes = audience(db, to)
        return commanding.send(db, nodes, title, operator, change, now_ns)


@router.get(NODE + "/commands")
def node_commands(node: NamedNode, database: Db, now_ns: Now) -> Json:
    """List the node's latest commands, each pending, applied, refused, expired or superseded."""
    with database.reading() as db:
        return {"commands": log.recent(db, node.id, now_ns)}


@router.get(NODE + "/settings")
def node_settings(node: NamedNode, database: Db, now_ns: Now) -> Json:
    """List each setting's desired and reported value, and its state.

    A setting that no command sets has no desired value and no state.
    """
    with database.reading() as db:
        return {"settings": log.settings(db, node.id, now_ns)}


@router.post(NODE + "/commands", status_code=202, openapi_extra=_change_schema())
def send_command(
    node: NamedNode, database: Db, operator: Operator, body: SmallBody, now_ns: Now
) -> Json:
    """Change a node's policy, capacity, effort, CPU limit, watch list, mission or gain.

    The node applies what it can, and a refused setting keeps its earlier value. The same change
    sent again is the same command, unless the first has been undone or overridden, or was refused
    or expired and is over a minute old.
    """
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
    """Send a command to a `group`, or to `all` nodes.

    The body is that of a command to one node. The answer's `batch` is the number of the command.
    """
    if everyone == (group is not None):
        raise HTTPException(400, "give either group=NAME or all=true")
    to = "all" if everyone else f"group:{group}"
    return {"batch": send(database, to, operator, _from_json(body), now_ns)}


def described_batch(database: Database, batch: int, now_ns: int, most: int | None = None) -> Json:
    with database.reading() as db:
        for found in log.batches_with_counts(db, now_ns, batch):
            return found | {"commands": log.of_batch(db, batch, now_ns, most)}
    raise HTTPException(404, f"there is no command {batch}")


@router.get("/api/v1/commands/{batch}")
def one_batch(batch: Number, database: Db, now_ns: Now) -> Json:
    """Return a batch, with the state of each node's command."""
    return described_batch(database, batch, now_ns)


@router.post("/api/v1/commands/{batch}/undo", status_code=202)
def undo(batch: Number, database: Db, operator: Operator, now_ns: Now) -> Json:
    """Undo a batch, and leave later batches in force."""
    with database.writing() as db:
        return {"batch": commanding.undo(db, batch, operator, now_ns)}
