"""Central's tables. A change here needs a migration in migrations/versions."""

from typing import Any

import sqlalchemy as sa

from coherer_core.records.gaps import SNR_BANDS
from coherer_core.records.kinds import PEAKS

metadata = sa.MetaData()

BANDS = tuple(f"snr_{band}" for band in range(SNR_BANDS))
# Sums over the gap records that have a variance: their estimates, variances and blind time.
MEASURED = ("measured_loss", "loss_variance", "estimated_blind_s")
LOSS_SUMS = ("count", "estimated_messages_lost", "blind_seconds", *MEASURED, *BANDS)
# Dropped frames and blind time are not among these, since they are summed from `losses`.
REPORT_SUMS = (
    "seconds", "listening_s", "produced", "decoded", "rejected", "unknown", "messages",
    "estimated_messages_forgone",
)  # fmt: skip
ALERT_TOTALS = ("messages", "estimated_messages_lost", "dropped", "blind_seconds")
TALLY_SUMS = ("messages", "dropped", "messages_lost")  # the last is the messages in dropped frames
FRACTIONAL = (
    "seconds", "listening_s", "estimated_messages_lost", "estimated_messages_forgone",
    "blind_seconds", "resolution_s", "messages_lost", *MEASURED,
)  # fmt: skip
SERIAL = sa.BigInteger().with_variant(sa.Integer, "sqlite")  # SQLite numbers only an INTEGER key


def _columns(kind: Any, *names: str, key: bool = False) -> list[sa.Column[Any]]:
    return [
        sa.Column(name, kind, nullable=False, primary_key=key, autoincrement=False)
        for name in names
    ]


def _keys(kind: Any, *names: str) -> list[sa.Column[Any]]:
    return _columns(kind, *names, key=True)


def _measures(*names: str) -> list[sa.Column[Any]]:
    """Return columns of amounts, each a float or an integer as FRACTIONAL says."""
    return [_columns(sa.Double if name in FRACTIONAL else sa.BigInteger, name)[0] for name in names]


def _optional(kind: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind) for name in names]


def _table(name: str, *groups: Any, clustered: bool = False) -> sa.Table:
    parts = [part for group in groups for part in (group if isinstance(group, list) else [group])]
    return sa.Table(name, metadata, *parts, sqlite_with_rowid=not clustered)


def _serial() -> sa.Column[int]:
    return sa.Column("id", SERIAL, primary_key=True)


def _protocol() -> sa.Column[str]:
    """Return the column for a target's protocol. Keys omit it, as a node has one at a time."""
    return sa.Column("protocol", sa.Text, nullable=False)


# The latest state of the fleet.
nodes = _table(
    "nodes",
    _serial(),
    sa.Column("name", sa.Text, nullable=False, unique=True),
    _columns(sa.Text, "start"),  # the present decoder id, or "" before the first upload
    _columns(sa.BigInteger, "added_ns"),
    sa.Column("parent", sa.BigInteger),  # for a named stream, NODE:STREAM, the node that runs it
    _optional(sa.BigInteger, "muted_until_ns", "retired_ns"),
    sa.Index("nodes_by_parent", "parent"),
)
tokens = _table(
    "tokens",
    _keys(sa.Text, "hash"),
    _columns(sa.Text, "name"),
    sa.Column("node", sa.BigInteger),  # NULL unless the token is a node's
    _optional(sa.BigInteger, "issued_ns", "expires_ns"),
    sa.Column("role", sa.Text, nullable=False, server_default="operator"),  # see fleet/access.py
    sa.Column("parent", sa.Text),  # for a link or a login, the hash of the token that it came from
)
memberships = _table("memberships", _keys(sa.Text, "name"), _keys(sa.BigInteger, "node"))
audit = _table(
    "audit", _serial(), _columns(sa.BigInteger, "at_ns"), _columns(sa.Text, "who", "text")
)
batches = _table(  # one row for each command as an operator sent it
    "batches",
    _serial(),
    _columns(sa.BigInteger, "issued_ns"),
    _columns(sa.Text, "operator", "audience", "change"),
    _optional(sa.BigInteger, "undoes"),
    _columns(sa.Boolean, "undone"),
)
starts = _table(  # one row for each decoder process: see ingest/starts.py
    "starts",
    _keys(sa.BigInteger, "node"),
    _keys(sa.Text, "start"),  # the decoder id
    _columns(sa.Text, "life", "parent"),  # the ledger id, and the previous process's decoder id
    _columns(sa.Text, "base", "totals"),  # totals before its own work, and at commit `number`
    _columns(sa.BigInteger, "number"),
    _optional(sa.BigInteger, "ended"),  # the commit from which the next process resumed
    _optional(sa.BigInteger, "forked_ns"),  # the time of the commit from which this one resumed
    _columns(sa.Boolean, "is_copy", "borrowed"),  # borrowed: it reported as another node
    _columns(sa.BigInteger, "shared"),  # pending frames that another process inherited too
    _columns(sa.BigInteger, "held"),  # the last of its own records that central has
    _optional(sa.BigInteger, "skipped"),  # its records up to this number are not counted
    # The rest describes the process as a sender of uploads.
    _columns(sa.BigInteger, "cursor"),  # central has its outbox up to here, whoever wrote it
    _optional(sa.BigInteger, "newest_ns"),  # the end of the last report
    _columns(sa.BigInteger, "seen_ns", "contact_ns"),  # last upload; start of unbroken contact
    _columns(sa.Text, "status", "trouble"),
    _optional(sa.Double, "clock_error_s"),
    _optional(sa.BigInteger, "skewed_ns"),  # since when the clock's error has been too large
    sa.Index("starts_by_id", "start"),
)
commands = _table(
    "commands",
    _keys(sa.Text, "id"),
    _columns(sa.BigInteger, "node", "issued_ns", "expires_ns"),
    _columns(sa.Text, "operator", "change", "result"),  # the result is "" until the node confirms
    _optional(sa.BigInteger, "batch"),
    sa.Index("commands_by_batch", "batch"),
    sa.Index("commands_by_node", "node", "issued_ns"),
)
alerts = _table(
    "alerts",
    _serial(),
    _columns(sa.BigInteger, "node"),
    _columns(sa.Text, "kind", "text"),
    _columns(sa.BigInteger, "since_ns", "raised_ns"),
    _columns(sa.BigInteger, "known_ns"),  # the trouble is known to have lasted until then
    _optional(sa.BigInteger, "ended_ns", "messages", "dropped"),
    _optional(sa.Double, "estimated_messages_lost", "blind_seconds"),
    _optional(sa.Boolean, "held"),  # it was raised on a muted node, and has not been announced
    sa.Index("alerts_by_end", "ended_ns"),
    sa.Index("alerts_by_node", "node", "since_ns"),
)
alert_changes = _table("alert_changes", _serial(), _columns(sa.Text, "change"))  # for the webhook
notices = _table(  # the last mishap of each kind that a node's uploads have shown
    "notices",
    _keys(sa.BigInteger, "node"),
    _keys(sa.Text, "kind"),
    _columns(sa.BigInteger, "at_ns"),
    _columns(sa.Text, "text"),
)
unjudged = _table(  # the capture time whose history has changed since alerts were evaluated
    "unjudged",
    _keys(sa.BigInteger, "node"),
    _columns(sa.BigInteger, "from_ns", "to_ns", "troubled", "changes"),
)
names = _table(
    "names",
    _keys(sa.Text, "target", "protocol"),
    _columns(sa.Text, "name"),
    _columns(sa.BigInteger, "seen_ns"),
)

