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
HOURS = 24  # whole hours, before the current hour
MAX_HOURS = 2 * (HOURS + 1)  # There is room for saved hours that an unset clock puts in the future.
REFRESH_S = 15.0  # tar1090 asks for the outline this often.
MOVED_DEG = 0.02  # A receiver that has moved further starts a new outline.

# The farthest position at one bearing. Its range is 0 if there is none.
POINT = np.dtype([("range_nm", "<f4"), ("lat", "<f4"), ("lon", "<f4"), ("altitude_ft", "<f4")])
# A saved outline is the magic line, then a zlib stream of the receiver's position and the hours.
MAGIC = b"coherer outline 1\n"
POSITION = np.dtype(("<f8", 2))
HOUR = np.dtype([("hour", "<i8"), ("points", POINT, BEARINGS)])


@kernel
def extend(points: Array, receiver: Point, point: Point, altitude_ft: float) -> float:
    """Store the point if it is the farthest at its bearing, and return its range."""
    range_nm = distance_nm(receiver, point)
    farthest = points[int(bearing_deg(receiver, point) + 0.5) % BEARINGS]
    if range_nm > farthest.range_nm:
        farthest.range_nm, farthest.lat, farthest.lon = range_nm, point.lat, point.lon
        farthest.altitude_ft = 0.0 if math.isnan(altitude_ft) else altitude_ft
    return range_nm


def _farthest(outlines: list[Array]) -> Array:
    """Merge outlines by taking the farthest point at each bearing."""
    stack = np.array(outlines)
    return stack[stack["range_nm"].argmax(axis=0), np.arange(BEARINGS)]


class Outline:
    """An outline for each hour, so that points expire an hour at a time."""

    def __init__(self, receiver: Point) -> None:
        self.newest = np.zeros(BEARINGS, POINT)  # `extend` fills this. It joins an hour later.
        self._receiver = receiver
        self._hours: dict[int, Array] = {}  # by hours since the Unix epoch
        self._hour: int | None = None
        self._content: dict[str, Any] = {}
        self._due_s = -math.inf

    def _add(self, hour: int, points: Array) -> None:
        if points["range_nm"].any():
            self._hours[hour] = _farthest([self._hours.get(hour, points), points])

    def _merge_newest(self) -> None:
        if self._hour is not None:
            self._add(self._hour, self.newest)
            self.newest[:] = 0

    def content(self, now_s: float, wall_s: float) -> dict[str, Any]:
        """Return the outline in the form of readsb's outline.json."""
        if now_s >= self._due_s:
            self._due_s = now_s + REFRESH_S
            self._hour = now = int(wall_s // 3600)
            self._merge_newest()
            hours = sorted(hour for hour in self._hours if hour >= now - HOURS)[:MAX_HOURS]
            self._hours = {hour: self._hours[hour] for hour in hours}
            day = [self._hours[hour] for hour in hours if hour <= now + HOURS]
            points = _farthest([self.newest, *day])
            points = points[points["range_nm"] > 0]
            columns = [points[name] for name in ("lat", "lon", "altitude_ft")]
            rows = np.column_stack(columns).astype(np.float64).round(4).tolist()
            shown = [[lat, lon, int(feet)] for lat, lon, feet in rows]
            self._content = {"actualRange": {"last24h": {"points": shown}}}
        return self._content

    def to_bytes(self) -> bytes:
        """Return the outline as bytes to save, which `restore` reads."""
        self._merge_newest()
        position, hours = np.array(self._receiver, "<f8"), np.array(list(self._hours.items()), HOUR)
        return MAGIC + zlib.compress(position.tobytes() + hours.tobytes(), 1)

    def restore(self, saved: bytes) -> None:
        """Add the hours of a saved outline, unless it is damaged or the receiver has moved."""
        try:
            if not saved.startswith(MAGIC):
                raise ValueError("it is not in this version's format")
            data = zlib.decompress(saved.removeprefix(MAGIC))
            (position,) = np.frombuffer(data, POSITION, 1)
            hours = np.frombuffer(data, HOUR, offset=POSITION.itemsize)
        except (ValueError, zlib.error) as error:
            log.warning("ignoring the saved range outline, which is damaged: %s", error)
            return
        if np.allclose(position, self._receiver, rtol=0, atol=MOVED_DEG):
            for hour, points in hours:
                self._add(int(hour), points)
            self._due_s = -math.inf
        elif len(hours):
            log.info("starting a new range outline, since the receiver has moved")
