"""Change nodes' desired states by an operator's command, or by undoing one.

An operator sends one change to many nodes as a batch, which has a command for each stream of each
node. An undo is a batch too.
"""

import functools
from collections.abc import Mapping
from typing import Any, get_args

import sqlalchemy as sa
from msgspec.structs import replace

from coherer_central.fleet import desired_store
from coherer_central.fleet.desired_state import (
    NEVER_NS,
    State,
    Step,
    read_change,
    to_json,
    unreadable,
)
from coherer_central.fleet.desired_store import PASSED_ON, SUPERSEDED, WAITING, Desired, NodeIds
from coherer_central.fleet.node_state import reports_for_itself
from coherer_central.storage.tables import batches, commands, memberships, nodes
from coherer_central.storage.upserts import upsert
from coherer_core.buckets import SECOND_NS
from coherer_core.efforts import EffortName
from coherer_core.errors import InputError
from coherer_core.records.reasons import Policy
from coherer_core.uplink.exchange import APPLIED, Change
from coherer_core.uplink.status import Setup

TTL_NS = 7 * 86_400 * SECOND_NS  # how long a command waits for a node that is offline
# Within this time, a command that is sent again is a double click or a client's retry, even if a
# node has refused it. Later, the operator means such a node to try again.
RETRY_NS = 60 * SECOND_NS


def choices(setup: Setup | None) -> dict[str, list[str]]:
    """Return the policies and the efforts that a node takes, or all of them if `setup` is None."""
    every: dict[str, list[Any]] = {
        "policy": list(Policy),
        "effort": [*get_args(EffortName), "auto"],
    }
    return {
        name: [each for each in values if not (setup and unreadable(Change(**{name: each}), setup))]
        for name, values in every.items()
    }


def members_of(group: str) -> sa.Select[Any]:
    return sa.select(memberships.c.node).where(memberships.c.name == group)


def recipients(to: NodeIds | None) -> sa.Select[Any]:
    """Select the ids of the nodes and streams that a command to some nodes, or to all, goes to."""
    query = sa.select(nodes.c.id).where(reports_for_itself(), nodes.c.retired_ns.is_(None))
    query = query if to is None else query.where(nodes.c.id.in_(to) | nodes.c.parent.in_(to))
    return query.correlate(None)


def _lock(db: sa.Connection, among: NodeIds | None) -> None:
    """Wait for the uploads and other commands of some nodes, or of all, and keep new ones waiting.

    An upload locks its token's node, so a stream is locked through its node. SQLite has only one
    writer at a time.
    """
    if db.dialect.name != "sqlite":
        query = sa.select(nodes.c.id).order_by(nodes.c.id).with_for_update()
        if among is not None:
            each = nodes.alias().c
            parents = sa.select(each.parent).where(each.parent.is_not(None), each.id.in_(among))
            query = query.where(nodes.c.id.in_(among) | nodes.c.id.in_(parents))
        db.execute(sa.select(sa.func.count()).select_from(query.subquery()))


def _addressed(batch_id: int) -> sa.Select[Any]:
    """Select the ids of the nodes and streams that have a batch's commands."""
    each = commands.alias().c
    return sa.select(each.node).where(each.batch == batch_id, each.result != PASSED_ON)


def _overlap(one: Change, other: Change) -> bool:
    return one.reset or other.reset or bool(one.settings.keys() & other.settings.keys())


def _repeated_batch(
    db: sa.Connection, members: list[int], audience: str, change: Change, now_ns: int
) -> int | None:
    """Return the batch that sent this change to these nodes, if nothing has overridden it."""
    in_force = sa.select(*batches.c["id", "issued_ns", "change"]).where(
        ~batches.c.undone, batches.c.undoes.is_(None)
    )
    same = in_force.where(batches.c.audience == audience, batches.c.change == to_json(change))
    if (first := db.execute(same.order_by(batches.c.id.desc()).limit(1)).first()) is None:
        return None
    query = sa.select(*commands.c["node", "result", "expires_ns"])
    rows = db.execute(query.where(commands.c.batch == first.id, commands.c.result != PASSED_ON))
    has_failed = {
        node: expires_ns <= now_ns if result == WAITING else result not in (APPLIED, SUPERSEDED)
        for node, result, expires_ns in rows
    }
    is_new_attempt = any(has_failed.values()) and now_ns - first.issued_ns > RETRY_NS
    if is_new_attempt or has_failed.keys() != set(members):
        return None
    shares_a_node = sa.exists().where(
        commands.c.batch == batches.c.id, commands.c.node.in_(_addressed(first.id))
    )
    later = db.execute(in_force.where(batches.c.id > first.id, shares_a_node)).all()
    return None if any(_overlap(change, read_change(row.change)) for row in later) else first.id


