"""Create the first tables."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "alerts",
        sa.Column("node", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("kind", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("text", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("since_ns", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("firing", sa.Boolean(), autoincrement=False, nullable=False),
        sa.Column("told", sa.Boolean(), autoincrement=False, nullable=False),
        sa.PrimaryKeyConstraint("node", "kind"),
        sqlite_with_rowid=True,
    )
    op.create_table(
        "commands",
        sa.Column("id", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("node", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("issued_ns", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("expires_ns", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("operator", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("change", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("result", sa.Text(), autoincrement=False, nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sqlite_with_rowid=True,
    )
    op.create_index("commands_by_node", "commands", ["node", "issued_ns"], unique=False)
    op.create_table(
        "events",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("node", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("start_ns", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("mission", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("target", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("text", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("lat", sa.Double(), nullable=True),
        sa.Column("lon", sa.Double(), nullable=True),
        sa.PrimaryKeyConstraint("id"),
        sqlite_with_rowid=True,
    )
    op.create_index("events_by_age", "events", ["start_ns"], unique=False)
    op.create_index("events_by_target", "events", ["target", "start_ns"], unique=False)
    op.create_table(
        "gaps",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("node", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("from_ns", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("to_ns", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("kind", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("mission", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("record", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("merged", sa.Boolean(), autoincrement=False, nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sqlite_with_rowid=True,
    )
    op.create_index("gaps_by_age", "gaps", ["merged", "from_ns"], unique=False)
    op.create_index("gaps_by_node", "gaps", ["node", "kind", "id"], unique=False)
    op.create_index("gaps_by_time", "gaps", ["node", "to_ns"], unique=False)
    op.create_table(
        "lives",
        sa.Column("node", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("life", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("cursor", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("number", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("seen_ns", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("status", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("trouble", sa.Text(), autoincrement=False, nullable=False),
        sa.PrimaryKeyConstraint("node", "life"),
        sqlite_with_rowid=True,
    )
    op.create_table(
        "losses",
        sa.Column("tier_s", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("start_ns", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("node", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("mission", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("kind", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("policy", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("class", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("count", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("estimated_messages_lost", sa.Double(), autoincrement=False, nullable=False),
        sa.Column("blind_seconds", sa.Double(), autoincrement=False, nullable=False),
        sa.Column("snr_0", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("snr_1", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("snr_2", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("snr_3", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("snr_4", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("snr_5", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("snr_6", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("snr_7", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("resolution_s", sa.Double(), autoincrement=False, nullable=False),
        sa.PrimaryKeyConstraint("tier_s", "start_ns", "node", "mission", "kind", "policy", "class"),
        sqlite_with_rowid=False,
    )
    op.create_index("losses_by_node", "losses", ["node", "tier_s", "start_ns"], unique=False)
    op.create_table(
        "names",
        sa.Column("target", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("name", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("seen_ns", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.PrimaryKeyConstraint("target"),
        sqlite_with_rowid=True,
    )
    op.create_table(
        "nodes",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("life", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("parent", sa.BigInteger(), nullable=True),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("name"),
        sqlite_with_rowid=True,
    )
    op.create_index("nodes_by_parent", "nodes", ["parent"])
    op.create_table(
        "positions",
        sa.Column("target", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("start_ns", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("node", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("at_ns", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("mission", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("lat", sa.Double(), autoincrement=False, nullable=False),
        sa.Column("lon", sa.Double(), autoincrement=False, nullable=False),
        sa.Column("altitude_ft", sa.Integer(), nullable=True),
        sa.PrimaryKeyConstraint("target", "start_ns", "node"),
        sqlite_with_rowid=False,
    )
    op.create_index("positions_by_age", "positions", ["start_ns"], unique=False)
    op.create_table(
        "raw",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("node", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("start_ns", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("mission", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("hex", sa.Text(), autoincrement=False, nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sqlite_with_rowid=True,
    )
    op.create_index("raw_by_age", "raw", ["start_ns"], unique=False)
    op.create_table(
        "reports",
        sa.Column("tier_s", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("start_ns", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("node", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("mission", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("seconds", sa.Double(), autoincrement=False, nullable=False),
        sa.Column("produced", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("decoded", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("rejected", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("dropped", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("unknown", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("messages", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("estimated_messages_lost", sa.Double(), autoincrement=False, nullable=False),
        sa.Column("blind_seconds", sa.Double(), autoincrement=False, nullable=False),
        sa.Column("depth_frames", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("capacity_frames", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("spill_bytes", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("outbox_bytes", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("resolution_s", sa.Double(), autoincrement=False, nullable=False),
        sa.PrimaryKeyConstraint("tier_s", "start_ns", "node", "mission"),
        sqlite_with_rowid=False,
    )
    op.create_index("reports_by_node", "reports", ["node", "tier_s", "start_ns"], unique=False)
    op.create_table(
        "tallies",
        sa.Column("target", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("start_ns", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("node", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("mission", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("messages", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("dropped", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.PrimaryKeyConstraint("target", "start_ns", "node", "mission"),
        sqlite_with_rowid=False,
    )
    op.create_index("tallies_by_age", "tallies", ["start_ns"], unique=False)
    op.create_table(
        "tokens",
        sa.Column("hash", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("name", sa.Text(), autoincrement=False, nullable=False),
        sa.Column("node", sa.BigInteger(), nullable=True),
        sa.PrimaryKeyConstraint("hash"),
        sqlite_with_rowid=True,
    )
