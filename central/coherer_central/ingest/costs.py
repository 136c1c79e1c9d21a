"""Count the rows that an upload will write, before any is made, and state the limits on them.

A record's work is its span times its targets times the tiers, so its size in bytes says little. The
sums in storage/rollups.py are not counted, since they grow in proportion to these rows.
"""

from typing import NamedTuple

from coherer_central.storage import tiers
from coherer_central.storage.tiers import ALL_TIME, DAY_NS, FOLDED_S, HOUR_NS, HOUR_S, MINUTE_S
from coherer_core.buckets import BUCKET_S, SECOND_NS, Span
from coherer_core.records import kinds as records
from coherer_core.records.kinds import AnyRecord
from coherer_core.uplink.exchange import Upload

# The rows that one upload and one transaction may write. Other nodes wait for a transaction, and
# larger ones need fewer commits. The node sends again the records that did not fit.
BUDGET_ROWS = 10_000
# A record over the budget is stored in a transaction of its own, up to this limit. A report or a
# gap record of any span is within the limit, so a gap record can always stand in for a refused one.
MAX_RECORD_ROWS = 50_000
# Tallies that would need more rows than this are kept in their last bucket, and not shared out.
MAX_SHARED_TALLY_ROWS = 20_000
# Other work, in rows that take as long to write.
UPLOAD_ROWS = 5  # the status, and the answer
PROCESS_ROWS = 40  # one entry of a decoder history, which may need several statements
HOUR_ROWS = 8  # the spells and the reach of one hour that a record about targets touches
BYTES_PER_ROW = 1000  # of raw messages, or of any other JSON
POINTS_PER_ROW = 50  # that are read, whether or not they are kept


class TooLargeError(Exception):
    """An upload, or a record in it, is past a limit."""


def clamped_span(record: AnyRecord, now_ns: int) -> Span:
    """Return a record's span, ending at most a day after its start or after now."""
    from_ns, to_ns = record.span
    return Span(from_ns, min(to_ns, max(from_ns, now_ns) + DAY_NS))


def _buckets(span: Span, size_s: int, from_ns: int = ALL_TIME.from_ns) -> int:
    """Return the number of buckets that a span touches from `from_ns` on."""
    size_ns, from_ns = size_s * SECOND_NS, max(span.from_ns, from_ns)
    return (span.to_ns - 1) // size_ns - from_ns // size_ns + 1 if from_ns < span.to_ns else 0


def _buckets_in_tiers(span: Span, now_ns: int) -> int:
    """Return at least the number of parts that `tiers.parts` gives."""
    if span.fits_one_bucket():
        return len(tiers.KEPT_S)
    kept = sum(_buckets(span, size_s, tiers.horizon(size_s, now_ns)) for size_s in tiers.KEPT_S)
    old = Span(span.from_ns, min(span.to_ns, tiers.horizon(HOUR_S, now_ns)))
    return kept + _buckets(old, FOLDED_S)


class TallyPlan(NamedTuple):
    """Where a record of tallies is stored."""

    span: Span  # over which the counts are shared out
    rows: int
    is_collapsed: bool  # the span is only the record's last bucket, since the whole costs too much


def plan_tallies(record: records.Targets, now_ns: int) -> TallyPlan:
    # A record of tallies spans over an hour only if the node's disk was failing.
    from_ns, to_ns = clamped_span(record, now_ns)
    span, targets = Span(max(from_ns, to_ns - HOUR_NS), to_ns), len(record.tallies)
    buckets = _buckets(span, MINUTE_S) + _buckets(span, BUCKET_S, tiers.horizon(BUCKET_S, now_ns))
    if targets * buckets <= MAX_SHARED_TALLY_ROWS or span.fits_one_bucket():
        return TallyPlan(span, targets * buckets, False)
    last_ns = span.whole_buckets().to_ns - BUCKET_S * SECOND_NS
    return TallyPlan(Span(last_ns, to_ns), 2 * targets, True)


def record_rows(record: AnyRecord, spacing_s: int, now_ns: int) -> int:
    """Return at least the number of rows that a record writes. Each target has one for its name."""
    match record:
        case records.Report():
            return _buckets_in_tiers(clamped_span(record, now_ns), now_ns)
        case records.GapRecord():
            from_ns, to_ns = clamped_span(record, now_ns)
            is_clamped = to_ns < record.span.to_ns  # then the gap includes its last nanosecond
            return _gap_rows(Span(from_ns, to_ns + is_clamped), now_ns)
        case records.Targets():
            plan = plan_tallies(record, now_ns)
            notice = _gap_rows(clamped_span(record, now_ns), now_ns) if plan.is_collapsed else 0
            details = sum(map(len, record.details.values()))
            hours = HOUR_ROWS * _buckets(plan.span, HOUR_S)
            return plan.rows + len(record.tallies) + notice + details + hours
        case records.Positions():
            spacing_ms, tracks = 1000 * spacing_s, record.tracks.values()
            slots = sum(len({point.at_ms // spacing_ms for point in track}) for track in tracks)
            buckets = {point.at_ms // (1000 * BUCKET_S) for track in tracks for point in track}
            hours = HOUR_ROWS * len({bucket * BUCKET_S // HOUR_S for bucket in buckets})
            return slots + len(tracks) + record.items // POINTS_PER_ROW + len(buckets) + hours
        case records.RawMessages():
            size = sum(len(text) for _, text in record.messages) * (1 + bool(record.receptions))
            return len(record.messages) + len(record.receptions) + size // BYTES_PER_ROW
        case records.Event():
            return 2


def _gap_rows(span: Span, now_ns: int) -> int:
    """Return the rows of a gap record: the record itself, perhaps a notice, and its losses."""
    return 2 + _buckets_in_tiers(span, now_ns)


def upload_rows(upload: Upload[AnyRecord], spacing_s: int, now_ns: int) -> int:
    """Return the most rows that central will write for an upload, or raise TooLargeError."""
    costs = [record_rows(record, spacing_s, now_ns) for _, record in upload.records]
    if (largest := max(costs, default=0)) > MAX_RECORD_ROWS:
        raise TooLargeError(
            f"record {upload.records[costs.index(largest)][0]} would write {largest:,} rows, and "
            f"the limit for one record is {MAX_RECORD_ROWS:,}"
        )
    taken = min(sum(costs), max(largest, BUDGET_ROWS))
    return (
        UPLOAD_ROWS + PROCESS_ROWS * len(upload.decoder_history) + len(upload.clips or ()) + taken
    )
