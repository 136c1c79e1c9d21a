"""Enrol, group, mute and retire nodes, and keep a log of who did so."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import sqlalchemy as sa

from coherer_central.fleet.access import Role, is_live, node_tokens, token_hash_of
from coherer_central.fleet.names import claim
from coherer_central.fleet.node_state import is_node_or_stream_of
from coherer_central.fleet.tokens import revoke_where
from coherer_central.formatting import clock
from coherer_central.storage.database import in_parts
from coherer_central.storage.tables import audit, memberships, nodes, tokens
from coherer_central.storage.upserts import upsert
from coherer_core.errors import InputError

MAX_LOGGED = 200  # the entries of the log that are shown


def log_change(db: sa.Connection, who: str, text: str, now_ns: int) -> None:
    """Add an entry to the log of changes to nodes, groups and tokens."""
    db.execute(audit.insert(), {"at_ns": now_ns, "who": who, "text": text})


def logged_changes(db: sa.Connection) -> list[dict[str, Any]]:
    """Return the latest entries of the log of changes, the newest first."""
    query = sa.select(*audit.c["at_ns", "who", "text"]).order_by(audit.c.id.desc())
    return [dict(row) for row in db.execute(query.limit(MAX_LOGGED)).mappings()]


def names_by_id(db: sa.Connection) -> dict[int, str]:
    """Return the name of every node and stream."""
    return dict(db.execute(sa.select(nodes.c.id, nodes.c.name)).all())


def ids_of(db: sa.Connection, names: Iterable[str]) -> list[int]:
    """Return the ids of the named nodes, in no set order. Raise InputError for an unknown name."""
    wanted = set(names)
    query = sa.select(nodes.c.name, nodes.c.id).where(nodes.c.name.in_(wanted))
    found = dict(db.execute(query).all())
    if missing := wanted - found.keys():
        raise InputError(f"there is no node called {min(missing)!r}")
    return list(found.values())


def groups(db: sa.Connection) -> dict[str, list[str]]:
    """Return the names of each group's nodes, except for retired nodes."""
    query = sa.select(memberships.c.name, nodes.c.name).join(
        nodes, nodes.c.id == memberships.c.node
    )
    found = defaultdict(list)
    for group, node in sorted(map(tuple, db.execute(query.where(nodes.c.retired_ns.is_(None))))):
        found[group].append(node)
    return found


def add_to_group(db: sa.Connection, group: str, names: Iterable[str]) -> None:
    claim(db, "group", [group])
    upsert(db, memberships, [{"name": group, "node": node} for node in ids_of(db, names)])


def remove_from_group(db: sa.Connection, group: str, names: Iterable[str]) -> int:
    """Take nodes out of a group, and return how many were in it."""
    own = memberships.c.name == group, memberships.c.node.in_(ids_of(db, names))
    return db.execute(memberships.delete().where(*own)).rowcount


def _is_unused() -> sa.ColumnElement[bool]:
    """Return the SQL condition that a node has never reported, for itself or for a stream."""
    streams = nodes.alias("streams")
    has_streams = sa.exists().where(streams.c.parent == nodes.c.id)
    return (nodes.c.start == "") & nodes.c.parent.is_(None) & ~has_streams


def enrol(db: sa.Connection, rows: Sequence[Sequence[str]], now_ns: int) -> dict[str, str]:
    """Add new nodes, each given as its name and then its groups. Return their tokens by name.

    A name that is taken raises InputError, since it could be another machine's. The name of a node
    that was retired before it ever reported is free.
    """
    listed = [row[0] for row in rows]
    claim(db, "node", listed)
    is_free = nodes.c.retired_ns.is_not(None) & _is_unused()
    for part in in_parts(listed):
        if taken := db.scalar(sa.select(nodes.c.name).where(nodes.c.name.in_(part), ~is_free)):
            raise InputError(f"there is already a node called {taken!r}; give another name")
    issued = dict(zip(listed, node_tokens(db, listed, now_ns), strict=True))
    members = [(group, name) for name, *own_groups in rows for group in own_groups if group]
    claim(db, "group", [group for group, _ in members])
    ids: dict[str, int] = {}
    for part in in_parts(listed):
        query = sa.select(nodes.c.name, nodes.c.id).where(nodes.c.name.in_(part))
        ids.update(db.execute(query).all())
    upsert(db, memberships, [{"name": group, "node": ids[name]} for group, name in members])
    return issued


def join(db: sa.Connection, token: str, name: str, now_ns: int) -> str | None:
    """Enrol a node with a join token. Return the node's token, or None if `token` is not valid."""
    own = tokens.c.hash == token_hash_of(token), tokens.c.role == Role.JOIN, is_live(now_ns)
    # The lock keeps the token from being revoked meanwhile.
    if (group := db.scalar(sa.select(tokens.c.name).where(*own).with_for_update())) is None:
        return None
    issued = enrol(db, [(name, group)], now_ns)[name]
    log_change(db, "a join token", f"added the node {name}" + f" to {group}" * bool(group), now_ns)
    return issued


def withdraw(db: sa.Connection, name: str, now_ns: int) -> None:
    """Take back the enrolment of a node that could not save its token, which frees its name."""
    if not (node := db.scalar(sa.select(nodes.c.id).where(nodes.c.name == name, _is_unused()))):
        raise InputError(f"{name} has reported, so only an operator can retire it")
    retire(db, name, now_ns)
    db.execute(memberships.delete().where(memberships.c.node == node))
    log_change(db, f"the node {name}", "withdrew, since it could not save its token", now_ns)


def mute(db: sa.Connection, name: str, seconds: float, now_ns: int) -> str:
    """Mute a node and its streams, or with 0 seconds end that. Return words for the log."""
    until_ns = now_ns + int(seconds * 1e9) if seconds else None
    own = is_node_or_stream_of(*ids_of(db, [name]))
    db.execute(nodes.update().where(own).values(muted_until_ns=until_ns))
    return f"muted {name} until {clock(until_ns)} UTC" if until_ns else f"unmuted {name}"


def retire(db: sa.Connection, name: str, now_ns: int) -> int:
    """Retire a node and its streams, and return the count of tokens that this revoked."""
    (node,) = ids_of(db, [name])
    if db.scalar(sa.select(nodes.c.parent).where(nodes.c.id == node)) is not None:
        raise InputError(f"{name} is a stream; mute it, or retire its node")
    db.execute(nodes.update().where(is_node_or_stream_of(node)).values(retired_ns=now_ns))
    return len(revoke_where(db, tokens.c.node == node))
