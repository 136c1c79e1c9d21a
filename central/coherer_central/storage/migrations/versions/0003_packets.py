"""Add a table of satellites' packets, with how each was received."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "packets",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        *(sa.Column(name, sa.BigInteger, nullable=False) for name in ("node", "start_ns")),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("mission", "target", "hex")),
        *(sa.Column(name, sa.Double) for name in ("snr_db", "offset_hz", "frequency_hz")),
        sa.Column("late", sa.Boolean, nullable=False),
        sa.Column("protocol", sa.Text, nullable=False),
    )
    op.create_index("packets_by_age", "packets", ["start_ns"])
    op.create_index("packets_by_target", "packets", ["target", "start_ns"])
