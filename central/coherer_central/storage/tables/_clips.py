"""The tables of nodes' clips, and of the copies that central has fetched. See fleet/clips.py."""

import sqlalchemy as sa

from coherer_central.storage.tables._columns import keys, optional, required, serial, table

clips = table(
    "clips",
    serial(),
    required(sa.BigInteger, "node", "at_ns", "from_ns", "to_ns", "nbytes"),
    required(sa.Text, "name", "reason", "text", "mission", "trouble"),
    required(sa.Text, "targets"),  # each has a tab before and after it
    required(sa.Boolean, "on_node"),
    # These two are None unless an operator has asked for the clip. `copy` is random.
    optional(sa.BigInteger, "copy", "wanted_ns"),
    required(sa.BigInteger, "fetched_bytes"),
    sa.Index("clips_by_node", "node", "name", unique=True),
    sa.Index("clips_by_time", "to_ns"),
    sa.Index("clips_by_copy", "copy"),
)
clip_pieces = table(  # A piece whose copy no clip has is waiting to be deleted.
    "clip_pieces",
    keys(sa.BigInteger, "copy", "offset"),
    required(sa.LargeBinary, "data"),
)
clip_requests = table(  # one row for each stream that an operator has asked to save a clip
    "clip_requests",
    keys(sa.BigInteger, "node"),
    required(sa.Text, "id"),
    required(sa.BigInteger, "at_ns"),
)