# The history. Each report and each loss is added to a bucket in every tier: see tiers.py.
reports = _table(
    "reports",
    _keys(sa.BigInteger, "tier_s", "start_ns", "node"),
    _keys(sa.Text, "mission"),
    _measures(*REPORT_SUMS, *PEAKS, "approximate"),
    sa.Index("reports_by_node", "node", "tier_s", "start_ns"),
    clustered=True,
)
losses = _table(
    "losses",
    _keys(sa.BigInteger, "tier_s", "start_ns", "node"),
    _keys(sa.Text, "mission", "kind", "policy", "class"),
    _measures(*LOSS_SUMS, "resolution_s", "approximate"),
    sa.Index("losses_by_node", "node", "tier_s", "start_ns"),
    clustered=True,
)
gaps = _table(
    "gaps",
    _serial(),
    _columns(sa.BigInteger, "node", "from_ns", "to_ns"),
    _columns(sa.Text, "kind", "mission", "record"),
    _columns(sa.BigInteger, "merged_s"),  # the size of the buckets within which it has been merged
    sa.Index("gaps_by_node", "node", "kind", "id"),
    sa.Index("gaps_by_age", "merged_s", "from_ns"),
    sa.Index("gaps_by_time", "node", "to_ns"),
)
positions = _table(
    "positions",
    _keys(sa.Text, "target"),
    _keys(sa.BigInteger, "start_ns", "node"),
    _columns(sa.BigInteger, "at_ns"),
    _columns(sa.Text, "mission"),
    _columns(sa.Double, "lat", "lon"),
    sa.Column("altitude_ft", sa.Integer),
    _protocol(),
    sa.Index("positions_by_age", "start_ns"),
    clustered=True,
)
tracks = _table(  # older positions, packed by the hour: see packing.py
    "tracks",
    _serial(),
    _columns(sa.BigInteger, "node", "start_ns"),
    _columns(sa.Text, "target", "mission"),
    _protocol(),
    _columns(sa.LargeBinary, "points"),
    sa.Index("tracks_by_age", "start_ns"),
    sa.Index("tracks_by_target", "target", "start_ns"),
)
tallies = _table(
    "tallies",
    _keys(sa.Text, "target"),
    _keys(sa.BigInteger, "tier_s", "start_ns", "node"),
    _keys(sa.Text, "mission"),
    _measures(*TALLY_SUMS, "approximate"),
    _protocol(),
    sa.Index("tallies_by_age", "tier_s", "start_ns"),
    clustered=True,
)
events = _table(
    "events",
    _serial(),
    _columns(sa.BigInteger, "node", "start_ns"),
    _columns(sa.Text, "mission", "target", "text"),
    sa.Column("lat", sa.Double),
    sa.Column("lon", sa.Double),
    _protocol(),
    sa.Index("events_by_age", "start_ns"),
    sa.Index("events_by_target", "target", "start_ns"),
)
raw = _table(
    "raw",
    _serial(),
    _columns(sa.BigInteger, "node", "start_ns"),
    _columns(sa.Text, "mission", "hex"),
    sa.Index("raw_by_age", "start_ns"),
)
packets = _table(  # messages with their signal measurements, once for each node that heard them
    "packets",
    _serial(),
    _columns(sa.BigInteger, "node", "start_ns"),
    _columns(sa.Text, "mission", "target", "hex"),
    _optional(sa.Double, "snr_db", "offset_hz", "frequency_hz"),
    _columns(sa.Boolean, "late"),
    _protocol(),
    sa.Index("packets_by_age", "start_ns"),
    sa.Index("packets_by_target", "target", "start_ns"),
)
