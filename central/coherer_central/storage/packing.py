"""A target's positions from one node in one hour, in about a twentieth of the room of their rows.

    version, then deflated: the differences along each column, as 64-bit numbers, byte by byte

Nothing is rounded that a node has not rounded already.
"""

import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

VERSION = b"\x01"
PER_DEGREE = 100_000
NO_ALTITUDE = -(1 << 21)  # beyond any that is taken
COLUMNS = 5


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
    folded = (steps << 1 ^ steps >> 63).astype("<i8", order="C")  # small negatives become small
    return VERSION + zlib.compress(folded.view(np.uint8).reshape(-1, 8).T.tobytes())


def unpack(data: bytes) -> list[dict[str, Any]]:
    planes = np.frombuffer(zlib.decompress(data[len(VERSION) :]), np.uint8).reshape(8, -1)
    folded = planes.T.copy().view("<i8").reshape(COLUMNS, -1)
    return [
        {
            "start_ns": start_s * 10**9,
            "at_ns": start_s * 10**9 + after_ms * 10**6,
            "lat": lat / PER_DEGREE,
            "lon": lon / PER_DEGREE,
            "altitude_ft": None if altitude_ft == NO_ALTITUDE else altitude_ft,
        }
        for start_s, after_ms, lat, lon, altitude_ft in np.cumsum(
            folded >> 1 ^ -(folded & 1), axis=1
        ).T.tolist()
    ]
