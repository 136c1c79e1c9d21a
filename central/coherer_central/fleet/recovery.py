"""Bring a restored database's tokens up to date, or hold them if that cannot be done."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
import sqlalchemy as sa

from coherer_central.fleet import access, names, token_log
from coherer_central.fleet.access import PERSON_ROLES, Role
from coherer_central.fleet.token_log import Entry, Token
from coherer_central.storage import homes
from coherer_central.storage.database import url_of
from coherer_central.storage.tables import token_endings, tokens
from coherer_central.storage.upserts import upsert
from coherer_core.errors import InputError


@dataclass
class Outcome:
    """What a restore did to the tokens."""

    consulted: list[str]  # the locations whose records were read
    unreadable: list[str]  # the locations whose records were needed, and could not be read
    ended: list[Token]  # revoked or replaced since the backup
    added: list[Token]  # issued since the backup
    held: list[Token]


def _gather(
    db: sa.Connection, backed_up: Entry, old_db: str | None, guesses: Sequence[str]
) -> tuple[Entry, list[str], list[str]]:
    """Sum the fleet's records of tokens. Also return the locations read, and those unreadable."""
    fleet, (origin, *_) = homes.fleet_and_locations(db)
    needed = [old_db or origin] if old_db or origin else []
    places = [*needed, *([origin] if origin else guesses), homes.location_of(db.engine.url)]
    total, consulted, tried = Entry(1), [], set()
    for place in places:  # The list grows with each record's successors.
        if place in tried:
            continue
        tried.add(place)
        if found := token_log.read(place, fleet, backed_up.tokens.keys(), db.engine.url):
            # A token that one record holds is vouched for by another that does not.
            vouched = {key: token for key, token in total.tokens.items() if not token.held}
            total.add(found)
            total.tokens |= vouched
            consulted.append(place)
            places += found.successors
            needed += [] if old_db else found.successors
    if old_db and old_db not in consulted:
        raise InputError(
            "nothing was restored: --old-db is missing, damaged or another fleet's; "
            "correct it, or leave it out"
        )
    shown = [homes.location_of(url_of(place)) for place in consulted]  # without passwords
    return total, shown, sorted(set(needed) - set(consulted))


def update_tokens(
    db: sa.Connection, old_db: str | None, guesses: Sequence[str], now_ns: int
) -> Outcome:
    """Give a database that was just filled from a backup the tokens that the fleet has today.

    They are read from `old_db`, or else from where the backup was made. A backup that does not say
    where that was is tried against `guesses`. Unless the record is whole, every token is held,
    since any of them may have been revoked. The nodes keep their records meanwhile.
    """
    backed_up = token_log.in_tables(db)
    latest, consulted, unreadable = _gather(db, backed_up, old_db, guesses)
    is_whole = bool(consulted) and not unreadable
    # The releases before `token_endings` only deleted a revoked token.
    gone = backed_up.tokens.keys() - latest.tokens.keys() if is_whole else ()
    latest.add(Entry(1, endings=dict.fromkeys(gone, now_ns)))
    latest.add(Entry(1, endings=backed_up.endings))

    valid = {}
    for key, token in (backed_up.tokens | latest.tokens).items():
        ends = [at for at in (token.expires_ns, latest.endings.get(key)) if at is not None]
        if all(at_ns > now_ns for at_ns in ends):
            valid[key] = msgspec.structs.replace(
                token, expires_ns=min(ends, default=None), held=token.held or not is_whole
            )

    def holders(*roles: Role) -> set[str]:
        return {token.name for token in valid.values() if token.role in roles and token.name}

    node_ids = access.add_nodes(db, holders(Role.NODE), now_ns)
    names.remember(db, "node", node_ids)
    names.remember(db, "operator", holders(*PERSON_ROLES))
    names.remember(db, "group", holders(Role.JOIN))
    db.execute(tokens.delete())  # Logins go too, since any of them may have been ended since.
    rows = [
        msgspec.structs.asdict(token)
        | {"hash": key, "node": node_ids[token.name] if token.role == Role.NODE else None}
        for key, token in valid.items()
    ]
    upsert(db, tokens, rows)
    endings = [{"hash": key, "at_ns": at_ns} for key, at_ns in latest.endings.items()]
    upsert(db, token_endings, endings, least=("at_ns",))
    ended = [
        token
        for key, token in backed_up.tokens.items()
        if (token.expires_ns or now_ns + 1) > now_ns
        and (key not in valid or valid[key].expires_ns != token.expires_ns)
    ]
    added = [token for key, token in valid.items() if key not in backed_up.tokens]
    return Outcome(consulted, unreadable, ended, added, [t for t in valid.values() if t.held])
