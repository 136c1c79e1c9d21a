"""Add the time between uploads that central has asked of each process."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.add_column("starts", sa.Column("upload_every_s", sa.Double))
