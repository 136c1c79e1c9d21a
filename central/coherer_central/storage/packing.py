"""Pack an hour of one target's positions from one node into about a twentieth of their rows.

The format is a version byte and then deflated data. The data is the differences along each column,
as zigzag-coded 64-bit integers, with the first byte of every integer first, then every second byte,
and so on. Nothing is rounded beyond what the node has rounded already.
"""

import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from coherer_central.storage.tiers import ALL_TIME
from coherer_core.buckets import Span

VERSION = b"\x01"
PER_DEGREE = 100_000  # a node rounds positions to five decimals
NO_ALTITUDE = -(1 << 21)  # outside the range that a `Point` allows
COLUMNS = 5  # slot start in s, time within the slot in ms, latitude, longitude, altitude


def pack(rows: Sequence[Mapping[str, Any]]) -> bytes:
    columns = np.array(
        [
            (
                row["start_ns"] // 10**9,
                (row["at_ns"] - row["start_ns"]) // 10**6,
                round(row["lat"] * PER_DEGREE),
                round(row["lon"] * PER_DEGREE),
                NO_ALTITUDE if row["altitude_ft"] is None else row["altitude_ft"],
            )
            for row in sorted(rows, key=lambda row: row["start_ns"])
        ]
    ).T
    steps = np.diff(columns, prepend=0)
    zigzag = (steps << 1 ^ steps >> 63).astype("<i8", order="C")  # small negatives become small
    return VERSION + zlib.compress(zigzag.view(np.uint8).reshape(-1, 8).T.tobytes())


def unpack(data: bytes, span: Span = ALL_TIME) -> list[dict[str, Any]]:
    """Return a track's positions whose times lie in a span."""
    planes = np.frombuffer(zlib.decompress(data[len(VERSION) :]), np.uint8).reshape(8, -1)
    zigzag = planes.T.copy().view("<i8").reshape(COLUMNS, -1)
    columns = np.cumsum(zigzag >> 1 ^ -(zigzag & 1), axis=1)
    times_ns = columns[0] * 10**9 + columns[1] * 10**6
    columns[0], columns[1] = columns[0] * 10**9, times_ns
    wanted = columns[:, (times_ns >= span.from_ns) & (times_ns < span.to_ns)]
    return [
        {
            "start_ns": start_ns,
            "at_ns": at_ns,
            "lat": lat / PER_DEGREE,
            "lon": lon / PER_DEGREE,
            "altitude_ft": None if altitude_ft == NO_ALTITUDE else altitude_ft,
        }
        for start_ns, at_ns, lat, lon, altitude_ft in wanted.T.tolist()
    ]
