"""Open the release's database with this central, and compare answers with the release's."""

import csv
import io
import shutil
from pathlib import Path
from unittest import mock

import alembic.command
import alembic.config
import pytest
import sqlalchemy as sa

import coherer_central.storage
from coherer_central.storage import backup
from coherer_central.storage.database import Database
from tests.support.threaded import ThreadedCentral

ALWAYS = {"from_ns": 0, "to_ns": 2**62}
since_the_second_release = pytest.mark.parametrize("release", ["c767bec"])


def _load_into_postgresql(source, url):
    old, new = (sa.create_engine(u, poolclass=sa.NullPool) for u in (f"sqlite:///{source}", url))
    with old.connect() as reading, new.begin() as db:
        config = alembic.config.Config(attributes={"connection": db})
        folder = Path(coherer_central.storage.__file__).with_name("migrations")
        config.set_main_option("script_location", str(folder))
        alembic.command.upgrade(config, reading.scalar(sa.text("SELECT * FROM alembic_version")))
        tables = sa.MetaData()
        tables.reflect(db, only=lambda name, _: name != "alembic_version")
        for table in tables.sorted_tables:
            if found := list(map(dict, reading.execute(table.select()).mappings())):
                db.execute(table.insert(), found)
            if table.autoincrement_column is not None:
                serial = sa.func.pg_get_serial_sequence(table.name, "id")
                db.execute(sa.select(sa.func.setval(serial, sa.func.max(table.c.id))))


def upgraded(data, url, now_ns=None):
    """Return a central on the release's database. Its clock stands at `now_ns`, if given."""
    if url.startswith("sqlite"):
        shutil.copy(data / "central.db", sa.make_url(url).database)
    else:
        _load_into_postgresql(data / "central.db", url)
    if now_ns is None:
        return ThreadedCentral(url)
    with mock.patch("time.time_ns", return_value=now_ns):
        return ThreadedCentral(url, lambda: now_ns)


def restored(data, url, now_ns):
    """Return a central restored from the release's backup. Its clock stands at `now_ns`."""
    database = Database(url)
    backup.restore(data / "central.backup", database)
    database.engine.dispose()
    return ThreadedCentral(url, lambda: now_ns)


def rows(text):
    return list(csv.DictReader(io.StringIO(text)))


def exported(central, table, **query):
    return rows(central.client.get(f"/api/v1/export/{table}.csv", params=query or ALWAYS).text)


def total(records, column):
    return sum(float(record[column]) for record in records)


def as_released(new, old):
    """Return `new` with only the keys of `old`, at any depth. A missing key raises KeyError."""
    if isinstance(old, dict):
        return {key: as_released(new[key], value) for key, value in old.items()}
    if isinstance(old, list) and len(new) == len(old):
        return list(map(as_released, new, old))
    return old if isinstance(old, float) and new == pytest.approx(old) else new
