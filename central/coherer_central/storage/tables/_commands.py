"""The tables of operators' commands."""

import sqlalchemy as sa

from coherer_central.storage.tables._columns import keys, optional, required, serial, table

batches = table(  # one row for each command as an operator sent it
    "batches",
    serial(),
    required(sa.BigInteger, "issued_ns"),
    required(sa.Text, "operator", "audience", "change"),
    optional(sa.BigInteger, "undoes"),
    required(sa.Boolean, "undone"),
)
commands = table(
    "commands",
    keys(sa.Text, "id"),
    required(sa.BigInteger, "node", "issued_ns", "expires_ns"),
    required(sa.Text, "operator", "change", "result"),  # the result is "" until the node confirms
    optional(sa.BigInteger, "batch"),
    sa.Index("commands_by_batch", "batch"),
    sa.Index("commands_by_node", "node", "issued_ns"),
)
