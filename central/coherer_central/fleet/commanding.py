"""Track operators' commands, from being issued to being confirmed or undone.

An operator sends one change to many nodes as a batch, which has a command for each stream of each
node. An undo is a batch too.
"""

import secrets
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, get_args

import msgspec
import sqlalchemy as sa

from coherer_central.fleet import node_state
from coherer_central.storage.tables import batches, commands, nodes
from coherer_core.efforts import EffortName
from coherer_core.errors import InputError
from coherer_core.records.reasons import Policy
from coherer_core.uplink.exchange import APPLIED, Change, Command, StatusSnapshot
from coherer_core.uplink.status import Setup

TTL_S = 7 * 86_400  # how long a command waits for a node that is offline
COMMANDS_PER_ACK = 10  # well under the count of results that a node remembers
MAX_BATCHES = 100  # shown in the log
MAX_RECENT = 20  # commands shown for one node
PASSED_ON = "passed to its streams"
NO_GAIN = "refused: it has no radio whose gain it can set"
NO_SHEDDING = (
    "refused: its release has no CPU limit, and cannot be sent the effort auto or the policy "
    "decimate; upgrade it"
)
STATES = APPLIED, "pending", "refused", "expired"

_read_change = msgspec.json.Decoder(Change).decode


def _to_json(change: Change) -> str:
    return msgspec.json.encode(change).decode()


def refusal(change: Change, setup: Setup) -> str | None:
    """Return why a node must not be sent a change, or None if it may be.

    A node of an earlier release could not read an acknowledgement that held such a change.
    """
    if change.gain_db is not None and not setup.takes_gain:
        return NO_GAIN
    return NO_SHEDDING if change.needs_shedding and not setup.sheds_work else None


def choices(setup: Setup | None) -> dict[str, list[str]]:
    """Return the policies and the efforts that a node takes, or all of them if `setup` is None."""
    every: dict[str, list[Any]] = {
        "policy": list(Policy),
        "effort": [*get_args(EffortName), "auto"],
    }
    return {
        name: [each for each in values if not (setup and refusal(Change(**{name: each}), setup))]
        for name, values in every.items()
    }


def _in_force(now_ns: int) -> sa.Select[Any]:
    """Select the applied and pending commands, oldest first, except undos and undone commands."""
    pending = (commands.c.result == "") & (commands.c.expires_ns > now_ns)
    query = sa.select(commands).join(batches, batches.c.id == commands.c.batch)
    query = query.where((commands.c.result == APPLIED) | pending)
    return query.where(~batches.c.undone, batches.c.undoes.is_(None)).order_by(batches.c.id)


def _issue(
    db: sa.Connection, batch: dict[str, Any], changes: dict[int, Change], now_ns: int
) -> tuple[int, list[str]]:
    """Store a batch with a command for each node, and return the ids of both."""
    columns = {"operator": batch["operator"], "issued_ns": now_ns}
    insert = batches.insert().returning(batches.c.id)
    batch_id = db.execute(insert, batch | columns | {"undone": False}).scalar_one()
    columns |= {"batch": batch_id, "expires_ns": now_ns + TTL_S * 10**9, "result": ""}
    rows = [
        columns | {"id": secrets.token_hex(8), "node": node, "change": _to_json(change)}
        for node, change in changes.items()
    ]
    if rows:
        db.execute(commands.insert(), rows)
    return batch_id, [str(row["id"]) for row in rows]


def send(
    db: sa.Connection, to: Sequence[int] | None, audience: str, operator: str, change: Change,
    now_ns: int,
) -> tuple[int, list[str]]:  # fmt: skip
    """Send a change to some nodes, or to all. Return the batch's id and each command's id."""
    query = sa.select(nodes.c.id).where(
        node_state.reports_for_itself(), nodes.c.retired_ns.is_(None)
    )
    query = query if to is None else query.where(node_state.is_node_or_stream_of(*to))
    if not (members := db.scalars(query.order_by(nodes.c.id)).all()):
        raise InputError(f"no node is in service among {audience}")
    batch = {"operator": operator, "audience": audience, "change": _to_json(change)}
    return _issue(db, batch, dict.fromkeys(members, change), now_ns)


def undo(db: sa.Connection, batch_id: int, operator: str, now_ns: int) -> int:
    """Undo a batch, and return the id of the batch that does so.

    Each of its nodes is reset and sent the sum of its other commands, so later changes stay.
    Undoing an undo brings the original batch back.
    """
    mark = batches.update().where(batches.c.id == batch_id, ~batches.c.undone).values(undone=True)
    if (batch := db.execute(mark.returning(batches)).first()) is None:
        raise InputError(f"there is no command {batch_id}, or it has been undone")
    earlier, undone = batch.undoes, False
    while earlier is not None:
        mark = batches.update().where(batches.c.id == earlier).values(undone=undone)
        earlier, undone = db.scalar(mark.returning(batches.c.undoes)), not undone
    addressed = sa.select(commands.c.node).where(commands.c.batch == batch_id, _not_passed_on())
    changes = dict.fromkeys(db.scalars(addressed), Change())
    for row in db.execute(_in_force(now_ns).where(commands.c.node.in_(addressed))):
        changes[row.node] = changes[row.node].then(_read_change(row.change))
    columns = {"operator": operator, "audience": batch.audience, "change": batch.change}
    whole = {node: msgspec.structs.replace(each, reset=True) for node, each in changes.items()}
    return _issue(db, columns | {"undoes": batch_id}, whole, now_ns)[0]


