"""Tokens and logins. They are long and random, so a fast hash of each is all that is stored."""

import hashlib
import secrets
import time
from enum import StrEnum
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa

from coherer_central.storage.database import Database, upsert
from coherer_central.storage.tables import nodes, tokens
from coherer_core.buckets import SECOND_NS
from coherer_core.errors import InputError
from coherer_core.records.gaps import Word

LOGIN_S, LINK_S = 12 * 3600, 600
ID_CHARACTERS = 12  # of a hash, by which a token is listed


class Role(StrEnum):
    NODE = "node"
    OPERATOR = "operator"
    READER = "reader"
    JOIN = "join"  # its name is the group that its nodes join, or ""
    # Each of these stands for its `parent`, an operator's or a reader's token, while that lasts.
    LINK = "link"
    LOGIN = "login"


PEOPLE = Role.OPERATOR, Role.READER


class Holder(NamedTuple):
    name: str
    node: int | None  # None unless it is a node
    role: Role = Role.OPERATOR


def hashed(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def is_live(now_ns: Any, table: sa.FromClause = tokens) -> sa.ColumnElement[bool]:
    return table.c.expires_ns.is_(None) | (table.c.expires_ns > now_ns)


def checked_name(name: str) -> str:
    try:
        if not msgspec.convert(name, Word).strip(" ./"):
            raise ValueError
    except ValueError:
        raise InputError(
            f"{name[:80]!r} cannot be a name; use 1 to 64 printable characters"
        ) from None
    return name


def new_token(
    db: sa.Connection, role: Role, name: str, now_ns: int, lasts_s: float | None = None, **more: Any
) -> str:
    token = f"{role}_{secrets.token_urlsafe(32)}"
    expires_ns = None if lasts_s is None else now_ns + int(lasts_s * SECOND_NS)
    row = {"hash": hashed(token), "name": name, "role": role, "issued_ns": now_ns}
    db.execute(tokens.insert(), row | {"expires_ns": expires_ns} | more)
    return token


def node_token(db: sa.Connection, name: str, now_ns: int) -> str:
    """It adds the node if it is new, and brings it back if it was retired."""
    upsert(db, nodes, [{"name": checked_name(name), "start": "", "added_ns": now_ns}])
    node, parent = db.execute(
        sa.select(nodes.c.id, nodes.c.parent).where(nodes.c.name == name)
    ).one()
    if parent is not None:
        raise InputError(f"{name} is a stream of another node; give another name")
    family = (nodes.c.id == node) | (nodes.c.parent == node)
    db.execute(
        nodes.update().where(family, nodes.c.retired_ns.is_not(None)).values(retired_ns=None)
    )
    return new_token(db, Role.NODE, name, now_ns, node=node)


def issue(database: Database, name: str, for_node: bool, now_ns: int | None = None) -> str:
    """A name may hold several tokens, so that one can be replaced without a pause."""
    with database.writing() as db:
        if for_node:
            return node_token(db, name, now_ns or time.time_ns())
        return new_token(db, Role.OPERATOR, checked_name(name), now_ns or time.time_ns())


def holder_of(database: Database, token: str, now_ns: int | None = None) -> Holder | None:
    query = sa.select(tokens).where(tokens.c.hash == hashed(token), tokens.c.parent.is_(None))
    with database.reading() as db:
        row = db.execute(query.where(is_live(now_ns or time.time_ns()))).first()
    return Holder(row.name, row.node, Role(row.role)) if row else None


def _parent(db: sa.Connection, token: str, role: Role, now_ns: int) -> Any:
    own = tokens.alias("own")
    query = sa.select(tokens).join(own, own.c.parent == tokens.c.hash)
    query = query.where(own.c.hash == hashed(token), own.c.role == role)
    return db.execute(query.where(is_live(now_ns), is_live(now_ns, own))).first()


def logged_in(database: Database, cookie: str, now_ns: int) -> Holder | None:
    with database.reading() as db:
        row = _parent(db, cookie, Role.LOGIN, now_ns)
    return Holder(row.name, None, Role(row.role)) if row else None


def log_in(database: Database, token: str, now_ns: int) -> str | None:
    """A cookie, for a person's token or for a link, which this uses up."""
    own = tokens.c.hash == hashed(token)
    with database.reading() as db:
        query = sa.select(tokens).where(own, tokens.c.role.in_(PEOPLE), is_live(now_ns))
        person = db.execute(query).first() or _parent(db, token, Role.LINK, now_ns)
    if person is None:
        return None
    with database.writing() as db:
        if person.hash != hashed(token) and not db.execute(tokens.delete().where(own)).rowcount:
            return None
        return new_token(db, Role.LOGIN, person.name, now_ns, LOGIN_S, parent=person.hash)


def log_out(database: Database, cookie: str) -> None:
    with database.writing() as db:
        db.execute(
            tokens.delete().where(tokens.c.hash == hashed(cookie), tokens.c.role == Role.LOGIN)
        )
