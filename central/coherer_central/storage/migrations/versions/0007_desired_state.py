"""Store each node's desired state, as the sum of the commands that it has taken or waits for."""

import itertools
import json
import secrets
from collections.abc import Iterable
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"

BIG, TEXT = sa.BigInteger(), sa.Text()
NEVER_NS = 2**62
NOT_APPLIED = sa.text("result <> 'applied'")
SETTINGS = "policy", "max_frames", "effort", "max_cpu", "watch", "mission", "gain_db"
REFUSED = "refused: "
REFUSED_BY_CENTRAL = "refused: it has no radio", "refused: its release has"

Json = dict[str, Any]


def _refusals(change: str, result: str) -> list[Json]:
    """Return a refusal for every part of a refused command, since a node refused commands whole."""
    parts = json.loads(change) if result.startswith(REFUSED) else ()
    return [{"setting": name, "reason": result.removeprefix(REFUSED)} for name in parts]


def _shows(status: Json, change: Json) -> bool:
    """Return whether a node's status shows every setting of a change to be in force."""
    setup, radio = status.get("setup", {}), status.get("health", {}).get("radio") or {}
    shown = setup | {
        "policy": status.get("gauges", {}).get("policy"),
        "effort": "auto" if setup.get("auto_effort") else setup.get("effort"),
        "watch": {entry.lower() for entry in setup.get("watch", ())},
        "gain_db": "auto" if radio.get("auto_gain") else radio.get("gain_db"),
    }
    return all(
        shown.get(name) == ({entry.lower() for entry in value} if name == "watch" else value)
        for name, value in change.items()
    )


def _desired(commands: Iterable[sa.Row[Any]], status: Json) -> Json:
    """Return a node's row from its commands, the oldest first.

    The state is confirmed only if the node has answered every command, has taken every undo, and
    shows the settings. Any other node is sent its state at its next upload.
    """
    change: Json = {}
    sources: Json = {}
    refusals: list[Json] = []
    reported, expires_ns, pending = "", NEVER_NS, set[str]()
    for command in commands:
        given, result = json.loads(command.change), command.result
        is_reset = given.pop("reset", False)
        if result and not result.startswith(REFUSED_BY_CENTRAL):
            reported = command.id
        if not result or (command.undoes is not None and result != "applied"):
            pending.update(SETTINGS if is_reset or not given else given)
        if command.undone or command.undoes is not None:
            continue
        refused = _refusals(command.change, result)
        refusals = [each for each in refusals if each["setting"] not in given] + refused
        if not refused:
            if is_reset:
                change, sources, refusals = {}, {"reset": command.batch}, []
            change |= given
            sources |= dict.fromkeys(given, command.batch)
            expires_ns = expires_ns if result else min(expires_ns, command.expires_ns)
    pending.update(name for name, value in change.items() if not _shows(status, {name: value}))
    state: Json = {"change": change, "sources": list(sources.items()), "refusals": refusals}
    state |= {"confirmed": not pending, "pending": sorted(pending), "expires_ns": expires_ns}
    return {"state": json.dumps(state), "revision": secrets.token_hex(8), "reported": reported}


def upgrade() -> None:
    op.add_column("batches", sa.Column("size", BIG, nullable=False, server_default="0"))
    op.add_column("commands", sa.Column("refusals", TEXT, nullable=False, server_default="[]"))
    op.drop_index("commands_by_node", "commands")
    op.create_index("commands_by_node", "commands", ["node", "result"])
    op.create_index(
        "commands_not_applied", "commands", ["batch", "result", "expires_ns"],
        sqlite_where=NOT_APPLIED, postgresql_where=NOT_APPLIED,
    )  # fmt: skip
    desired = op.create_table(
        "desired",
        sa.Column("node", BIG, primary_key=True, autoincrement=False),
        *(sa.Column(name, TEXT, nullable=False) for name in ("state", "revision", "reported")),
    )
    op.execute("UPDATE batches SET size = (SELECT count(*) FROM commands WHERE batch = batches.id)")
    op.execute(
        f"UPDATE commands SET expires_ns = {NEVER_NS} "
        "WHERE batch IN (SELECT id FROM batches WHERE undoes IS NOT NULL)"
    )

    db = op.get_bind()
    query = f"SELECT id, change, result FROM commands WHERE result LIKE '{REFUSED}%'"
    if refused := [
        {"id": command, "refusals": json.dumps(_refusals(change, result))}
        for command, change, result in db.execute(sa.text(query)).all()
    ]:
        db.execute(sa.text("UPDATE commands SET refusals = :refusals WHERE id = :id"), refused)

    query = "SELECT node, status FROM starts JOIN nodes ON id = node AND nodes.start = starts.start"
    statuses: dict[int, str] = dict(db.execute(sa.text(query)).all())
    query = (
        "SELECT commands.*, undoes, undone FROM commands JOIN batches ON batches.id = batch "
        "WHERE result <> 'passed to its streams' ORDER BY node, batch"
    )
    rows = [
        {"node": node} | _desired(own, json.loads(statuses.get(node) or "{}"))
        for node, own in itertools.groupby(db.execute(sa.text(query)), lambda row: row.node)
    ]
    if rows:
        db.execute(desired.insert(), rows)
