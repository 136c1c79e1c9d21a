"""The tables of what the nodes heard and lost over time."""

from typing import Any

import sqlalchemy as sa

from coherer_central.storage.tables._columns import keys, optional, required, serial, table
from coherer_core.records.gaps import SNR_BANDS
from coherer_core.records.kinds import PEAKS

BANDS = tuple(f"snr_{band}" for band in range(SNR_BANDS))
# Sums over the gap records that have a variance: their estimates, variances and blind time.
MEASURED = ("measured_loss", "loss_variance", "estimated_blind_s")
LOSS_SUMS = ("count", "estimated_messages_lost", "blind_seconds", *MEASURED, *BANDS)
# Dropped frames and blind time are not among these, since they are summed from `losses`.
REPORT_SUMS = (
    "seconds", "listening_s", "produced", "decoded", "rejected", "unknown", "messages",
    "estimated_messages_forgone",
)  # fmt: skip
TALLY_SUMS = ("messages", "dropped", "messages_lost")  # the last is the messages in dropped frames
# A minute's tally has a bit for each 5 s bucket in which the target was heard, and for each in
# which its frames were dropped. The minute's first bucket is the lowest bit.
TALLY_MASKS = ("heard_mask", "dropped_mask")
SECTORS = tuple(f"sector_{n}" for n in range(36))  # of bearing, clockwise from north
FRACTIONAL = (
    "seconds", "listening_s", "estimated_messages_lost", "estimated_messages_forgone",
    "blind_seconds", "resolution_s", "messages_lost", *MEASURED,
)  # fmt: skip


def _measures(*names: str) -> list[sa.Column[Any]]:
    """Return columns of amounts, each a float or an integer as FRACTIONAL says."""
    return [required(sa.Double if name in FRACTIONAL else sa.BigInteger, name)[0] for name in names]


def _protocol() -> sa.Column[str]:
    """Return the column for a target's protocol. Keys omit it, as a node has one at a time."""
    return sa.Column("protocol", sa.Text, nullable=False)


names = table(
    "names",
    keys(sa.Text, "target", "protocol"),
    required(sa.Text, "name"),
    required(sa.BigInteger, "seen_ns"),
    sa.Index("names_by_age", "seen_ns"),
)
details = table(  # each value that a target has given for a detail, and when it last did
    "details",
    keys(sa.Text, "target", "protocol", "key", "value"),
    required(sa.BigInteger, "seen_ns"),
    sa.Index("details_by_age", "seen_ns"),
    clustered=True,
)

