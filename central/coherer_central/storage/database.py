"""Open central's database, SQLite or PostgreSQL, and run its migrations."""

import contextlib
import fcntl
import glob
import itertools
import re
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import alembic.command
import alembic.config
import alembic.util
import platformdirs
import sqlalchemy as sa

from coherer_core.errors import InputError
from coherer_core.private_files import create_private, make_private, private_opener

Item = TypeVar("Item")

MIGRATION_LOCK = 0xC04E  # an arbitrary key for PostgreSQL's advisory locks
EXTRA_CONNECTIONS = 40  # beyond the pool's own: one for each thread in which FastAPI runs routes
VALUES_AT_ONCE = 5000  # in one IN clause; SQLite takes at most 32,766
# A location that starts like this is read as a URL, so that a mistyped URL is an error and does not
# become the name of a new, empty file. `./` before a path keeps it from matching.
MEANT_AS_URL = re.compile(r"\s*([\w+-]*:/|(sqlite|postgres)[\w+]*(:|//)|:memory:)", re.IGNORECASE)


def default_path() -> Path:
    return platformdirs.user_data_path("coherer") / "central.db"


def in_parts(values: Iterable[Item]) -> Iterator[list[Item]]:
    """Yield values in lists that are short enough for an IN clause."""
    rest = iter(values)
    while part := list(itertools.islice(rest, VALUES_AT_ONCE)):
        yield part


def _lock_key(job: str) -> tuple[int, int]:
    return MIGRATION_LOCK, zlib.crc32(job.encode()) >> 1


def lock_until_commit(db: sa.Connection, job: str) -> None:
    """Wait until no other transaction does a job. SQLite has only one writer in any case."""
    if db.dialect.name == "postgresql":
        db.execute(sa.select(sa.func.pg_advisory_xact_lock(*_lock_key(job))))


def before_commit(db: sa.Connection, step: Callable[[], None]) -> None:
    """Make a step the last of a transaction. If the step raises an error, nothing is committed."""
    db.info["before_commit"].append(step)


def url_of(location: str | Path) -> sa.URL:
    """Return the URL for a location, which is an SQLAlchemy URL or the path of an SQLite file."""
    if isinstance(location, Path) or not MEANT_AS_URL.match(location):
        # Made from parts, so that a `?` or a `%` in the path is not read as URL syntax.
        return sa.URL.create("sqlite", database=str(Path(location).expanduser().absolute()))
    try:
        url = sa.make_url(location)
    except (sa.exc.ArgumentError, ValueError):  # the text may hold a password, so is not shown
        raise ValueError("it looks like a URL, but is not a valid one") from None
    if url.get_backend_name() not in ("sqlite", "postgresql"):
        raise ValueError(f"{url.get_backend_name()!r} is neither sqlite nor postgresql")
    if url.get_backend_name() == "sqlite" and url.database in (None, "", ":memory:"):
        raise ValueError("the URL names no file")
    return url


def _path_fault(path: Path | None) -> str:
    """Say what is wrong with the path of a database, since SQLite only says that it cannot open."""
    with contextlib.suppress(OSError):
        if path and path.is_dir():
            return f"{path} is a folder"
        if path and not path.parent.is_dir():
            return f"there is no folder {path.parent}"
    return ""


def _prepare_sqlite(connection: Any, _: object) -> None:
    connection.isolation_level = None  # `Database.writing` begins each transaction itself
    connection.executescript(
        "PRAGMA busy_timeout = 30000; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
    )


def _make_files_private(path: Path) -> None:
    for ending in ("", "-wal", "-shm", "-*.lock"):
        for file in path.parent.glob(glob.escape(path.name) + ending):
            make_private(file)


class Database:
    """An open database, whose tables have been brought up to date."""

    def __init__(self, location: str | Path) -> None:
        """Open an SQLAlchemy URL or an SQLite file's path. Raise InputError if that fails."""
        self.path: Path | None = None  # of an SQLite database
        try:
            url = url_of(location)
            self.is_sqlite = url.get_backend_name() == "sqlite"
            self.path = Path(str(url.database)) if self.is_sqlite else None
            self.engine = sa.create_engine(
                url, pool_pre_ping=not self.is_sqlite, max_overflow=EXTRA_CONNECTIONS
            )
            if self.is_sqlite:
                sa.event.listen(self.engine, "connect", _prepare_sqlite)
            self._one_writer = threading.Lock() if self.is_sqlite else contextlib.nullcontext()
            if self.path and "uri" not in url.query:
                create_private(self.path)  # SQLite gives its -wal and -shm files the same mode.
            self._migrate()
            if self.path:
                _make_files_private(self.path.resolve())
        except (sa.exc.SQLAlchemyError, ImportError, OSError, ValueError, RuntimeError) as error:
            cause = _path_fault(self.path) or str(getattr(error, "orig", error))
            raise InputError(
                f"cannot use the database ({cause}); give --db as the path of an SQLite file, "
                "or as postgresql://USER@HOST/NAME"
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
        """Open a transaction. On SQLite it takes the write lock at once."""
        with self._one_writer, self.engine.begin() as db:
            if self.is_sqlite:
                db.exec_driver_sql("BEGIN IMMEDIATE")
            last_steps = db.info["before_commit"] = []
            yield db
            for step in last_steps:
                step()

    @contextlib.contextmanager
    def try_lock(self, job: str) -> Iterator[bool]:
        """Try to take a job's lock across all processes, and yield whether it was taken.

        The lock is held until the block ends or the process dies.
        """
        if not self.is_sqlite:
            with self.engine.begin() as db:
                lock = sa.func.pg_try_advisory_xact_lock(*_lock_key(job))
                yield bool(db.scalar(sa.select(lock)))
            return
        with open(f"{self.path}-{job}.lock", "a", opener=private_opener) as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                yield False
            else:
                yield True
