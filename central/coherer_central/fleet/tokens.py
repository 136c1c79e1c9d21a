"""List, rotate, revoke and reinstate tokens."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from coherer_central.fleet import token_log
from coherer_central.fleet.access import (
    ID_CHARACTERS,
    LINK_S,
    PERSON_ROLES,
    Role,
    is_unexpired,
    new_token,
)
from coherer_central.storage.tables import token_endings, tokens
from coherer_central.storage.upserts import upsert
from coherer_core.buckets import SECOND_NS
from coherer_core.errors import InputError

KINDS = {"node": (Role.NODE,), "operator": PERSON_ROLES}


def live_tokens(db: sa.Connection, now_ns: int) -> Sequence[Any]:
    """Return the rows of the tokens and logins that are valid, or that a restore holds."""
    parents = tokens.alias("parents")
    has_parent = sa.exists().where(parents.c.hash == tokens.c.parent, is_unexpired(now_ns, parents))
    query = sa.select(tokens).where(is_unexpired(now_ns), tokens.c.parent.is_(None) | has_parent)
    return db.execute(query.order_by(tokens.c.role, tokens.c.name, tokens.c.issued_ns)).all()


def _tokens_of(
    db: sa.Connection, name: str, kind: str | None, now_ns: int
) -> tuple[str, list[Any]]:
    """Return whether a name is a node's or an operator's, and its tokens, the newest last."""
    query = sa.select(tokens).where(tokens.c.name == name, is_unexpired(now_ns))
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


def _note_endings(db: sa.Connection, hashes: Sequence[str], at_ns: int) -> None:
    """Record when tokens stop working, so that no restore revives them."""
    upsert(db, token_endings, [{"hash": key, "at_ns": at_ns} for key in hashes], least=("at_ns",))
    token_log.record(db, token_log.Entry(1, endings=dict.fromkeys(hashes, at_ns)))


def revoke_where(db: sa.Connection, chosen: sa.ColumnElement[bool]) -> Sequence[Any]:
    """Revoke the chosen tokens, which ends their logins too, and return their rows."""
    rows = db.execute(tokens.delete().where(chosen).returning(tokens)).all()
    _note_endings(db, [row.hash for row in rows], 0)  # No clock that is set back revives these.
    return rows


def revoke(db: sa.Connection, name: str, kind: str | None, now_ns: int) -> tuple[str, int]:
    """Revoke a name's tokens and their logins. Return the name's kind and its count of tokens."""
    kind, own = _tokens_of(db, name, kind, now_ns)
    revoke_where(db, tokens.c.hash.in_([row.hash for row in own]))
    return kind, len(own)


def revoke_by_id(db: sa.Connection, token_id: str) -> Any:
    """Revoke the token that is listed under an id, and return its row."""
    own = sa.func.substr(tokens.c.hash, 1, ID_CHARACTERS) == token_id
    if not (rows := revoke_where(db, own)):
        raise InputError(f"no token has the id {token_id!r}; see 'coherer central tokens'")
    return rows[0]


def rotate(db: sa.Connection, name: str, kind: str | None, grace_s: float, now_ns: int) -> str:
    """Return a new token, and let the old ones work for `grace_s` while it is installed."""
    _, own = _tokens_of(db, name, kind, now_ns)
    if len({row.role for row in own}) > 1:
        raise InputError(f"{name!r} has read-only and full tokens; revoke one kind by its --id")
    until_ns = now_ns + int(grace_s * SECOND_NS)
    old = tokens.update().where(
        tokens.c.hash.in_([row.hash for row in own]), is_unexpired(until_ns)
    )
    ending = db.scalars(old.values(expires_ns=until_ns).returning(tokens.c.hash)).all()
    _note_endings(db, ending, until_ns)
    return new_token(db, Role(own[-1].role), name, now_ns, node=own[-1].node)


def reinstate(db: sa.Connection, name: str | None, kind: str | None, now_ns: int) -> int:
    """Let a name's held tokens work again, or with no name every node's. Return their count."""
    chosen: sa.ColumnElement[bool] = (tokens.c.role == Role.NODE) & is_unexpired(now_ns)
    if name is not None:
        chosen = tokens.c.hash.in_([row.hash for row in _tokens_of(db, name, kind, now_ns)[1]])
    change = tokens.update().where(chosen, tokens.c.held).values(held=None)
    freed = {
        row.hash: token_log.Token(row.name, row.role, row.issued_ns, row.expires_ns)
        for row in db.execute(change.returning(tokens)).all()
    }
    token_log.record(db, token_log.Entry(1, tokens=freed))
    return len(freed)


def login_link_token(db: sa.Connection, name: str, now_ns: int) -> str:
    """Return a token that logs an operator in once, for use in a link."""
    parent = _tokens_of(db, name, "operator", now_ns)[1][-1]
    if parent.held:
        raise InputError(f"a restore holds the token of {name}; reinstate it, or rotate it")
    return new_token(db, Role.LINK, name, now_ns, LINK_S, parent=parent.hash)


def end_logins(db: sa.Connection, name: str, now_ns: int) -> int:
    """End an operator's logins and login links, and return their count."""
    _tokens_of(db, name, "operator", now_ns)
    own = tokens.c.name == name, tokens.c.parent.is_not(None), is_unexpired(now_ns)
    return db.execute(tokens.delete().where(*own)).rowcount
