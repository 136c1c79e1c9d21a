"""Add each process's pace and digest, each alert's last trouble, and indexes of the alert log."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.add_column("starts", sa.Column("upload_every_s", sa.Double))
    op.add_column("starts", sa.Column("digest", sa.Text))
    for name in ("troubled_ns", "grew_ns", "length_digits"):
        op.add_column("alerts", sa.Column(name, sa.BigInteger))
    op.execute("UPDATE alerts SET length_digits = length(CAST(ended_ns - since_ns AS TEXT))")
    op.create_index("alerts_by_start", "alerts", ["since_ns"])
    op.create_index("alerts_by_length", "alerts", ["length_digits", "since_ns"])
    op.create_index("alerts_by_node_and_end", "alerts", ["node", "ended_ns"])
