"""Read a selection's gap records. A gap that crosses the range's edge is cut there."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec
import sqlalchemy as sa

from coherer_central.history.scans import Scan, by_node, sifting, unindexed
from coherer_central.history.selection import Selection
from coherer_central.storage.tables import IS_LONG_GAP, gaps
from coherer_central.storage.tiers import FOLDED_S, HOUR_S
from coherer_core.buckets import BUCKET_S, SECOND_NS, Span
from coherer_core.records.gaps import Gap

MERGED_S = 0, HOUR_S, FOLDED_S  # the buckets within which gap records are merged as they age
FEW_GAPS = 5000  # a range with up to this many is read whole for each of its pages

_read = msgspec.json.Decoder(Gap).decode


def stored(row: Any) -> Gap:
    """Return the gap that a row of `gaps` holds."""
    return msgspec.structs.replace(_read(row["record"]), mission=row["mission"])


def scans(chosen: Selection) -> Iterator[Scan]:
    """Yield scans that between them find, once, each gap record that overlaps a selection."""
    from_ns, to_ns = chosen.span
    for filters in by_node(gaps, chosen):
        for merged_s in MERGED_S:
            starts = Span(from_ns - (merged_s + BUCKET_S) * SECOND_NS, to_ns)
            own = gaps.c.merged_s == merged_s, unindexed(gaps.c.to_ns) >= from_ns, *filters
            yield Scan(gaps.c.from_ns, starts, own)
    # The long gaps that began before those spans.
    earlier = gaps.c.from_ns + (gaps.c.merged_s + BUCKET_S) * SECOND_NS < from_ns
    yield Scan(
        gaps.c.to_ns, Span(from_ns, 2**63 - 1), [IS_LONG_GAP, earlier, *sifting(gaps, chosen)]
    )


def page(
    db: sa.Connection, chosen: Selection, kind: str, after: int, limit: int
) -> Sequence[sa.RowMapping]:
    """Return the first rows of a kind in a selection that are numbered past `after`.

    A range with few gaps is read by time. One with many is read in the order of the numbers, which
    passes over the node's other gaps only once for all of the range's pages.
    """
    few = sa.union_all(*(sa.select(gaps.c.id).where(*scan.conditions()) for scan in scans(chosen)))
    ids = db.scalars(few.limit(FEW_GAPS + 1)).all()
    where = [gaps.c.kind == kind, gaps.c.id > after, *chosen.filters(gaps)]
    if len(ids) <= FEW_GAPS:
        where = [gaps.c.id.in_([each for each in ids if each > after]), gaps.c.kind == kind]
    else:
        from_ns, to_ns = chosen.span
        where += [unindexed(gaps.c.to_ns) >= from_ns, unindexed(gaps.c.from_ns) < to_ns]
    return (
        db.execute(sa.select(gaps).where(*where).order_by(gaps.c.id).limit(limit)).mappings().all()
    )


def clipped(rows: Iterable[Any], chosen: Selection) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Yield each row that overlaps the selection, with the overlapping part ready for JSON."""
    span = chosen.span
    for row in rows:
        gap = stored(row)
        if part := gap.part(span):
            yield row, msgspec.to_builtins(part)
