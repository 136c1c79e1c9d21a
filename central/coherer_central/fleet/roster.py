"""Which nodes there are: enrolment, groups, muting and retirement, and who changed them."""

import csv
import io
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import sqlalchemy as sa

from coherer_central.fleet.access import Role, checked_name, hashed, is_live, node_token
from coherer_central.fleet.node_state import in_family
from coherer_central.storage.database import upsert
from coherer_central.storage.tables import audit, memberships, nodes, tokens
from coherer_core.errors import InputError

MAX_LISTED_NODES = 20_000
NAME_TITLES = "name", "node", "node name", "hostname"
MAX_LOGGED = 200


def note(db: sa.Connection, who: str, text: str, now_ns: int) -> None:
    db.execute(audit.insert(), {"at_ns": now_ns, "who": who, "text": text})


def logged(db: sa.Connection) -> list[dict[str, Any]]:
    query = sa.select(*audit.c["at_ns", "who", "text"]).order_by(audit.c.id.desc())
    return [dict(row) for row in db.execute(query.limit(MAX_LOGGED)).mappings()]


def names_by_id(db: sa.Connection) -> dict[int, str]:
    """Of every node and stream."""
    return dict(db.execute(sa.select(nodes.c.id, nodes.c.name)).all())


def ids_of(db: sa.Connection, names: Iterable[str]) -> list[int]:
    wanted = set(names)
    query = sa.select(nodes.c.name, nodes.c.id).where(nodes.c.name.in_(wanted))
    found = dict(db.execute(query).all())
    if missing := wanted - found.keys():
        raise InputError(f"there is no node called {min(missing)!r}")
    return list(found.values())


def groups(db: sa.Connection) -> dict[str, list[str]]:
    """Each one's nodes, but for those that are retired."""
    query = sa.select(memberships.c.name, nodes.c.name).join(
        nodes, nodes.c.id == memberships.c.node
    )
    found = defaultdict(list)
    for group, node in sorted(map(tuple, db.execute(query.where(nodes.c.retired_ns.is_(None))))):
        found[group].append(node)
    return found


def add_to(db: sa.Connection, group: str, names: Iterable[str]) -> None:
    checked_name(group)
    upsert(db, memberships, [{"name": group, "node": node} for node in ids_of(db, names)])


def remove_from(db: sa.Connection, group: str, names: Iterable[str]) -> int:
    own = memberships.c.name == group, memberships.c.node.in_(ids_of(db, names))
    return db.execute(memberships.delete().where(*own)).rowcount


def read_list(text: str) -> list[list[str]]:
    """A row for each node: its name, and then its groups. A header names those columns."""
    delimiter = max(",;\t", key=text.count)
    try:
        lines = csv.reader(
            io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True
        )
        rows = [cells for row in lines if any(cells := [cell.strip() for cell in row])]
    except csv.Error as error:
        raise InputError(f"the list's quotes are broken ({error})") from None
    rows = [row for row in rows if not row[0].startswith("```")]
    for n, header in enumerate([cell.lower() for cell in row] for row in rows[:10]):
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
    """A token for each new node, by name. A name that is taken could be another machine's."""
    issued = {}
    for name, *own_groups in rows:
        if db.scalar(sa.select(nodes.c.id).where(nodes.c.name == checked_name(name))):
            raise InputError(f"there is already a node called {name!r}; give another name")
        issued[name] = node_token(db, name, now_ns)
        for group in filter(None, own_groups):
            add_to(db, group, [name])
    return issued


def join(db: sa.Connection, token: str, name: str, now_ns: int) -> str | None:
    """A new node's token, or None if the join token is no good."""
    own = tokens.c.hash == hashed(token), tokens.c.role == Role.JOIN, is_live(now_ns)
    # The lock keeps two machines that ask at once from both getting the name.
    if (group := db.scalar(sa.select(tokens.c.name).where(*own).with_for_update())) is None:
        return None
    issued = enrol(db, [(name, group)], now_ns)[name]
    note(db, "a join token", f"added the node {name}" + f" to {group}" * bool(group), now_ns)
    return issued


def mute(db: sa.Connection, name: str, until_ns: int | None) -> None:
    db.execute(nodes.update().where(in_family(*ids_of(db, [name]))).values(muted_until_ns=until_ns))


def retire(db: sa.Connection, name: str, now_ns: int) -> int:
    """Returns how many tokens it had."""
    (node,) = ids_of(db, [name])
    if db.scalar(sa.select(nodes.c.parent).where(nodes.c.id == node)) is not None:
        raise InputError(f"{name} is a stream; mute it, or retire its node")
    db.execute(nodes.update().where(in_family(node)).values(retired_ns=now_ns))
    return db.execute(tokens.delete().where(tokens.c.node == node)).rowcount
