"""The parts that central's commands share: opening the database, logging changes and tables."""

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
from coherer_core.printing import print_secret
from coherer_core.private_files import FOLDER_MODE, make_private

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
    """Return an option that is given in hours, and reaches the command as `seconds`."""
    return click.option(
        flag, "seconds", type=click.FloatRange(0, 24 * 3650), default=default, show_default=True,
        callback=_seconds, metavar="HOURS", help=meaning,
    )  # fmt: skip


def open_database(location: str | None) -> "Database":
    """Open the database that `--db` names, or the default one."""
    if not all(map(importlib.util.find_spec, ("sqlalchemy", "alembic", "fastapi", "uvicorn"))):
        raise InputError("central is not installed; in the checkout, run: pip install '.[central]'")
    from coherer_central.storage.database import Database, default_path

    if not location:
        default_path().parent.mkdir(FOLDER_MODE, parents=True, exist_ok=True)
        make_private(default_path().parent)
    return Database(location or default_path())


@dataclass
class LoggedChange:
    """A transaction in which a command changes the fleet."""

    db: "sa.Connection"
    now_ns: int
    description: str = ""  # the command sets this, in the past tense, for the log
    secret: str = ""  # the text of any tokens, which is printed in place of the description


def user_on_server() -> str:
    """Say who runs the command, for the log of changes."""
    who = f"user {os.getuid()}"
    with contextlib.suppress(KeyError, OSError):
        who = os.environ.get("SUDO_USER") or getpass.getuser()
    return f"{who}, on the server"


@contextlib.contextmanager
def logged_change(location: str | None) -> Iterator[LoggedChange]:
    """Open a transaction, log its description under the user's name, and print it.

    Tokens are printed before the commit, so that none is issued unless it was delivered.
    """
    database = open_database(location)
    import sqlalchemy as sa

    from coherer_central.fleet.roster import log_change

    try:
        with database.writing() as connection:
            yield (change := LoggedChange(connection, time.time_ns()))
            log_change(connection, user_on_server(), change.description, change.now_ns)
            if change.secret:
                print_secret(f"{change.secret}\n")
    except OSError as error:
        raise click.ClickException(
            f"cannot print the token ({error.strerror}), so none was issued and nothing changed"
        ) from None
    except sa.exc.DatabaseError as error:
        raise click.ClickException(
            f"the database failed ({error.orig}), so nothing changed; discard any token above"
        ) from None
    if not change.secret:
        click.echo(change.description)


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    lines = [list(map(str, row)) for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        click.echo("  ".join(map(str.ljust, line, widths)).rstrip())
