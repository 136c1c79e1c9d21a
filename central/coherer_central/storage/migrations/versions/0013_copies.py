"""Add what central needs to count two copies of a state folder once, in whichever order."""

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"


def upgrade() -> None:
    for name in ("after_seq", "recovery_end"):
        op.add_column("starts", sa.Column(name, sa.BigInteger))
    for name in ("recovered", "carrier"):
        op.add_column("starts", sa.Column(name, sa.Text))
    op.create_table(
        "provisional",
        sa.Column("start", sa.Text, nullable=False),
        *(sa.Column(name, sa.BigInteger, nullable=False) for name in ("node", "seq", "at_ns")),
        sa.Column("borrowed", sa.Boolean, nullable=False),
        sa.Column("record", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("start", "node", "seq"),
    )
    op.create_index("provisional_by_age", "provisional", ["at_ns"])
