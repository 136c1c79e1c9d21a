"""Shorthands for declaring tables and their columns."""

from typing import Any

import sqlalchemy as sa

metadata = sa.MetaData()

SERIAL = sa.BigInteger().with_variant(sa.Integer, "sqlite")  # SQLite numbers only an INTEGER key


def required(kind: Any, *names: str, key: bool = False) -> list[sa.Column[Any]]:
    return [
        sa.Column(name, kind, nullable=False, primary_key=key, autoincrement=False)
        for name in names
    ]


def keys(kind: Any, *names: str) -> list[sa.Column[Any]]:
    return required(kind, *names, key=True)


def optional(kind: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind) for name in names]


def table(name: str, *groups: Any, clustered: bool = False) -> sa.Table:
    parts = [part for group in groups for part in (group if isinstance(group, list) else [group])]
    return sa.Table(name, metadata, *parts, sqlite_with_rowid=not clustered)


def serial() -> sa.Column[int]:
    return sa.Column("id", SERIAL, primary_key=True)
