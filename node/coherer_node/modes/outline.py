"""The range outline: the farthest position in each degree of bearing over the last day."""

import logging
import math
import zlib
from typing import Any

import numpy as np

from coherer_core.kernels import Array, kernel
from coherer_decoder.modes.cpr import Point, bearing_deg, distance_nm

log = logging.getLogger(__name__)

BEARINGS = 360
HOURS = 24  # whole ones, before the one that is under way
MAX_HOURS = 2 * (HOURS + 1)  # leaves room for those that are in the future of a clock not yet set
REFRESH_S = 15.0  # as often as tar1090 asks
MOVED_DEG = 0.02  # a receiver that has moved further starts a new outline

RANGE_NM, LAT, LON, ALTITUDE_FT = range(4)  # of a point, whose range is 0 if there is none
# What is kept: the mark, and then a zlib stream of the receiver's place and of the hours.
MARK = b"coherer outline 1\n"
PLACE = np.dtype(("<f8", 2))
HOUR = np.dtype([("hour", "<i8"), ("points", "<f4", (BEARINGS, 4))])


@kernel
def extend(points: Array, receiver: Point, point: Point, altitude_ft: float) -> float:
    """Returns the point's range."""
    range_nm = distance_nm(receiver, point)
    farthest = points[int(bearing_deg(receiver, point) + 0.5) % BEARINGS]
    if range_nm > farthest[RANGE_NM]:
        farthest[RANGE_NM], farthest[LAT], farthest[LON] = range_nm, point.lat, point.lon
        farthest[ALTITUDE_FT] = 0.0 if math.isnan(altitude_ft) else altitude_ft
    return range_nm


def _farthest(outlines: list[Array]) -> Array:
    stack = np.array(outlines)
    return stack[stack[:, :, RANGE_NM].argmax(axis=0), np.arange(BEARINGS)]


class Outline:
    def __init__(self, receiver: Point) -> None:
        self.newest = np.zeros((BEARINGS, 4), np.float32)  # for `extend`, and not yet in an hour
        self._receiver = receiver
        self._hours: dict[int, Array] = {}  # since the Unix epoch
        self._hour: int | None = None
        self._content: dict[str, Any] = {}
        self._due_s = -math.inf

    def _add(self, hour: int, points: Array) -> None:
        if points.any():
            self._hours[hour] = _farthest([self._hours.get(hour, points), points])

    def _file_newest(self) -> None:
        if self._hour is not None:
            self._add(self._hour, self.newest)
            self.newest[:] = 0

    def content(self, now_s: float, wall_s: float) -> dict[str, Any]:
        """As readsb's outline.json."""
        if now_s >= self._due_s:
            self._due_s = now_s + REFRESH_S
            self._hour = now = int(wall_s // 3600)
            self._file_newest()
            hours = sorted(hour for hour in self._hours if hour >= now - HOURS)[:MAX_HOURS]
            self._hours = {hour: self._hours[hour] for hour in hours}
            day = [self._hours[hour] for hour in hours if hour <= now + HOURS]
            points = _farthest([self.newest, *day]).astype(np.float64)
            rows = points[points[:, RANGE_NM] > 0, LAT:].round(4).tolist()
            shown = [[lat, lon, int(feet)] for lat, lon, feet in rows]
            self._content = {"actualRange": {"last24h": {"points": shown}}}
        return self._content

    def kept(self) -> bytes:
        self._file_newest()
        place, hours = np.array(self._receiver, "<f8"), np.array(list(self._hours.items()), HOUR)
        return MARK + zlib.compress(place.tobytes() + hours.tobytes(), 1)

    def restore(self, kept: bytes) -> None:
        try:
            if not kept.startswith(MARK):
                raise ValueError("it is not in this version's format")
            data = zlib.decompress(kept.removeprefix(MARK))
            (place,) = np.frombuffer(data, PLACE, 1)
            hours = np.frombuffer(data, HOUR, offset=PLACE.itemsize)
        except (ValueError, zlib.error) as error:
            log.warning("ignoring the saved range outline, which is damaged: %s", error)
            return
        if np.allclose(place, self._receiver, rtol=0, atol=MOVED_DEG):
            for hour, points in hours:
                self._add(int(hour), points)
            self._due_s = -math.inf
        elif len(hours):
            log.info("starting a new range outline, since the receiver's place has changed")