def _add_batch(db: sa.Connection, size: int, **columns: Any) -> int:
    insert = batches.insert().returning(batches.c.id)
    return db.execute(insert, columns | {"undone": False, "size": size}).scalar_one()


def _add_commands(
    db: sa.Connection, revised: Mapping[int, Desired], changes: Mapping[int, Change], **columns: Any
) -> None:
    """Store the nodes' new states, and log a command for each. Its id is the state's revision."""
    text_of = functools.cache(to_json)
    rows = [
        columns
        | {"id": row.revision, "node": node, "change": text_of(changes[node]), "result": WAITING}
        for node, row in revised.items()
    ]
    upsert(db, commands, rows)
    desired_store.save(db, revised)


def send(
    db: sa.Connection, to: NodeIds | None, audience: str, operator: str, change: Change,
    now_ns: int,
) -> int:  # fmt: skip
    """Send a change to some nodes, or to all, and return the batch's id.

    A repeat of a batch makes no new one. It only restarts the wait for the nodes that are offline.
    """
    _lock(db, to)
    if not (members := list(db.scalars(recipients(to).order_by(nodes.c.id)))):
        raise InputError(f"no node is in service among {audience}")
    expires_ns = now_ns + TTL_NS
    if (batch := _repeated_batch(db, members, audience, change, now_ns)) is not None:
        waiting = commands.update().where(commands.c.batch == batch, commands.c.result == WAITING)
        db.execute(waiting.values(expires_ns=expires_ns))
        return batch
    columns = {"operator": operator, "issued_ns": now_ns}
    batch = _add_batch(db, len(members), audience=audience, change=to_json(change), **columns)
    step, stored = Step(batch, change, (), expires_ns), desired_store.load(db, recipients(to))

    @functools.cache
    def successor(earlier: State) -> State:
        return earlier.after(step).replacing(earlier)

    revised = {node: stored[node].revised(successor(stored[node].state)) for node in members}
    changes = dict.fromkeys(members, change)
    _add_commands(db, revised, changes, batch=batch, expires_ns=expires_ns, **columns)
    return batch


def undo(db: sa.Connection, batch_id: int, operator: str, now_ns: int) -> int:
    """Undo a batch, and return the id of the batch that does so, which may be an earlier one.

    Each of its nodes gets the sum of its other commands, so later changes stay. Undoing an undo
    brings the original batch back.
    """
    chain = [batch_id]  # Each batch undoes the next, and the last is the original.
    while earlier := db.scalar(sa.select(batches.c.undoes).where(batches.c.id == chain[-1])):
        chain.append(earlier)
    _lock(db, addressed := _addressed(chain[-1]))
    if (batch := db.execute(sa.select(batches).where(batches.c.id == batch_id)).first()) is None:
        raise InputError(f"there is no command {batch_id}")
    if batch.undone:
        undoing = sa.select(batches.c.id).where(batches.c.undoes == batch_id)
        return db.scalars(undoing.order_by(batches.c.undone, batches.c.id.desc()).limit(1)).one()
    for n, each in enumerate(chain):
        db.execute(batches.update().where(batches.c.id == each).values(undone=n % 2 == 0))
    revised = desired_store.summed_again(db, db.scalars(addressed).all(), addressed, now_ns)
    columns = {"operator": operator, "issued_ns": now_ns}
    undo_id = _add_batch(
        db, len(revised), audience=batch.audience, change=batch.change, undoes=batch_id, **columns
    )
    wholes = {node: replace(row.state.change, reset=True) for node, row in revised.items()}
    _add_commands(db, revised, wholes, batch=undo_id, expires_ns=NEVER_NS, **columns)
    return undo_id
