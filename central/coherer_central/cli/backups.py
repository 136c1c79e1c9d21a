"""The commands `coherer central backup` and `restore`."""

from pathlib import Path

import click

from coherer_central.cli.opening import db, open_database
from coherer_central.formatting import counted
from coherer_core.errors import InputError


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@db
def backup(file: Path, db: str | None) -> None:
    """Copy the whole database to FILE. This is safe while central is serving."""
    database = open_database(db)
    import sqlalchemy as sa

    from coherer_central.storage.backup import back_up

    try:
        back_up(database, file)
    except (OSError, sa.exc.DatabaseError) as error:
        cause = getattr(error, "strerror", None) or getattr(error, "orig", error)
        raise InputError(f"cannot back up to {file}: {cause}") from None
    click.echo(f"backed up {file.stat().st_size / 1e6:,.1f} MB to {file}")


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@db
def restore(file: Path, db: str | None) -> None:
    """Restore the backup FILE. The database, SQLite or PostgreSQL, must be empty."""
    database = open_database(db)
    from coherer_central.storage.backup import restore

    click.echo(f"restored {counted(restore(file, database), 'node')} from {file}")
