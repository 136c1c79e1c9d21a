"""Operators' commands, from being issued to being confirmed or undone.

What an operator sends at once is a batch, which has a command for each stream of each node.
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
from coherer_core.uplink.exchange import APPLIED, Change, Command
from coherer_core.uplink.status import Setup

TTL_S = 7 * 86_400
AT_ONCE = 10
MAX_BATCHES = 100
PASSED_ON = "passed to its streams"
NO_GAIN = "refused: it has no radio whose gain it can set"
NO_SHEDDING = (
    "refused: its release has no CPU limit, and cannot be sent the effort auto or the policy "
    "decimate; upgrade it"
)
STATES = APPLIED, "pending", "refused", "expired"

_read_change = msgspec.json.Decoder(Change).decode


def _text(change: Change) -> str:
    return msgspec.json.encode(change).decode()


def refusal(change: Change, setup: Setup) -> str | None:
    """Why a node must not be sent a change. An earlier release could not read the answer."""
    if change.gain_db is not None and not setup.takes_gain:
        return NO_GAIN
    return NO_SHEDDING if change.needs_shedding and not setup.sheds_work else None


def choices(setup: Setup | None) -> dict[str, list[str]]:
    """The policies and the efforts that a node takes, or all if no node is named."""
    every: dict[str, list[Any]] = {
        "policy": list(Policy),
        "effort": [*get_args(EffortName), "auto"],
    }
    return {
        name: [each for each in values if not (setup and refusal(Change(**{name: each}), setup))]
        for name, values in every.items()
    }


def _standing(now_ns: int) -> sa.Select[Any]:
    """The commands that are applied or pending, and are not undone or undoings, oldest first."""
    pending = (commands.c.result == "") & (commands.c.expires_ns > now_ns)
    query = sa.select(commands).join(batches, batches.c.id == commands.c.batch)
    query = query.where((commands.c.result == APPLIED) | pending)
    return query.where(~batches.c.undone, batches.c.undoes.is_(None)).order_by(batches.c.id)


def _issue(
    db: sa.Connection, batch: dict[str, Any], changes: dict[int, Change], now_ns: int
) -> tuple[int, list[str]]:
    own = {"operator": batch["operator"], "issued_ns": now_ns}
    insert = batches.insert().returning(batches.c.id)
    number = db.execute(insert, batch | own | {"undone": False}).scalar_one()
    own |= {"batch": number, "expires_ns": now_ns + TTL_S * 10**9, "result": ""}
    rows = [
        own | {"id": secrets.token_hex(8), "node": node, "change": _text(change)}
        for node, change in changes.items()
    ]
    if rows:
        db.execute(commands.insert(), rows)
    return number, [str(row["id"]) for row in rows]


def send(
    db: sa.Connection, to: Sequence[int] | None, audience: str, operator: str, change: Change,
    now_ns: int,
) -> tuple[int, list[str]]:  # fmt: skip
    """To some nodes, or to all. Returns the batch's number, and the id of each command."""
    query = sa.select(nodes.c.id).where(node_state.itself(), nodes.c.retired_ns.is_(None))
    query = query if to is None else query.where(node_state.in_family(*to))
    if not (members := db.scalars(query.order_by(nodes.c.id)).all()):
        raise InputError(f"no node is in service among {audience}")
    batch = {"operator": operator, "audience": audience, "change": _text(change)}
    return _issue(db, batch, dict.fromkeys(members, change), now_ns)


def undo(db: sa.Connection, number: int, operator: str, now_ns: int) -> int:
    """Give each node that it went to what all its other commands add up to.

    So later changes stay. To undo an undoing brings its batch back. Returns the new batch's number.
    """
    mark = batches.update().where(batches.c.id == number, ~batches.c.undone).values(undone=True)
    if (batch := db.execute(mark.returning(batches)).first()) is None:
        raise InputError(f"there is no command {number}, or it has been undone")
    earlier, undone = batch.undoes, False
    while earlier is not None:
        mark = batches.update().where(batches.c.id == earlier).values(undone=undone)
        earlier, undone = db.scalar(mark.returning(batches.c.undoes)), not undone
    theirs = sa.select(commands.c.node).where(commands.c.batch == number, _is_own())
    changes = dict.fromkeys(db.scalars(theirs), Change())
    for row in db.execute(_standing(now_ns).where(commands.c.node.in_(theirs))):
        changes[row.node] = changes[row.node].then(_read_change(row.change))
    own = {"operator": operator, "audience": batch.audience, "change": batch.change}
    whole = {node: msgspec.structs.replace(each, reset=True) for node, each in changes.items()}
    return _issue(db, own | {"undoes": number}, whole, now_ns)[0]


