"""Issue and check tokens and logins. They are long and random, so a fast hash is safe to store."""

import hashlib
import secrets
import time
from collections.abc import Collection, Sequence
from enum import StrEnum
from typing import Any, NamedTuple

import sqlalchemy as sa

from coherer_central.fleet import names, token_log
from coherer_central.storage.database import Database, in_parts
from coherer_central.storage.tables import nodes, tokens
from coherer_central.storage.upserts import upsert
from coherer_core.buckets import SECOND_NS
from coherer_core.errors import InputError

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


def is_unexpired(now_ns: Any, table: sa.FromClause = tokens) -> sa.ColumnElement[bool]:
    return table.c.expires_ns.is_(None) | (table.c.expires_ns > now_ns)


def is_live(now_ns: Any, table: sa.FromClause = tokens) -> sa.ColumnElement[bool]:
    """Return the SQL condition that a token works: it has not expired, and no restore holds it."""
    return is_unexpired(now_ns, table) & table.c.held.is_not(sa.true())


def _issue(db: sa.Connection, role: Role, rows: Sequence[dict[str, Any]]) -> list[str]:
    """Store a new token's hash with each row, and return the tokens."""
    issued = [f"{role}_{secrets.token_urlsafe(32)}" for _ in rows]
    stored = {token_hash_of(token): row for token, row in zip(issued, rows, strict=True)}
    db.execute(tokens.insert(), [row | {"hash": key, "role": role} for key, row in stored.items()])
    if role not in (Role.LINK, Role.LOGIN):
        logged = {
            key: token_log.Token(row["name"], role, row["issued_ns"], row.get("expires_ns"))
            for key, row in stored.items()
        }
        token_log.record(db, token_log.Entry(1, tokens=logged))
    return issued


def new_token(
    db: sa.Connection, role: Role, name: str, now_ns: int, lasts_s: float | None = None, **more: Any
) -> str:
    """Store the hash of a new token, and return the token. `more` sets further columns."""
    if role in PERSON_ROLES:
        names.claim(db, "operator", [name])
    elif role is Role.JOIN and name:
        names.claim(db, "group", [name])
    expires_ns = None if lasts_s is None else now_ns + int(lasts_s * SECOND_NS)
    row = {"name": name, "issued_ns": now_ns, "expires_ns": expires_ns}
    return _issue(db, role, [row | more])[0]


def add_nodes(db: sa.Connection, node_names: Collection[str], now_ns: int) -> dict[str, int]:
    """Add the nodes that are new, bring back those that are retired, and return each one's id."""
    upsert(db, nodes, [{"name": name, "start": "", "added_ns": now_ns} for name in node_names])
    ids = {}
    for part in in_parts(node_names):
        for row in db.execute(sa.select(nodes).where(nodes.c.name.in_(part))).all():
            if row.parent is not None:
                raise InputError(f"{row.name} is a stream of another node; give another name")
            if row.retired_ns is not None:
                family = (nodes.c.id == row.id) | (nodes.c.parent == row.id)
                db.execute(nodes.update().where(family).values(retired_ns=None))
            ids[row.name] = row.id
    return ids


def node_tokens(db: sa.Connection, node_names: Sequence[str], now_ns: int) -> list[str]:
    """Return a new token for each node. A new node is added, and a retired one is brought back."""
    names.claim(db, "node", node_names)
    ids = add_nodes(db, node_names, now_ns)
    rows = [{"name": name, "node": ids[name], "issued_ns": now_ns} for name in node_names]
    return _issue(db, Role.NODE, rows)


def issue_token(database: Database, name: str, for_node: bool, now_ns: int | None = None) -> str:
    """Return a new token. A name may hold several, so that one can be replaced without a pause."""
    with database.writing() as db:
        if for_node:
            return node_tokens(db, [name], now_ns or time.time_ns())[0]
        return new_token(db, Role.OPERATOR, name, now_ns or time.time_ns())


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
