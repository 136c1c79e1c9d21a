"""The tables of tokens and groups, and the log of changes to them."""

import sqlalchemy as sa

from coherer_central.storage.tables._columns import keys, optional, required, serial, table

tokens = table(
    "tokens",
    keys(sa.Text, "hash"),
    required(sa.Text, "name"),
    sa.Column("node", sa.BigInteger),  # NULL unless the token is a node's
    optional(sa.BigInteger, "issued_ns", "expires_ns"),
    sa.Column("role", sa.Text, nullable=False, server_default="operator"),  # see fleet/access.py
    sa.Column("parent", sa.Text),  # for a link or a login, the hash of the token that it came from
)
memberships = table("memberships", keys(sa.Text, "name"), keys(sa.BigInteger, "node"))
audit = table("audit", serial(), required(sa.BigInteger, "at_ns"), required(sa.Text, "who", "text"))