def _is_own() -> sa.ColumnElement[bool]:
    return commands.c.result != PASSED_ON


def pass_on(db: sa.Connection, node: int, stream: int, now_ns: int) -> None:
    """Give a stream that reports for the first time the commands that wait for its node."""
    unconfirmed = commands.c.result.in_(("", PASSED_ON))
    waiting = commands.c.node == node, commands.c.expires_ns > now_ns, unconfirmed
    passed = commands.update().where(*waiting).values(result=PASSED_ON).returning(commands)
    for row in db.execute(passed).mappings().all():
        own = {"id": secrets.token_hex(8), "node": stream, "result": ""}
        db.execute(commands.insert(), {**row, **own})


def _is_undoing(db: sa.Connection, command: sa.Row[Any]) -> bool:
    return db.scalar(sa.select(batches.c.undoes).where(batches.c.id == command.batch)) is not None


def _without_refused(db: sa.Connection, undoing: sa.Row[Any], setup: Setup, now_ns: int) -> Change:
    """Add up the commands of an undoing again, and leave out those that its node cannot take."""
    change, earlier = Change(), (commands.c.node == undoing.node, commands.c.batch < undoing.batch)
    for row in db.execute(_standing(now_ns).where(*earlier)).all():
        if not refusal(each := _read_change(row.change), setup):
            change = change.then(each)
    change = msgspec.structs.replace(change, reset=True)
    db.execute(commands.update().where(commands.c.id == undoing.id).values(change=_text(change)))
    return change


def settle(
    db: sa.Connection, waiting: list[sa.Row[Any]], results: dict[str, str], setup: Setup,
    now_ns: int,
) -> list[Command]:  # fmt: skip
    """Note the commands that the node confirms, and return the oldest that are still to be sent.

    A command that the node cannot take is refused whole, and no undoing brings a part of it back.
    """
    due, has_refused = [], False
    for command in waiting:
        change, result = _read_change(command.change), results.get(command.id)
        if result is None:
            result = refusal(change, setup)
            has_refused |= result is not None
            if has_refused and _is_undoing(db, command):
                change, result = _without_refused(db, command, setup, now_ns), None
        if result is not None:
            db.execute(commands.update().where(commands.c.id == command.id).values(result=result))
        elif now_ns < command.expires_ns:
            due.append(Command(command.id, change))
    return due[:AT_ONCE]


def _described(db: sa.Connection, query: sa.Select[Any], now_ns: int) -> list[dict[str, Any]]:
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
            query.where(_is_own()).order_by(commands.c.batch.desc(), nodes.c.name)
        )
    ]


def recent(db: sa.Connection, node: int, now_ns: int) -> list[dict[str, Any]]:
    query = sa.select(commands).where(commands.c.node.in_(node_state.family(db, node)))
    return _described(db, query.limit(20), now_ns)


def of_batch(db: sa.Connection, number: int, now_ns: int) -> list[dict[str, Any]]:
    return _described(db, sa.select(commands).where(commands.c.batch == number), now_ns)


def log(db: sa.Connection, now_ns: int, number: int | None = None) -> list[dict[str, Any]]:
    """The latest batches, or one, each with the count of its commands in each state."""
    query = sa.select(batches).order_by(batches.c.id.desc()).limit(MAX_BATCHES)
    rows = db.execute(query if number is None else query.where(batches.c.id == number)).all()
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
    theirs = commands.c.batch.in_([row.id for row in rows])
    for batch, name, count in db.execute(counted.where(theirs, _is_own())):
        counts[batch][name] = count
    return [
        row._asdict() | {"change": msgspec.json.decode(row.change), "states": counts[row.id]}
        for row in rows
    ]
