"""Merge records into those of longer buckets. Their totals stay exact."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeVar

from coherer_core.records.kinds import AnyRecord, GapRecord, Report

RESOLUTIONS_S = (60, 3600, 86_400, 30 * 86_400, 3600 * 86_400)  # the edges of central's buckets

Item = TypeVar("Item")


def grouped(items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    groups: dict[Hashable, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def merged(records: list[Any], resolution_s: int) -> AnyRecord:
    whole = records[0]
    for record in records[1:]:
        whole = whole.merged(record)
    if isinstance(whole, Report) and len(records) > 1:
        whole.resolution_s = max(whole.resolution_s, resolution_s)
    return whole


def condensed(records: list[AnyRecord], most: int) -> list[AnyRecord]:
    """For records that wait in memory while the disk fails. Only reports and gap records stay."""
    records = [r if isinstance(r, Report | GapRecord) else r.lost("disk") for r in records]
    for size_s in RESOLUTIONS_S:
        if len(records) > most:
            groups = grouped(records, lambda record: record.merge_key(size_s))  # noqa: B023
            records = [merged(group, size_s) for group in groups]
    return records
