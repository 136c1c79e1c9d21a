"""The commands `coherer central backup` and `restore`."""

import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from coherer_central.cli.opening import db, open_database, user_on_server
from coherer_central.formatting import counted
from coherer_core.errors import InputError

if TYPE_CHECKING:
    from coherer_central.fleet.recovery import Outcome
    from coherer_central.fleet.token_log import Token

NAMED_TOKENS = 20  # in each line of a restore's report; `coherer central tokens` lists them all


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@db
def backup(file: Path, db: str | None) -> None:
    """Copy the whole database to FILE. This is safe while central is serving."""
    database = open_database(db)
    import sqlalchemy as sa

    from coherer_central.fleet import token_log
    from coherer_central.storage.backup import back_up

    try:
        with database.writing() as connection:
            token_log.record(connection)  # The backup then says where to find later changes.
        back_up(database, file)
    except (OSError, sa.exc.DatabaseError) as error:
        cause = getattr(error, "strerror", None) or getattr(error, "orig", error)
        raise InputError(f"cannot back up to {file}: {cause}") from None
    click.echo(f"backed up {file.stat().st_size / 1e6:,.1f} MB to {file}")


def _listed(tokens: "Sequence[Token]") -> str:
    named = sorted(f"{token.role} {token.name}".strip() for token in tokens)
    more = f" and {len(named) - NAMED_TOKENS:,} more" * (len(named) > NAMED_TOKENS)
    return f"{counted(len(named), 'token')} ({', '.join(named[:NAMED_TOKENS])}{more})"


def _report(outcome: "Outcome") -> Iterator[str]:
    """Say what a restore did to the tokens, and what the operator must do next."""
    for location in outcome.consulted[:1]:
        yield f"The tokens were brought up to date from the record of {location}."
    if outcome.ended:
        yield f"Revoked or replaced since the backup, and so here too: {_listed(outcome.ended)}."
    if outcome.added:
        yield f"Issued since the backup, and added: {_listed(outcome.added)}."
    yield "Every login has ended. Groups, mutes and retirements are as they were at the backup."
    if outcome.unreadable or not outcome.consulted:
        lost = " and ".join(outcome.unreadable) or "the old database"
        yield (
            f"The record of {lost} cannot be read, so later revocations are not known. "
            "If it is elsewhere, restore again with --old-db."
        )
    if outcome.held:
        yield f"Held, and refused until reinstated: {_listed(outcome.held)}."
        yield (
            "Revoke again any that was revoked since the backup. Then run `coherer central "
            "reinstate --all-nodes NAME...`, with the operators who should have access. "
            "The nodes keep their records until then."
        )


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@db
@click.option(
    "--old-db",
    metavar="FILE|URL",
    help="The database that was last in use.  [default: the one that FILE was made from]",
)
def restore(file: Path, db: str | None, old_db: str | None) -> None:
    """Restore the backup FILE. The database, SQLite or PostgreSQL, must be empty.

    The tokens are brought up to date from the old database, or from the log beside it. If neither
    can be read, all tokens are held until `reinstate`, since they may have been revoked.
    """
    database = open_database(db)
    import sqlalchemy as sa

    from coherer_central.fleet import recovery, roster
    from coherer_central.storage.backup import restore
    from coherer_central.storage.database import default_path

    guesses, lines = [os.environ.get("COHERER_DB") or str(default_path())], list[str]()

    def update_tokens(connection: sa.Connection) -> None:
        now_ns = time.time_ns()
        lines.extend(_report(recovery.update_tokens(connection, old_db, guesses, now_ns)))
        roster.log_change(connection, user_on_server(), f"restored {file.name!a}", now_ns)

    count = restore(file, database, update_tokens)
    click.echo("\n".join([f"restored {counted(count, 'node')} from {file}", *lines]))
