"""Say which fleet a database belongs to and where it is, and reach a fleet's other databases."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import sqlalchemy as sa

from coherer_central.storage.database import url_of
from coherer_central.storage.tables import homes

CONNECT_TIMEOUT_S = 5  # A longer wait allows for a slower server, and delays a restore.


def location_of(url: sa.URL) -> str:
    """Return a database's absolute path, or its URL without the password."""
    if url.get_backend_name() == "sqlite":
        return str(Path(str(url.database)).resolve())
    bare = sa.URL.create("postgresql", url.username, None, url.host, url.port, url.database)
    query = {key: value for key, value in url.query.items() if "password" not in key}
    return bare.set(query=query).render_as_string()


def fleet_and_locations(db: sa.Connection) -> tuple[str, list[str]]:
    """Return the fleet's id, and the locations of this database and then of its successors."""
    rows = db.execute(sa.select(homes).order_by(homes.c.id)).all()
    return rows[0].fleet, [row.location for row in rows]


@contextlib.contextmanager
def visiting(location: str, own: sa.URL) -> Iterator[sa.Connection]:
    """Open a transaction on another database, which is neither created nor migrated.

    The password of the URL `own` is used if the server and the user are the same.
    """
    url = url_of(location)
    if url.get_backend_name() == "sqlite":
        address = Path(location_of(url)).as_uri()
        url = url.set(database=address, query={"mode": "ro", "uri": "true"})
    else:
        if not url.password and (url.host, url.port, url.username) == (
            own.host, own.port, own.username
        ):  # fmt: skip
            url = own.set(database=url.database)
        url = url.update_query_dict({"connect_timeout": str(CONNECT_TIMEOUT_S)})
    with sa.create_engine(url, poolclass=sa.NullPool).begin() as db:
        yield db
