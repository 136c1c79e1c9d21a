"""Open the database, SQLite or PostgreSQL, and bring it up to date."""

import contextlib
import fcntl
import functools
import threading
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import alembic.command
import alembic.config
import alembic.util
import platformdirs
import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from coherer_core.errors import InputError

MIGRATION_LOCK = 0xC04E  # any number that our processes agree on
LARGEST_SUM = 2**61  # at which a stored count stops, so that adding to it cannot overflow


def default_url() -> str:
    folder = platformdirs.user_data_path("coherer", ensure_exists=True)
    return f"sqlite:///{folder / 'central.db'}"


def _prepare_sqlite(connection: Any, _: object) -> None:
    connection.isolation_level = None  # we begin our own transactions
    connection.executescript(
        "PRAGMA busy_timeout = 30000; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
    )


class Database:
    def __init__(self, url: str) -> None:
        try:
            address = sa.make_url(url)
            self.is_sqlite = address.get_backend_name() == "sqlite"
            if not (self.is_sqlite or address.get_backend_name() == "postgresql"):
                raise sa.exc.ArgumentError("only SQLite and PostgreSQL will do")
            if self.is_sqlite and address.database in (None, "", ":memory:"):
                raise sa.exc.ArgumentError("it names no file")
            self.path = Path(str(address.database)) if self.is_sqlite else None
            self.engine = sa.create_engine(
                address, pool_pre_ping=not self.is_sqlite, max_overflow=40
            )
            if self.is_sqlite:
                sa.event.listen(self.engine, "connect", _prepare_sqlite)
            self._one_writer = threading.Lock() if self.is_sqlite else contextlib.nullcontext()
            self._migrate()
        except (sa.exc.SQLAlchemyError, ImportError, ValueError) as error:
            cause = getattr(error, "orig", error)
            raise InputError(
                f"cannot use the database ({cause}); give --db as sqlite:///FILE or postgresql://USER@HOST/NAME"
            ) from None
        except alembic.util.CommandError:
            raise InputError("the database is from a newer coherer; upgrade this one") from None

    def _migrate(self) -> None:
        with self.writing() as db:
            if not self.is_sqlite:
                db.execute(sa.select(sa.func.pg_advisory_xact_lock(MIGRATION_LOCK)))
            config = alembic.config.Config(attributes={"connection": db})
            folder = str(Path(__file__).with_name("migrations"))
            config.set_main_option("script_location", folder.replace("%", "%%"))
            alembic.command.upgrade(config, "head")

    def reading(self) -> sa.Connection:
        return self.engine.connect()

    @contextlib.contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        with self._one_writer, self.engine.begin() as db:
            if self.is_sqlite:
                db.exec_driver_sql("BEGIN IMMEDIATE")
            yield db

    @contextlib.contextmanager
    def alone(self, job: str) -> Iterator[bool]:
        """Whether no other process is doing this job. None will, until we leave or die."""
        if not self.is_sqlite:
            with self.engine.begin() as db:
                lock = sa.func.pg_try_advisory_xact_lock(
                    MIGRATION_LOCK, zlib.crc32(job.encode()) >> 1
                )
                yield bool(db.scalar(sa.select(lock)))
            return
        with Path(f"{self.engine.url.database}-{job}.lock").open("a") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                yield False
            else:
                yield True


def upsert(
    db: sa.Connection,
    table: sa.Table,
    rows: Sequence[dict[str, Any]],
    add: tuple[str, ...] = (),
    peak: tuple[str, ...] = (),
    replace: tuple[str, ...] = (),
    fill: tuple[str, ...] = (),
    least: tuple[str, ...] = (),
) -> None:
    """Insert rows. Where one is there, only the named columns change.

    They are added to, raised, replaced, lowered, or (`fill`) replaced by all but an empty text.
    """
    if rows:
        db.execute(_upsert_statement(db.dialect.name, table, add, peak, replace, fill, least), rows)


@functools.cache
def _upsert_statement(
    dialect: str,
    table: sa.Table,
    add: tuple[str, ...],
    peak: tuple[str, ...],
    replace: tuple[str, ...],
    fill: tuple[str, ...],
    least: tuple[str, ...],
) -> sa.Executable:
    insert = sqlite.insert(table) if dialect == "sqlite" else postgresql.insert(table)
    larger = sa.func.max if dialect == "sqlite" else sa.func.greatest
    smaller = sa.func.min if dialect == "sqlite" else sa.func.least
    most: sa.ColumnElement[int] = sa.literal_column(str(LARGEST_SUM))
    changes: dict[str, Any] = {n: smaller(table.c[n] + insert.excluded[n], most) for n in add}
    changes |= {name: smaller(table.c[name], insert.excluded[name]) for name in least}
    changes |= {name: larger(table.c[name], insert.excluded[name]) for name in peak}
    changes |= {name: insert.excluded[name] for name in replace}
    changes |= {
        name: sa.func.coalesce(sa.func.nullif(insert.excluded[name], ""), table.c[name])
        for name in fill
    }
    if not changes:
        return insert.on_conflict_do_nothing()
    return insert.on_conflict_do_update(index_elements=list(table.primary_key), set_=changes)
