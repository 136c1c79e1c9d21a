"""Enrol, group, mute and retire nodes, and keep a log of who did so."""

import csv
import io
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import sqlalchemy as sa

from coherer_central.fleet.access import Role, checked_name, is_live, node_token, token_hash_of
from coherer_central.fleet.node_state import is_node_or_stream_of
from coherer_central.storage.tables import audit, memberships, nodes, tokens
from coherer_central.storage.upserts import upsert
from coherer_core.errors import InputError

MAX_LISTED_NODES = 20_000  # in one file, which is enrolled in one transaction
NAME_TITLES = "name", "node", "node name", "hostname"  # the titles that a column of names may have
HEADER_LINES = 10  # at the top of a list, in which its header is looked for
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
    checked_name(group)
    upsert(db, memberships, [{"name": group, "node": node} for node in ids_of(db, names)])


def remove_from_group(db: sa.Connection, group: str, names: Iterable[str]) -> int:
    """Take nodes out of a group, and return how many were in it."""
    own = memberships.c.name == group, memberships.c.node.in_(ids_of(db, names))
    return db.execute(memberships.delete().where(*own)).rowcount


def read_list(text: str) -> list[list[str]]:
    """Parse a CSV list of nodes into rows, each a node's name followed by its groups.

    If the list has a header, only the columns that it titles as the name or as groups are read.
    """
    delimiter = max(",;\t", key=text.count)
    try:
        lines = csv.reader(
            io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True
        )
        rows = [cells for row in lines if any(cells := [cell.strip() for cell in row])]
    except csv.Error as error:
        raise InputError(f"the list's quotes are broken ({error})") from None
    rows = [row for row in rows if not row[0].startswith("```")]
    for n, header in enumerate([cell.lower() for cell in row] for row in rows[:HEADER_LINES]):
        named = [header.index(title) for title in NAME_TITLES if title in header]
        if n == 0 and not named and {"group", "groups"} & set(header):
            raise InputError("the list's header has no column called name")
        if "name" in header or (named and n == 0):
            kept = [named[0], *(k for k, c in enumerate(header) if c.startswith("group"))]
            rows = [[row[k] if k < len(row) else "" for k in kept] for row in rows[n + 1 :]]
            break
    if not 0 < len(rows) <= MAX_LISTED_NODES:
        raise InputError(f"the list must have 1 to {MAX_LISTED_NODES:,} nodes")
    return rows


def enrol(db: sa.Connection, rows: Sequence[Sequence[str]], now_ns: int) -> dict[str, str]:
    """Add new nodes, and return a token for each by name.

    A name that is taken raises InputError, since it could be another machine's.
    """
    issued = {}
    for name, *own_groups in rows:
        if db.scalar(sa.select(nodes.c.id).where(nodes.c.name == checked_name(name))):
            raise InputError(f"there is already a node called {name!r}; give another name")
        issued[name] = node_token(db, name, now_ns)
        for group in filter(None, own_groups):
            add_to_group(db, group, [name])
    return issued


def join(db: sa.Connection, token: str, name: str, now_ns: int) -> str | None:
    """Enrol a node with a join token. Return the node's token, or None if `token` is not valid."""
    own = tokens.c.hash == token_hash_of(token), tokens.c.role == Role.JOIN, is_live(now_ns)
    # The lock keeps two machines that ask at once from both getting the name.
    if (group := db.scalar(sa.select(tokens.c.name).where(*own).with_for_update())) is None:
        return None
    issued = enrol(db, [(name, group)], now_ns)[name]
    log_change(db, "a join token", f"added the node {name}" + f" to {group}" * bool(group), now_ns)
    return issued


def mute(db: sa.Connection, name: str, until_ns: int | None) -> None:
    db.execute(
        nodes.update()
        .where(is_node_or_stream_of(*ids_of(db, [name])))
        .values(muted_until_ns=until_ns)
    )


def retire(db: sa.Connection, name: str, now_ns: int) -> int:
    """Retire a node and its streams, and return the count of tokens that this revoked."""
    (node,) = ids_of(db, [name])
    if db.scalar(sa.select(nodes.c.parent).where(nodes.c.id == node)) is not None:
        raise InputError(f"{name} is a stream; mute it, or retire its node")
    db.execute(nodes.update().where(is_node_or_stream_of(node)).values(retired_ns=now_ns))
    return db.execute(tokens.delete().where(tokens.c.node == node)).rowcount
