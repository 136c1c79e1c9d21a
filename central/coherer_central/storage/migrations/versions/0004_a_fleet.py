"""Add roles, logins, groups, commands to many nodes, a log of changes and packed positions."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

BIG, TEXT = sa.BigInteger(), sa.Text()


def _serial() -> sa.Column[int]:
    return sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True)


def _texts(*names: str, key: bool = False) -> list[sa.Column[str]]:
    return [sa.Column(name, TEXT, nullable=False, primary_key=key) for name in names]


def _numbers(*names: str, key: bool = False) -> list[sa.Column[int]]:
    return [sa.Column(n, BIG, nullable=False, primary_key=key, autoincrement=False) for n in names]


def upgrade() -> None:
    for table, names in {
        "tokens": ("issued_ns", "expires_ns"),
        "nodes": ("muted_until_ns", "retired_ns"),
        "commands": ("batch",),
    }.items():
        for name in names:
            op.add_column(table, sa.Column(name, BIG))
    op.add_column("tokens", sa.Column("role", TEXT, nullable=False, server_default="operator"))
    op.add_column("tokens", sa.Column("parent", TEXT))
    op.execute("UPDATE tokens SET role = 'node' WHERE node IS NOT NULL")
    op.add_column("alerts", sa.Column("held", sa.Boolean))
    op.create_table("memberships", *_texts("name", key=True), *_numbers("node", key=True))
    op.create_table("audit", _serial(), *_numbers("at_ns"), *_texts("who", "text"))
    op.create_table(
        "batches", _serial(), *_numbers("issued_ns"), *_texts("operator", "audience", "change"),
        sa.Column("undoes", BIG), sa.Column("undone", sa.Boolean, nullable=False),
    )  # fmt: skip
    op.create_index("commands_by_batch", "commands", ["batch"])
    op.create_table(
        "tracks", _serial(), *_numbers("node", "start_ns"),
        *_texts("target", "mission", "protocol"),
        sa.Column("points", sa.LargeBinary, nullable=False),
    )  # fmt: skip
    op.create_index("tracks_by_age", "tracks", ["start_ns"])
    op.create_index("tracks_by_target", "tracks", ["target", "start_ns"])

    # The commands that one click sent to a node's streams become one batch.
    op.execute(
        "INSERT INTO batches (issued_ns, operator, audience, change, undone) "
        "SELECT issued_ns, operator, min(nodes.name), change, false "
        "FROM commands JOIN nodes ON nodes.id = commands.node "
        "GROUP BY issued_ns, operator, change ORDER BY issued_ns"
    )
    op.execute(
        "UPDATE commands SET batch = (SELECT id FROM batches b WHERE b.issued_ns = "
        "commands.issued_ns AND b.operator = commands.operator AND b.change = commands.change)"
    )
