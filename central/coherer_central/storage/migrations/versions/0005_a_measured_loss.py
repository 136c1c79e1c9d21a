"""Add each loss's variance, the messages that `auto` gave up, and each target's messages lost."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    for table, names in {
        "losses": ("measured_loss", "loss_variance", "estimated_blind_s"),
        "reports": ("estimated_messages_forgone",),
        "tallies": ("messages_lost",),
    }.items():
        for name in names:
            op.add_column(table, sa.Column(name, sa.Double, nullable=False, server_default="0"))
    # A frame was tallied only if it probably held a message.
    op.execute("UPDATE tallies SET messages_lost = dropped WHERE dropped > 0")
