"""Sum each node's reach: its messages from targets, and its farthest position in each sector."""

from collections import Counter, defaultdict
from typing import Any

import numpy as np
import sqlalchemy as sa

from coherer_central.geodesy import METRES_PER_NM, distance_and_bearing
from coherer_central.storage import tiers
from coherer_central.storage.spells import Owner
from coherer_central.storage.tables import SECTORS, reach
from coherer_central.storage.upserts import LARGEST_SUM, upsert
from coherer_core.buckets import SECOND_NS, floor
from coherer_core.records.kinds import Point, Positions
from coherer_core.uplink.status import Status

Place = tuple[float, float]  # a latitude and a longitude


def place_of(status: Status) -> Place | None:
    lat, lon = status.setup.lat, status.setup.lon
    return None if lat is None or lon is None else (lat, lon)


class NewReach:
    """Collects the rows of `reach` that one transaction adds to."""

    def __init__(self, now_ns: int) -> None:
        self._horizons_ns = {tier_s: tiers.horizon(tier_s, now_ns) for tier_s in tiers.KEPT_S}
        self._messages = Counter[tuple[Any, ...]]()  # by the table's key
        self._points: dict[tuple[Owner, Place], list[Point]] = defaultdict(list)

    def add_messages(self, owner: Owner, tier_s: int, start_ns: int, count: int) -> None:
        """Add the messages of a bucket of tallies. A minute's count towards its hour too."""
        for size_s in (tier_s, tiers.HOUR_S) if tier_s == tiers.MINUTE_S else (tier_s,):
            if count and start_ns >= self._horizons_ns[size_s]:
                self._messages[size_s, floor(start_ns, size_s), *owner] += count

    def subtract_messages(self, other: "NewReach") -> None:
        self._messages.subtract(other._messages)

    def add_positions(self, node: int, record: Positions, antenna: Place) -> None:
        points = self._points[Owner(node, record.mission, record.protocol), antenna]
        for track in record.tracks.values():
            points += track

    def _farthest_m(self) -> dict[tuple[Any, ...], Any]:
        """Return the distances of the sectors, by the table's key."""
        found: dict[tuple[Any, ...], Any] = {}
        for (owner, antenna), points in self._points.items():
            lats, lons = [point.lat for point in points], [point.lon for point in points]
            distances_nm, bearings_deg = distance_and_bearing(*antenna, lats, lons)
            metres = (distances_nm * METRES_PER_NM).astype(np.int64) + 1
            sectors = (bearings_deg * len(SECTORS) / 360).astype(np.int64) % len(SECTORS)
            times_ns = np.array([point.at_ms for point in points], np.int64) * 10**6
            for tier_s, horizon_ns in self._horizons_ns.items():
                floored_ns = times_ns - times_ns % (tier_s * SECOND_NS)
                starts_ns, bucket_of = np.unique(floored_ns, return_inverse=True)
                farthest = np.zeros((len(starts_ns), len(SECTORS)), np.int64)
                np.maximum.at(farthest, (bucket_of, sectors), metres)
                for start_ns, row in zip(starts_ns.tolist(), farthest, strict=True):
                    if start_ns >= horizon_ns:
                        key = tier_s, start_ns, *owner
                        found[key] = np.maximum(found[key], row) if key in found else row
        return found

    def write(self, db: sa.Connection) -> None:
        names, farthest_m = reach.primary_key.columns.keys(), self._farthest_m()

        def row(key: tuple[Any, ...]) -> dict[str, Any]:
            return dict(
                zip(names, key, strict=True), messages=min(self._messages[key], LARGEST_SUM)
            )

        placed = [
            row(key) | dict(zip(SECTORS, metres.tolist(), strict=True))
            for key, metres in farthest_m.items()
        ]
        upsert(db, reach, placed, add=("messages",), peak=SECTORS)
        upsert(db, reach, [*map(row, self._messages.keys() - farthest_m)], add=("messages",))
