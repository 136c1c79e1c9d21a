"""Keep the names of nodes, streams, groups and operators distinct to the eye.

A name that is in use is never checked again, so the names from before a rule keep working.
"""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Literal

import sqlalchemy as sa

from coherer_central import spelling
from coherer_central.storage.database import in_parts, lock_until_commit
from coherer_central.storage.tables import memberships, name_keys, nodes, tokens
from coherer_central.storage.upserts import upsert
from coherer_core.errors import InputError

Kind = Literal["node", "group", "operator"]

# The columns that hold each kind's names, with the condition that a row must meet.
_USES: dict[Kind, list[tuple[sa.Column[str], sa.ColumnElement[bool]]]] = {
    "node": [(nodes.c.name, sa.true())],
    "group": [(memberships.c.name, sa.true()), (tokens.c.name, tokens.c.role == "join")],
    "operator": [(tokens.c.name, tokens.c.role.in_(("operator", "reader")))],
}


def _in_use(db: sa.Connection, kind: Kind, names: Iterable[str]) -> set[str]:
    found: set[str] = set()
    # A text that is not printable may be more than the database's driver can send.
    sendable = (n for n in names if "\0" not in n and n == n.encode(errors="ignore").decode())
    for part, (column, condition) in itertools.product(in_parts(sendable), _USES[kind]):
        found.update(db.scalars(sa.select(column).where(column.in_(part), condition).distinct()))
    return found


def remember(db: sa.Connection, kind: Kind, names: Iterable[str]) -> None:
    """Store names' keys, so that later names are compared with these."""
    rows = [{"kind": kind, "key": k, "name": n} for n in names for k in spelling.look_keys(n)]
    upsert(db, name_keys, rows)


def claim(db: sa.Connection, kind: Kind, names: Collection[str]) -> None:
    """Raise InputError unless each name is in use already, or is valid and looks like no other."""
    lock_until_commit(db, "names")
    known = _in_use(db, kind, names)
    new = [name for name in dict.fromkeys(names) if name not in known]
    for name in new:
        spelling.check_spelling(name)
        if kind == "node" and spelling.has_colon(name):
            raise InputError(
                f"{name!r} cannot be a node's name, since a colon marks a stream, as in "
                "NODE:STREAM; give another name"
            )
    keys = {name: spelling.look_keys(name) for name in new}
    holders = defaultdict(set)
    for part in in_parts(key for own in keys.values() for key in own):
        query = sa.select(*name_keys.c["key", "name"]).where(name_keys.c.kind == kind)
        for key, name in db.execute(query.where(name_keys.c.key.in_(part))):
            holders[key].add(name)
    taken = _in_use(db, kind, set().union(*holders.values()))
    for name, own in keys.items():
        if alike := taken & set().union(*(holders[key] for key in own)):
            other = min(alike)
            spelt = "" if (name + other).isascii() else f" ({name!a} and {other!a})"
            raise InputError(
                f"{name!r} looks like the {kind} {other!r}{spelt}; give a name that is distinct"
            )
        taken.add(name)
        for key in own:
            holders[key].add(name)
    remember(db, kind, new)


def stream_name(db: sa.Connection, node_name: str, stream: str, siblings: Collection[str]) -> str:
    """Return the name of a node's stream: one of `siblings`, or else a name that is free.

    `siblings` are the names of the node's known streams. No stream is refused for its name, since
    its records would then be lost. An invisible character is spelt out instead, and a name that is
    taken or looks like a sibling's gets a number, as in `south:Sea (2)`.
    """
    if (name := f"{node_name}:{stream}") in siblings:
        return name
    visible = "".join(f"<U+{ord(c):04X}>" if spelling.is_invisible(c) else c for c in stream)
    name = f"{node_name}:{visible}"
    for sibling in siblings:
        if sibling == name or sibling.startswith(f"{name} ("):  # A stream's own name has no space.
            return sibling
    taken = set().union(*map(spelling.look_keys, siblings))
    numbered = (f"{name} ({number})" for number in itertools.count(2))
    return next(
        each
        for each in itertools.chain([name], numbered)
        if taken.isdisjoint(spelling.look_keys(each)) and not _in_use(db, "node", [each])
    )