def _not_passed_on() -> sa.ColumnElement[bool]:
    return commands.c.result != PASSED_ON


def pass_on(db: sa.Connection, node: int, stream: int, now_ns: int) -> None:
    """Give a stream that reports for the first time the commands that wait for its node."""
    unconfirmed = commands.c.result.in_(("", PASSED_ON))
    waiting = commands.c.node == node, commands.c.expires_ns > now_ns, unconfirmed
    passed = commands.update().where(*waiting).values(result=PASSED_ON).returning(commands)
    for row in db.execute(passed).mappings().all():
        columns = {"id": secrets.token_hex(8), "node": stream, "result": ""}
        db.execute(commands.insert(), {**row, **columns})


def _is_undo(db: sa.Connection, command: sa.Row[Any]) -> bool:
    return db.scalar(sa.select(batches.c.undoes).where(batches.c.id == command.batch)) is not None


def _without_refused(
    db: sa.Connection, undo_command: sa.Row[Any], setup: Setup, now_ns: int
) -> Change:
    """Sum the commands of an undo again, without those that its node cannot take, and store it."""
    change = Change()
    earlier = commands.c.node == undo_command.node, commands.c.batch < undo_command.batch
    for row in db.execute(_in_force(now_ns).where(*earlier)).all():
        if not refusal(each := _read_change(row.change), setup):
            change = change.then(each)
    change = msgspec.structs.replace(change, reset=True)
    db.execute(
        commands.update().where(commands.c.id == undo_command.id).values(change=_to_json(change))
    )
    return change


def settle(
    db: sa.Connection, waiting: list[sa.Row[Any]], results: dict[str, str], setup: Setup,
    now_ns: int,
) -> list[Command]:  # fmt: skip
    """Store the results that a node reports, and return the oldest commands still to be sent.

    A command that the node cannot take is refused whole, and no undo brings a part of it back.
    """
    due, has_refused = [], False
    for command in waiting:
        change, result = _read_change(command.change), results.get(command.id)
        if result is None:
            result = refusal(change, setup)
            has_refused |= result is not None
            if has_refused and _is_undo(db, command):
                change, result = _without_refused(db, command, setup, now_ns), None
        if result is not None:
            db.execute(commands.update().where(commands.c.id == command.id).values(result=result))
        elif now_ns < command.expires_ns:
            due.append(Command(command.id, change))
    return due[:COMMANDS_PER_ACK]


class Courier:
    """Takes the results in one transaction's uploads, and finds the commands to send back."""

    def __init__(self, db: sa.Connection, node_ids: Sequence[int], now_ns: int) -> None:
        self._db, self._now_ns, self._waiting = db, now_ns, defaultdict(list)
        query = sa.select(commands).where(commands.c.node.in_(node_ids), commands.c.result == "")
        for command in db.execute(query.order_by(commands.c.batch)):
            self._waiting[command.node].append(command)

    def commands_for(self, node: int, snapshot: StatusSnapshot) -> list[Command]:
        setup = snapshot.status.setup
        return settle(self._db, self._waiting[node], snapshot.results, setup, self._now_ns)

    def write(self) -> None:
        """Write what has been learnt from the uploads and is not yet stored."""


def _described(db: sa.Connection, query: sa.Select[Any], now_ns: int) -> list[dict[str, Any]]:
    """Return the selected commands as the API shows them, the newest first."""
    query = query.add_columns(nodes.c.name).join(nodes, nodes.c.id == commands.c.node)
    return [
        {
            "id": row.id,
            "node": row.name,
            "issued_ns": row.issued_ns,
            "operator": row.operator,
            "change": msgspec.json.decode(row.change),
            "state": row.result or ("expired" if now_ns >= row.expires_ns else "pending"),
            "batch": row.batch,
        }
        for row in db.execute(
            query.where(_not_passed_on()).order_by(commands.c.batch.desc(), nodes.c.name)
        )
    ]


def recent(db: sa.Connection, node: int, now_ns: int) -> list[dict[str, Any]]:
    """Return the latest commands to a node and its streams."""
    query = sa.select(commands).where(commands.c.node.in_(node_state.with_streams(db, node)))
    return _described(db, query.limit(MAX_RECENT), now_ns)


def of_batch(db: sa.Connection, batch_id: int, now_ns: int) -> list[dict[str, Any]]:
    return _described(db, sa.select(commands).where(commands.c.batch == batch_id), now_ns)


def log(db: sa.Connection, now_ns: int, batch_id: int | None = None) -> list[dict[str, Any]]:
    """Return the latest batches, or one batch, with the count of commands in each state."""
    query = sa.select(batches).order_by(batches.c.id.desc()).limit(MAX_BATCHES)
    rows = db.execute(query if batch_id is None else query.where(batches.c.id == batch_id)).all()
    state = sa.case(
        (commands.c.result == APPLIED, APPLIED),
        (commands.c.result != "", "refused"),
        (commands.c.expires_ns > now_ns, "pending"),
        else_="expired",
    ).label("state")
    counted = sa.select(commands.c.batch, state, sa.func.count()).group_by(
        commands.c.batch, "state"
    )
    counts: dict[int, dict[str, int]] = defaultdict(lambda: dict.fromkeys(STATES, 0))
    addressed = commands.c.batch.in_([row.id for row in rows])
    for batch, name, count in db.execute(counted.where(addressed, _not_passed_on())):
        counts[batch][name] = count
    return [
        row._asdict() | {"change": msgspec.json.decode(row.change), "states": counts[row.id]}
        for row in rows
    ]
