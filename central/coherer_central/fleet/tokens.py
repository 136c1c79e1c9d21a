"""List, rotate and revoke tokens."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from coherer_central.fleet.access import (
    ID_CHARACTERS,
    LINK_S,
    PERSON_ROLES,
    Role,
    is_live,
    new_token,
)
from coherer_central.storage.tables import tokens
from coherer_core.buckets import SECOND_NS
from coherer_core.errors import InputError

KINDS = {"node": (Role.NODE,), "operator": PERSON_ROLES}


def live_tokens(db: sa.Connection, now_ns: int) -> Sequence[Any]:
    """Return the rows of the tokens and logins that are still valid."""
    parents = tokens.alias("parents")
    has_parent = sa.exists().where(parents.c.hash == tokens.c.parent, is_live(now_ns, parents))
    query = sa.select(tokens).where(is_live(now_ns), tokens.c.parent.is_(None) | has_parent)
    return db.execute(query.order_by(tokens.c.role, tokens.c.name, tokens.c.issued_ns)).all()


def _tokens_of(
    db: sa.Connection, name: str, kind: str | None, now_ns: int
) -> tuple[str, list[Any]]:
    """Return whether a name is a node's or an operator's, and its tokens, the newest last."""
    query = sa.select(tokens).where(tokens.c.name == name, is_live(now_ns))
    rows = sorted(db.execute(query), key=lambda row: row.issued_ns or 0)
    held = {k: own for k in KINDS if (own := [row for row in rows if row.role in KINDS[k]])}
    held = {k: own for k, own in held.items() if kind in (None, k)}
    if len(held) > 1:
        raise InputError(f"{name!r} is both a node and an operator; give --node or --operator")
    if not held:
        raise InputError(
            f"no {kind or 'node or operator'} called {name!r} has a token; check the name"
        )
    return held.popitem()


def revoke(db: sa.Connection, name: str, kind: str | None, now_ns: int) -> tuple[str, int]:
    """Revoke a name's tokens and their logins. Return the name's kind and its count of tokens."""
    kind, own = _tokens_of(db, name, kind, now_ns)
    hashes = [row.hash for row in own]
    db.execute(tokens.delete().where(tokens.c.hash.in_(hashes) | tokens.c.parent.in_(hashes)))
    return kind, len(own)


def revoke_by_id(db: sa.Connection, token_id: str) -> Any:
    """Revoke the token that is listed under an id, and return its row."""
    own = sa.func.substr(tokens.c.hash, 1, ID_CHARACTERS) == token_id
    if (row := db.execute(tokens.delete().where(own).returning(tokens)).first()) is None:
        raise InputError(f"no token has the id {token_id!r}; see 'coherer central tokens'")
    return row


def rotate(db: sa.Connection, name: str, kind: str | None, grace_s: float, now_ns: int) -> str:
    """Return a new token, and let the old ones work for `grace_s` while it is installed."""
    _, own = _tokens_of(db, name, kind, now_ns)
    if len({row.role for row in own}) > 1:
        raise InputError(f"{name!r} has read-only and full tokens; revoke one kind by its --id")
    until_ns = now_ns + int(grace_s * SECOND_NS)
    old = tokens.c.hash.in_([row.hash for row in own]), is_live(until_ns)
    db.execute(tokens.update().where(*old).values(expires_ns=until_ns))
    return new_token(db, Role(own[-1].role), name, now_ns, node=own[-1].node)


def login_link_token(db: sa.Connection, name: str, now_ns: int) -> str:
    """Return a token that logs an operator in once, for use in a link."""
    parent = _tokens_of(db, name, "operator", now_ns)[1][-1]
    return new_token(db, Role.LINK, name, now_ns, LINK_S, parent=parent.hash)


def end_logins(db: sa.Connection, name: str, now_ns: int) -> int:
    """End an operator's logins and login links, and return their count."""
    _tokens_of(db, name, "operator", now_ns)
    own = tokens.c.name == name, tokens.c.parent.is_not(None), is_live(now_ns)
    return db.execute(tokens.delete().where(*own)).rowcount
