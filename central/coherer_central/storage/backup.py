"""Back the database up while it is in use, and restore it. A backup is always an SQLite file."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import sqlalchemy as sa

from coherer_central.storage import tables
from coherer_central.storage.database import Database
from coherer_core.errors import InputError
from coherer_core.private_files import FILE_MODE, make_private

ROWS_AT_ONCE, PIECES_AT_ONCE = 5000, 50  # held in memory while a table is copied
SQLITE_MAGIC = b"SQLite format 3\0"


def _copy(source: sa.Connection, target: sa.Connection) -> None:
    """Copy every table, and move PostgreSQL's sequences past the ids that were copied."""
    target.execute(tables.homes.delete())  # The migrations made a row for a new fleet.
    for table in tables.metadata.sorted_tables:
        at_once = PIECES_AT_ONCE if table is tables.clip_pieces else ROWS_AT_ONCE
        rows = source.execute(sa.select(table), execution_options={"yield_per": at_once})
        for part in rows.mappings().partitions(at_once):
            target.execute(table.insert(), list(map(dict, part)))
        if (
            target.dialect.name == "postgresql"
            and (serial := table.autoincrement_column) is not None
        ):
            sequence = sa.func.pg_get_serial_sequence(table.name, serial.name)
            target.execute(sa.select(sa.func.setval(sequence, sa.func.max(serial))))


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Database]:
    database = Database(path)
    try:
        yield database
    finally:
        database.engine.dispose()


def _node_count(db: sa.Connection) -> int:
    return db.execute(sa.select(sa.func.count()).select_from(tables.nodes)).scalar_one()


def _is_empty(db: sa.Connection) -> bool:
    return not (_node_count(db) or db.scalar(sa.select(tables.tokens.c.hash).limit(1)))


def back_up(database: Database, path: Path) -> None:
    """Write a consistent snapshot to `path`. An earlier file is replaced only by a whole one."""
    if database.path and path.exists() and path.samefile(database.path):
        raise InputError(f"{path} is the database itself; give another file")
    with tempfile.TemporaryDirectory(prefix=".backup-", dir=path.absolute().parent) as folder:
        with database.reading() as db:
            if not database.is_sqlite:
                db.execution_options(isolation_level="REPEATABLE READ")
            if _is_empty(db):
                raise InputError("the database is empty, so nothing was backed up; check --db")
            partial = Path(folder, "central.db")
            if database.is_sqlite:
                db.exec_driver_sql("VACUUM INTO ?", (str(partial),))
            else:
                with _opened(partial) as copy, copy.writing() as target:
                    _copy(db, target)
        partial.chmod(FILE_MODE)
        with partial.open("rb") as file:
            os.fsync(file.fileno())
        partial.replace(path)


def restore(
    path: Path, database: Database, amend: Callable[[sa.Connection], object] | None = None
) -> int:
    """Fill an empty database from a backup, and return the backup's count of nodes and streams.

    `amend` runs last in the same transaction, so a server never sees the rows without its changes.
    """
    with path.open("rb") as file:
        if file.read(len(SQLITE_MAGIC)) != SQLITE_MAGIC:
            raise InputError(f"{path} is not a backup; make one with 'coherer central backup'")
    make_private(path)
    beside = database.path.parent if database.path else None
    with tempfile.TemporaryDirectory(prefix=".restore-", dir=beside) as folder:
        # The migrations run on a copy, so that the backup stays as its release wrote it.
        copy = Path(shutil.copyfile(path, Path(folder, "central.db")))
        with _opened(copy) as backup, backup.reading() as source, database.writing() as db:
            if not _is_empty(db):
                raise InputError("the database is not empty; give --db a new one")
            try:
                if _is_empty(source):
                    raise InputError(f"{path} holds no nodes or tokens; check the file")
                _copy(source, db)
            except sa.exc.DatabaseError as error:
                raise InputError(f"nothing was restored from {path}: {error.orig}") from None
            if amend:
                amend(db)
            return _node_count(source)
