"""Merge records into longer buckets. Their totals stay exact."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeVar

from coherer_core.records.kinds import AnyRecord, GapRecord, Report

# The bucket sizes to try, finest first. Their edges are also edges of central's buckets.
RESOLUTIONS_S = (60, 3600, 86_400, 30 * 86_400, 3600 * 86_400)

Item = TypeVar("Item")


def grouped(items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    """Group the items that have equal keys, whether or not they are adjacent."""
    groups: dict[Hashable, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def merged(records: list[Any], resolution_s: int) -> AnyRecord:
    """Merge records that have the same merge key into one record."""
    whole = records[0]
    for record in records[1:]:
        whole = whole.merged(record)
    if isinstance(whole, Report) and len(records) > 1:
        whole.resolution_s = max(whole.resolution_s, resolution_s)
    return whole


def condensed(records: list[AnyRecord], most: int) -> list[AnyRecord]:
    """Shrink the records that wait in memory while the disk fails, to `most` if possible.

    Reports and gap records are merged. Every other record is replaced by a gap record.
    """
    records = [r if isinstance(r, Report | GapRecord) else r.lost("disk") for r in records]
    for size_s in RESOLUTIONS_S:
        if len(records) > most:
            groups = grouped(records, lambda record: record.merge_key(size_s))  # noqa: B023
            records = [merged(group, size_s) for group in groups]
    return records
