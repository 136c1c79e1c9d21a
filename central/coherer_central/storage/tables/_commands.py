"""The tables of operators' commands, and of the desired state that the commands give each node."""

import sqlalchemy as sa

from coherer_central.storage.tables._columns import keys, optional, required, serial, table

# The condition of a partial index. A query that is to use the index must have this very text.
NOT_APPLIED = sa.text("result <> 'applied'")

batches = table(  # one row for each command as an operator sent it
    "batches",
    serial(),
    required(sa.BigInteger, "issued_ns"),
    required(sa.Text, "operator", "audience", "change"),
    optional(sa.BigInteger, "undoes"),
    required(sa.Boolean, "undone"),
    sa.Column("size", sa.BigInteger, nullable=False, server_default="0"),  # its rows in `commands`
)
commands = table(  # one row for each batch and each node that it went to
    "commands",
    keys(sa.Text, "id"),
    required(sa.BigInteger, "node", "issued_ns", "expires_ns"),
    required(sa.Text, "operator", "change", "result"),  # the result is "" until the node confirms
    optional(sa.BigInteger, "batch"),
    sa.Column("refusals", sa.Text, nullable=False, server_default="[]"),  # a list of `Refusal`
    sa.Index("commands_by_batch", "batch"),
    sa.Index("commands_by_node", "node", "result"),
    sa.Index(
        "commands_not_applied", "batch", "result", "expires_ns",
        sqlite_where=NOT_APPLIED, postgresql_where=NOT_APPLIED,
    ),
)  # fmt: skip
desired = table(  # one row for each node that has had a command: see fleet/desired_state.py
    "desired",
    keys(sa.BigInteger, "node"),
    required(sa.Text, "state", "revision", "reported"),
)
