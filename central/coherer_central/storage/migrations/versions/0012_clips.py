"""Add nodes' clips, the pieces of those that central has fetched, and requests for clips."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"


def _required(kind: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False, autoincrement=False) for name in names]


def upgrade() -> None:
    op.create_table(
        "clips",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        *_required(sa.BigInteger, "node", "at_ns", "from_ns", "to_ns", "nbytes"),
        *_required(sa.Text, "name", "reason", "text", "mission", "trouble", "targets"),
        *_required(sa.Boolean, "on_node"),
        sa.Column("copy", sa.BigInteger),
        sa.Column("wanted_ns", sa.BigInteger),
        *_required(sa.BigInteger, "fetched_bytes"),
    )
    op.create_index("clips_by_node", "clips", ["node", "name"], unique=True)
    op.create_index("clips_by_time", "clips", ["to_ns"])
    op.create_index("clips_by_copy", "clips", ["copy"])
    op.create_table(
        "clip_pieces",
        *_required(sa.BigInteger, "copy", "offset"),
        *_required(sa.LargeBinary, "data"),
        sa.PrimaryKeyConstraint("copy", "offset"),
    )
    op.create_table(
        "clip_requests",
        *_required(sa.BigInteger, "node", "at_ns"),
        *_required(sa.Text, "id"),
        sa.PrimaryKeyConstraint("node"),
    )
