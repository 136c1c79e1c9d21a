"""Measure the database's size, and warn when its disk is about to fill."""

import shutil
from typing import NamedTuple

import sqlalchemy as sa

from coherer_central.storage.database import Database

# Central warns when the free space falls below either of these.
LEAST_FREE_BYTES = 1e9
LEAST_FREE_SHARE = 0.25  # of the database's size, which is about two days of its growth


class Usage(NamedTuple):
    database_bytes: int
    free_bytes: int | None  # including free pages in the file; None for PostgreSQL

    @property
    def warning(self) -> str:
        least_bytes = max(LEAST_FREE_BYTES, LEAST_FREE_SHARE * self.database_bytes)
        if self.free_bytes is None or self.free_bytes >= least_bytes:
            return ""
        return (
            f"Central's disk has only {self.free_bytes / 1e6:,.0f} MB left, for a database of "
            f"{self.database_bytes / 1e6:,.0f} MB. Make room, or lower --position-days."
        )


def usage(database: Database) -> Usage:
    with database.reading() as db:
        if database.path is None:
            size = sa.func.pg_database_size(sa.func.current_database())
            return Usage(db.execute(sa.select(size)).scalar_one(), None)
        size, pages, spare = (
            db.exec_driver_sql(f"PRAGMA {name}").scalar_one()
            for name in ("page_size", "page_count", "freelist_count")
        )
    return Usage(size * (pages - spare), shutil.disk_usage(database.path).free + size * spare)
