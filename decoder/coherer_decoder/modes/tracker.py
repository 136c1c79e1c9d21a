"""Work out aircraft's positions, and withhold those that are not plausible.

A track has a fix: the last position given. An even and an odd message give a position without it.
If that is out of the fix's reach it becomes the fix's rival, and a second pair settles which is
right. The two pairs share no message, so one wrong message cannot move a track.
"""

import math

import numpy as np

from coherer_core.kernels import Array, Record, kernel
from coherer_decoder.modes import cpr
from coherer_decoder.modes.cpr import NOWHERE, Encoded, Point, decode_local, distance_nm
from coherer_decoder.modes.status import SENDER
from coherer_decoder.modes.table import Table, claim

FIX_S = 120.0  # a position serves this long as the next one's reference
SURFACE_S = 15.0  # an aircraft that stands still sends its position every 5 s
MAX_SPEED_KT = 1500
MAX_SURFACE_SPEED_KT = 300
SLACK_NM = 1.0
MAX_RANGE_NM = 500.0
HORIZON_NM = 1.23  # times the square root of a height in feet
ANTENNA_HORIZON_NM = 50.0  # from a hill of 1,600 ft
TRUSTED_PAIRS = 3  # four messages, after which a rival no longer silences the fix
MAX_TRACKS = 8192

# A position, or a message's code for one. Where there is none, `at_s` is NaN.
PLACE = np.dtype(
    [("lat", "f8"), ("lon", "f8"), ("at_s", "f8"), ("pair_s", "f8"), ("surface", "?")], align=True
)
TRACK = np.dtype(
    [
        ("even", PLACE),
        ("odd", PLACE),
        ("fix", PLACE),  # whose point outlasts it, to tell a surface position's quadrant
        ("rival", PLACE),
        ("pairs", "i8"),  # that have agreed with the fix
        ("surface_s", "f8"),  # of the latest message, if that was from the surface
        ("sender", SENDER),
    ],
    align=True,
)


class Tracker:
    def __init__(self, receiver: tuple[float, float] | None) -> None:
        blank = np.zeros(1, TRACK)
        blank["surface_s"] = math.nan
        for name in ("even", "odd", "fix", "rival"):
            blank[name] = math.nan, math.nan, math.nan, 0, False
        self._tracks = Table(blank, MAX_TRACKS)
        self.state = self._tracks.index, self._tracks.rows, cpr.point_of(receiver)  # for kernels

    def locate(
        self, key: int, code: Encoded, altitude_ft: int | None, now_s: float
    ) -> Point | None:
        """For one message. A parser's kernel takes the same steps for a batch."""
        index, tracks, receiver = self.state
        feet = math.nan if altitude_ft is None else float(altitude_ft)
        point = locate(tracks[track_row(index, tracks, key)], code, feet, float(now_s), receiver)
        return None if math.isnan(point.lat) else point


@kernel
def track_row(index: Array, tracks: Array, key: int) -> int:
    row, new = claim(index, key)
    if new:
        tracks[row] = tracks[0]
    return row


@kernel
def _keep(place: Record, lat: float, lon: float, code: Encoded, now_s: float) -> None:
    place.lat, place.lon, place.at_s = lat, lon, now_s
    place.surface, place.pair_s = code.surface, code.pair_s


@kernel
def _reach_nm(place: Record, code: Encoded, now_s: float) -> float:
    """How far the aircraft can have gone since it was there."""
    knots = MAX_SURFACE_SPEED_KT if place.surface and code.surface else MAX_SPEED_KT
    return SLACK_NM + knots * abs(now_s - place.at_s) / 3600


@kernel
def _reaches(fix: Record, point: Point, code: Encoded, now_s: float) -> bool:
    return distance_nm(Point(fix.lat, fix.lon), point) <= _reach_nm(fix, code, now_s)


@kernel
def _from_pair(track: Record, code: Encoded, now_s: float, receiver: Point) -> Point:
    held = track.even if code.odd else track.odd
    if held.surface == code.surface and abs(now_s - held.at_s) <= min(code.pair_s, held.pair_s):
        other = Encoded(1 - code.odd, held.lat, held.lon, held.surface, held.pair_s)
        near = Point(track.fix.lat, track.fix.lon) if math.isnan(receiver.lat) else receiver
        point = cpr.decode_global(code, other, near)
        moved_nm = distance_nm(decode_local(other, point), point)
        too_far = distance_nm(point, receiver) > MAX_RANGE_NM
        if moved_nm <= _reach_nm(held, code, now_s) and not too_far:
            return point
    return NOWHERE


@kernel
def locate(
    track: Record, code: Encoded, altitude_ft: float, now_s: float, receiver: Point
) -> Point:
    fix, rival = track.fix, track.rival
    if abs(now_s - fix.at_s) > FIX_S:
        fix.at_s, rival.at_s, track.pairs = math.nan, math.nan, 0
    _keep(track.odd if code.odd else track.even, code.lat, code.lon, code, now_s)
    track.surface_s = now_s if code.surface else math.nan
    point = _from_pair(track, code, now_s, receiver)
    if not math.isnan(point.lat):  # weigh the pair against the fix
        if math.isnan(fix.at_s) or _reaches(fix, point, code, now_s):
            track.pairs += 1
        elif _reaches(rival, point, code, now_s):
            track.pairs = TRUSTED_PAIRS
        else:
            _keep(rival, point.lat, point.lon, code, now_s)
            track.even.at_s = track.odd.at_s = math.nan
            return NOWHERE
        rival.at_s = math.nan
    elif not math.isnan(fix.at_s):  # one message, near the fix
        if not math.isnan(rival.at_s) and track.pairs < TRUSTED_PAIRS:
            return NOWHERE
        point = decode_local(code, Point(fix.lat, fix.lon))
        if distance_nm(point, receiver) > MAX_RANGE_NM or not _reaches(fix, point, code, now_s):
            if track.pairs == 0:  # one message against another
                fix.at_s = math.nan
            return NOWHERE
    else:  # one message, near the receiver, if the next zone's candidate is beyond the horizon
        point = decode_local(code, receiver)
        height_ft = 45_000.0 if math.isnan(altitude_ft) else max(altitude_ft, 0.0)
        zone_nm, height_ft = (
            (cpr.SURFACE_SPAN, 0.0) if code.surface else (cpr.AIRBORNE_SPAN, height_ft)
        )
        horizon_nm = HORIZON_NM * math.sqrt(height_ft) + ANTENNA_HORIZON_NM
        if not zone_nm - distance_nm(point, receiver) > horizon_nm:
            return NOWHERE
    _keep(fix, point.lat, point.lon, code, now_s)
    return point