# Each report and each loss is added to a bucket in every tier: see tiers.py.
reports = table(
    "reports",
    keys(sa.BigInteger, "tier_s", "start_ns", "node"),
    keys(sa.Text, "mission"),
    _measures(*REPORT_SUMS, *PEAKS, "approximate"),
    sa.Index("reports_by_node", "node", "tier_s", "start_ns"),
    clustered=True,
)
losses = table(
    "losses",
    keys(sa.BigInteger, "tier_s", "start_ns", "node"),
    keys(sa.Text, "mission", "kind", "policy", "class"),
    _measures(*LOSS_SUMS, "resolution_s", "approximate"),
    sa.Index("losses_by_node", "node", "tier_s", "start_ns"),
    clustered=True,
)
# The sums of those two tables over all nodes: see rollups.py.
fleet_reports = table(
    "fleet_reports",
    keys(sa.BigInteger, "tier_s", "start_ns"),
    keys(sa.Text, "mission"),
    _measures(*REPORT_SUMS, *PEAKS, "approximate"),
    clustered=True,
)
fleet_losses = table(
    "fleet_losses",
    keys(sa.BigInteger, "tier_s", "start_ns"),
    keys(sa.Text, "mission", "kind", "policy", "class"),
    _measures(*LOSS_SUMS, "resolution_s", "approximate"),
    clustered=True,
)
# Nearly every gap record lies in one bucket, of 5 s or of the size within which it was merged, and
# so can be found by its start. The few that meet this condition have an index of their own.
IS_LONG_GAP = sa.text("to_ns > from_ns + (merged_s + 5) * 1000000000")
gaps = table(
    "gaps",
    serial(),
    required(sa.BigInteger, "node", "from_ns", "to_ns"),
    required(sa.Text, "kind", "mission", "record"),
    required(sa.BigInteger, "merged_s"),  # the size of the buckets within which it has been merged
    sa.Index("gaps_by_node", "node", "kind", "id"),
    sa.Index("gaps_by_age", "merged_s", "from_ns"),
    sa.Index("gaps_by_time", "node", "merged_s", "from_ns"),
    sa.Index("gaps_long", "to_ns", sqlite_where=IS_LONG_GAP, postgresql_where=IS_LONG_GAP),
)
positions = table(
    "positions",
    keys(sa.Text, "target"),
    keys(sa.BigInteger, "start_ns", "node"),
    required(sa.BigInteger, "at_ns"),
    required(sa.Text, "mission"),
    required(sa.Double, "lat", "lon"),
    sa.Column("altitude_ft", sa.Integer),
    _protocol(),
    sa.Index("positions_by_age", "start_ns", "node"),
    clustered=True,
)
tracks = table(  # older positions, packed by the hour: see packing.py
    "tracks",
    serial(),
    required(sa.BigInteger, "node", "start_ns"),
    required(sa.Text, "target", "mission"),
    _protocol(),
    required(sa.LargeBinary, "points"),
    sa.Index("tracks_by_age", "start_ns", "node"),
    sa.Index("tracks_by_target", "target", "start_ns"),
)
tallies = table(
    "tallies",
    keys(sa.Text, "target"),
    keys(sa.BigInteger, "tier_s", "start_ns", "node"),
    keys(sa.Text, "mission"),
    _measures(*TALLY_SUMS, "identifiable", *TALLY_MASKS, "approximate"),
    _protocol(),
    sa.Index("tallies_by_age", "tier_s", "start_ns", "node"),
    clustered=True,
)
target_hours = table(  # the minutes' tallies, summed by the hour: see rollups.py
    "target_hours",
    keys(sa.BigInteger, "start_ns", "node"),
    keys(sa.Text, "target", "protocol", "mission"),
    _measures(*TALLY_SUMS),
    required(sa.BigInteger, "last_ns"),  # the start of the last minute that has a tally
    sa.Index("target_hours_by_target", "target", "start_ns"),
    clustered=True,
)
spells = table(  # when a node placed, heard or dropped each target in an hour: see spells.py
    "spells",
    serial(),
    required(sa.BigInteger, "start_ns", "node"),
    required(sa.Boolean, "is_full"),
    required(sa.Text, "mission", "protocol", "targets"),
    required(sa.LargeBinary, "spells"),
    sa.Index("spells_by_age", "start_ns", "node", "is_full"),
)
reach = table(  # a node's messages from targets, and its farthest position in each sector
    "reach",
    keys(sa.BigInteger, "tier_s", "start_ns", "node"),
    keys(sa.Text, "mission", "protocol"),
    _measures("messages"),
    # Each is a distance in metres, rounded up, or 0 if the sector has no position.
    [sa.Column(name, sa.Integer, nullable=False, server_default="0") for name in SECTORS],
    clustered=True,
)
events = table(
    "events",
    serial(),
    required(sa.BigInteger, "node", "start_ns"),
    required(sa.Text, "mission", "target", "text"),
    sa.Column("lat", sa.Double),
    sa.Column("lon", sa.Double),
    _protocol(),
    sa.Index("events_by_age", "start_ns"),
    sa.Index("events_by_node", "node", "start_ns"),
    sa.Index("events_by_target", "target", "start_ns"),
)
raw = table(
    "raw",
    serial(),
    required(sa.BigInteger, "node", "start_ns"),
    required(sa.Text, "mission", "hex"),
    sa.Index("raw_by_age", "start_ns"),
    sa.Index("raw_by_node", "node", "start_ns"),
)
packets = table(  # messages with their signal measurements, once for each node that heard them
    "packets",
    serial(),
    required(sa.BigInteger, "node", "start_ns"),
    required(sa.Text, "mission", "target", "hex"),
    optional(sa.Double, "snr_db", "offset_hz", "frequency_hz"),
    required(sa.Boolean, "late"),
    _protocol(),
    sa.Index("packets_by_age", "start_ns"),
    sa.Index("packets_by_node", "node", "start_ns"),
    sa.Index("packets_by_target", "target", "start_ns"),
)
