"""Add the keys of names, and the records by which a restore learns of revoked tokens."""

import secrets

import sqlalchemy as sa
from alembic import op

from coherer_central.spelling import look_keys

revision = "0008"
down_revision = "0007"

NAMES = {
    "node": "SELECT name FROM nodes WHERE parent IS NULL",
    "group": "SELECT name FROM memberships UNION SELECT name FROM tokens WHERE role = 'join'",
    "operator": "SELECT DISTINCT name FROM tokens WHERE role IN ('operator', 'reader')",
}


def _texts(*names: str, key: bool = False) -> list[sa.Column[str]]:
    return [sa.Column(name, sa.Text, nullable=False, primary_key=key) for name in names]


def upgrade() -> None:
    db = op.get_bind()
    op.add_column("tokens", sa.Column("held", sa.Boolean))
    op.create_index("tokens_by_name", "tokens", ["name"])
    op.create_index("tokens_by_node", "tokens", ["node"])
    op.create_table(
        "token_endings",
        *_texts("hash", key=True),
        sa.Column("at_ns", sa.BigInteger, nullable=False),
    )
    name_keys = op.create_table(
        "name_keys", *_texts("kind", "key", "name", key=True), sqlite_with_rowid=False
    )
    rows = [
        {"kind": kind, "key": key, "name": name}
        for kind, query in NAMES.items()
        for name in db.scalars(sa.text(query)).all()
        for key in look_keys(name)
    ]
    op.bulk_insert(name_keys, rows)

    serial = sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True)
    homes = op.create_table("homes", serial, *_texts("fleet", "location"))
    op.bulk_insert(homes, [{"fleet": secrets.token_hex(6), "location": ""}])
