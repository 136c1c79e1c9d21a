"""Issue and check tokens and logins. They are long and random, so a fast hash is safe to store."""

import hashlib
import secrets
import time
from enum import StrEnum
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa

from coherer_central.storage.database import Database
from coherer_central.storage.tables import nodes, tokens
from coherer_central.storage.upserts import upsert
from coherer_core.buckets import SECOND_NS
from coherer_core.errors import InputError
from coherer_core.records.gaps import Word

LOGIN_S = 12 * 3600  # a login lasts for a working day
LINK_S = 600  # a login link is short-lived, since it may stay in a browser's history
ID_CHARACTERS = 12  # the start of a token's hash, by which the token is listed and revoked


class Role(StrEnum):
    """The kinds of token."""

    NODE = "node"
    OPERATOR = "operator"
    READER = "reader"
    JOIN = "join"  # the token's name is the group that its nodes join, or ""
    # A link or a login acts as its `parent`, an operator's or a reader's token, while that is
    # valid.
    LINK = "link"
    LOGIN = "login"


PERSON_ROLES = Role.OPERATOR, Role.READER


class Holder(NamedTuple):
    """The node or the person that a token belongs to."""

    name: str
    node: int | None  # None unless the token is a node's
    role: Role = Role.OPERATOR


def token_hash_of(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def is_live(now_ns: Any, table: sa.FromClause = tokens) -> sa.ColumnElement[bool]:
    """Return the SQL condition that a token has not expired."""
    return table.c.expires_ns.is_(None) | (table.c.expires_ns > now_ns)


def checked_name(name: str) -> str:
    """Return a name for a node, a group or an operator, or raise InputError if it is not valid."""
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
    """Store the hash of a new token, and return the token. `more` sets further columns."""
    token = f"{role}_{secrets.token_urlsafe(32)}"
    expires_ns = None if lasts_s is None else now_ns + int(lasts_s * SECOND_NS)
    row = {"hash": token_hash_of(token), "name": name, "role": role, "issued_ns": now_ns}
    db.execute(tokens.insert(), row | {"expires_ns": expires_ns} | more)
    return token


def node_token(db: sa.Connection, name: str, now_ns: int) -> str:
    """Return a new token for a node. A new node is added, and a retired one is brought back."""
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


def issue_token(database: Database, name: str, for_node: bool, now_ns: int | None = None) -> str:
    """Return a new token. A name may hold several, so that one can be replaced without a pause."""
    with database.writing() as db:
        if for_node:
            return node_token(db, name, now_ns or time.time_ns())
        return new_token(db, Role.OPERATOR, checked_name(name), now_ns or time.time_ns())


def holder_of(database: Database, token: str, now_ns: int | None = None) -> Holder | None:
    """Return the holder of a valid bearer token. A link or a login is not a bearer token."""
    query = sa.select(tokens).where(
        tokens.c.hash == token_hash_of(token), tokens.c.parent.is_(None)
    )
    with database.reading() as db:
        row = db.execute(query.where(is_live(now_ns or time.time_ns()))).first()
    return Holder(row.name, row.node, Role(row.role)) if row else None


def _parent_token(db: sa.Connection, token: str, role: Role, now_ns: int) -> Any:
    """Return the row of the token that a link or a login came from, if both are still valid."""
    own = tokens.alias("own")
    query = sa.select(tokens).join(own, own.c.parent == tokens.c.hash)
    query = query.where(own.c.hash == token_hash_of(token), own.c.role == role)
    return db.execute(query.where(is_live(now_ns), is_live(now_ns, own))).first()


def logged_in(database: Database, cookie: str, now_ns: int) -> Holder | None:
    """Return the person whose login cookie this is, or None."""
    with database.reading() as db:
        row = _parent_token(db, cookie, Role.LOGIN, now_ns)
    return Holder(row.name, None, Role(row.role)) if row else None


def log_in(database: Database, token: str, now_ns: int) -> str | None:
    """Exchange a person's token or a login link for a cookie. A link works only once."""
    own = tokens.c.hash == token_hash_of(token)
    with database.reading() as db:
        query = sa.select(tokens).where(own, tokens.c.role.in_(PERSON_ROLES), is_live(now_ns))
        person = db.execute(query).first() or _parent_token(db, token, Role.LINK, now_ns)
    if person is None:
        return None
    with database.writing() as db:
        if (
            person.hash != token_hash_of(token)
            and not db.execute(tokens.delete().where(own)).rowcount
        ):
            return None
        return new_token(db, Role.LOGIN, person.name, now_ns, LOGIN_S, parent=person.hash)


def log_out(database: Database, cookie: str) -> None:
    with database.writing() as db:
        db.execute(
            tokens.delete().where(
                tokens.c.hash == token_hash_of(cookie), tokens.c.role == Role.LOGIN
            )
        )
