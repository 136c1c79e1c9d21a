"""Keep a record of tokens that outlives the database, so that a restore revives none.

An SQLite database has a log in its folder, `tokens-FLEET.log`, with one `Entry` in JSON on each
line. Like the database, the log holds only tokens' hashes. A PostgreSQL database is written from
many machines, so its own tables are its only record.
"""

import contextlib
import os
from collections.abc import Set
from pathlib import Path
from typing import Literal

import msgspec
import sqlalchemy as sa

from coherer_central.storage import homes, tables
from coherer_central.storage.database import before_commit, url_of
from coherer_core.errors import InputError
from coherer_core.private_files import private_opener


class Token(msgspec.Struct, omit_defaults=True):
    """A row of the table of tokens. A node's token names its node, since ids do not carry over."""

    name: str
    role: str
    issued_ns: int | None = None
    expires_ns: int | None = None
    held: bool | None = None


class Entry(msgspec.Struct, omit_defaults=True):
    """One change to a fleet's tokens, or the sum of many."""

    version: Literal[1]
    tokens: dict[str, Token] = {}  # by hash
    endings: dict[str, int] = {}  # when each revoked or replaced token stops working, by hash
    successors: list[str] = []  # the locations of databases that have carried the fleet on

    def add(self, later: "Entry") -> None:
        self.tokens |= later.tokens
        for key, at_ns in later.endings.items():
            self.endings[key] = min(at_ns, self.endings.get(key, at_ns))
        self.successors += later.successors


def _log_path(location: str, fleet: str) -> Path | None:
    url = url_of(location)
    if url.get_backend_name() != "sqlite":
        return None
    return Path(homes.location_of(url)).with_name(f"tokens-{fleet}.log")


def _append(path: Path, entry: Entry) -> None:
    """Add an entry to a log, whole or not at all."""
    try:
        with open(path, "ab", buffering=0, opener=private_opener) as file:
            size, rest = file.tell(), msgspec.json.encode(entry) + b"\n"
            if not size and os.geteuid() == 0:  # The service's user must be able to append too.
                with contextlib.suppress(OSError):
                    os.fchown(file.fileno(), path.parent.stat().st_uid, -1)
            try:
                while rest:
                    rest = rest[file.write(rest) :]
                os.fsync(file.fileno())
            except OSError:
                file.truncate(size)
                raise
    except OSError as error:
        raise InputError(f"cannot write to {path} ({error.strerror}); nothing changed") from None


def in_tables(db: sa.Connection) -> Entry:
    """Return what a database's tables say of tokens. The database may be of any release."""
    found = Entry(1)
    for row in db.execute(sa.text("SELECT * FROM tokens")).mappings():
        if not row.get("parent"):
            role = row.get("role", "operator" if row["node"] is None else "node")
            times = row.get("issued_ns"), row.get("expires_ns")
            found.tokens[row["hash"]] = Token(row["name"], role, *times, bool(row.get("held")))
    if sa.inspect(db).has_table("homes"):
        found.endings = dict(db.execute(sa.select(tables.token_endings)).all())
        found.successors = homes.fleet_and_locations(db)[1][1:]
    return found


def _belongs_to(db: sa.Connection, fleet: str) -> bool:
    return sa.inspect(db).has_table("homes") and homes.fleet_and_locations(db)[0] == fleet


def _read_log(path: Path) -> Entry:
    found = Entry(1)
    for line in path.read_bytes().splitlines() or [b""]:  # An empty log is a damaged one.
        found.add(msgspec.json.decode(line, type=Entry))
    return found


def read(location: str, fleet: str, known: Set[str], own: sa.URL) -> Entry | None:
    """Return a fleet's record of tokens from a database and the log beside it.

    A record is the fleet's if it has the fleet's id, or any of the `known` hashes. Return None if
    there is no such record that can be read. See `homes.visiting` for `own`.
    """

    def is_known(record: Entry) -> bool:
        return not known.isdisjoint([*record.tokens, *record.endings])

    records = []
    with (
        contextlib.suppress(sa.exc.SQLAlchemyError, ValueError, LookupError),
        homes.visiting(location, own) as db,
    ):
        if is_known(found := in_tables(db)) or _belongs_to(db, fleet):
            records.append(found)
    with contextlib.suppress(OSError, ValueError):
        if (path := _log_path(location, fleet)) and path.exists():
            records.append(_read_log(path))
        elif path:  # A backup from before fleets had ids gets a new id each time it is migrated.
            records += list(filter(is_known, map(_read_log, path.parent.glob("tokens-*.log"))))
    for later in records[1:]:
        records[0].add(later)
    return records[0] if records else None


def _name_successor(previous: str, fleet: str, own: sa.URL) -> None:
    """Tell the database that this one came from, if it is there, that the fleet goes on here."""
    here = homes.location_of(own)
    with contextlib.suppress(sa.exc.SQLAlchemyError, OSError, ValueError):
        if (path := _log_path(previous, fleet)) is None:
            with homes.visiting(previous, own) as db:
                if _belongs_to(db, fleet):
                    db.execute(tables.homes.insert(), {"fleet": fleet, "location": here})
        elif path.exists():
            _append(path, Entry(1, successors=[here]))


def record(db: sa.Connection, change: Entry | None = None) -> None:
    """Log a change that this transaction has made, just before the transaction commits.

    A database that is new, moved or restored first notes its location, and logs all of its tokens.
    """
    fleet, (previous, *_) = homes.fleet_and_locations(db)
    here = homes.location_of(db.engine.url)
    path = _log_path(here, fleet)
    if previous != here:
        first = sa.select(sa.func.min(tables.homes.c.id)).scalar_subquery()
        db.execute(tables.homes.update().where(tables.homes.c.id == first).values(location=here))
        if previous:
            before_commit(db, lambda: _name_successor(previous, fleet, db.engine.url))
    if path and (previous != here or not path.exists() or not path.stat().st_size):
        before_commit(db, lambda: _append(path, in_tables(db)))
    elif path and change:
        before_commit(db, lambda: _append(path, change))
