"""What central's commands share: the database, the log of changes, and tables as text."""

import contextlib
import getpass
import importlib.util
import math
import os
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import click

from coherer_core.errors import InputError

if TYPE_CHECKING:
    import sqlalchemy as sa

    from coherer_central.storage.database import Database

Command = TypeVar("Command", bound=Callable[..., Any])

db = click.option(
    "--db",
    envvar="COHERER_DB",
    metavar="FILE|URL",
    help="The database: the path of an SQLite file, or a URL such as postgresql://USER@HOST/NAME. "
    "COHERER_DB sets it too.  [default: ~/.local/share/coherer/central.db]",
)
name = click.argument("name")


def _seconds(_: object, __: object, hours: float) -> float:
    if math.isnan(hours):
        raise click.BadParameter("nan is not a number.")
    return 3600 * hours


def hours(flag: str, default: float, meaning: str) -> Callable[[Command], Command]:
    """Its value is passed as `seconds`."""
    return click.option(
        flag, "seconds", type=click.FloatRange(0, 24 * 3650), default=default, show_default=True,
        callback=_seconds, help=meaning,
    )  # fmt: skip


def open_database(location: str | None) -> "Database":
    if not all(map(importlib.util.find_spec, ("sqlalchemy", "alembic", "fastapi", "uvicorn"))):
        raise InputError("central is not installed; in the checkout, run: pip install '.[central]'")
    from coherer_central.storage.database import Database, default_path

    return Database(location or default_path())


@dataclass
class Changing:
    db: "sa.Connection"
    now_ns: int
    did: str = ""  # in the past tense, for the log


@contextlib.contextmanager
def changing(location: str | None, quietly: bool = False) -> Iterator[Changing]:
    """One transaction. What it did is logged under this machine's user, and said."""
    database = open_database(location)
    from coherer_central.fleet.roster import note

    who = f"user {os.getuid()}"
    with contextlib.suppress(KeyError, OSError):
        who = os.environ.get("SUDO_USER") or getpass.getuser()
    with database.writing() as connection:
        yield (change := Changing(connection, time.time_ns()))
        note(connection, f"{who}, on the server", change.did, change.now_ns)
    if not quietly:
        click.echo(change.did)


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    lines = [list(map(str, row)) for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        click.echo("  ".join(map(str.ljust, line, widths)).rstrip())
