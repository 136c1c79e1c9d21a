"""The tables of tokens, names and groups, and the log of changes to them."""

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
    sa.Column("held", sa.Boolean),  # true while a restore cannot tell whether it was revoked
    sa.Index("tokens_by_name", "name"),
    sa.Index("tokens_by_node", "node"),
)
token_endings = table(  # when each revoked or replaced token stops working; kept for a restore
    "token_endings", keys(sa.Text, "hash"), required(sa.BigInteger, "at_ns")
)
homes = table(  # where the fleet's database is, and then any that were restored from its backups
    "homes", serial(), required(sa.Text, "fleet", "location")
)
name_keys = table("name_keys", keys(sa.Text, "kind", "key", "name"), clustered=True)  # see names.py
memberships = table("memberships", keys(sa.Text, "name"), keys(sa.BigInteger, "node"))
audit = table("audit", serial(), required(sa.BigInteger, "at_ns"), required(sa.Text, "who", "text"))
