"""Decode each aircraft's CPR positions, and withhold those that are not plausible.

A track's fix is the last position that it gave. A pair of an even and an odd message gives a
position without the fix. If the aircraft cannot have got there from the fix, that position becomes
the fix's rival, and a second pair settles which is right. The two pairs share no message, so one
wrong message cannot move a track.
"""

import math

import numpy as np

from coherer_core.kernels import Array, Record, kernel
from coherer_decoder.modes import cpr
from coherer_decoder.modes.cpr import NOWHERE, Encoded, Point, decode_local, distance_nm
from coherer_decoder.modes.lru_table import LruTable, claim
from coherer_decoder.modes.status import SENDER

FIX_S = 120.0  # A fix is the reference for this long, in which no aircraft crosses half a zone.
SURFACE_S = 15.0  # A surface position holds this long. A parked aircraft sends one every 5 s.
# A position that implies more speed is withheld. Lower limits would withhold true positions.
MAX_SPEED_KT, MAX_SURFACE_SPEED_KT = 1500, 300
SLACK_NM = 1.0  # allowed on top of that speed, for errors of position and time
MAX_RANGE_NM = 500.0  # This is beyond the radio horizon of any aircraft.
HORIZON_NM = 1.23  # times the square root of a height in feet
ANTENNA_HORIZON_NM = 50.0  # from a hill of 1,600 ft
UNKNOWN_ALTITUDE_FT = 45_000.0  # This is high, so that the horizon is not underestimated.
# Three pairs in a row take four messages, so the first and the last share none. After that many, a
# rival does not stop the fix from giving positions.
TRUSTED_PAIRS = 3
MAX_TRACKS = 8192

# A position or a CPR code, with its time. If there is none, `at_s` is NaN.
REPORT = np.dtype(
    [("lat", "f8"), ("lon", "f8"), ("at_s", "f8"), ("pair_s", "f8"), ("surface", "?")], align=True
)
TRACK = np.dtype(
    [
        ("even", REPORT),
        ("odd", REPORT),
        ("fix", REPORT),  # Its point is kept after it expires, for a surface position's quadrant.
        ("rival", REPORT),
        ("pairs", "i8"),  # the number that have agreed with the fix
        ("surface_s", "f8"),  # the time of the latest position if it was on the surface, or NaN
        ("sender", SENDER),
    ],
    align=True,
)


def new_tracks() -> LruTable:
    blank = np.zeros(1, TRACK)
    blank["surface_s"] = math.nan
    for name in ("even", "odd", "fix", "rival"):
        blank[name] = math.nan, math.nan, math.nan, 0, False
    return LruTable(blank, MAX_TRACKS)


@kernel
def claim_track(index: Array, tracks: Array, key: int) -> int:
    """Return the row of the key's track, and start a track if the key has none."""
    row, new = claim(index, key)
    if new:
        tracks[row] = tracks[0]
    return row


@kernel
def _store(report: Record, lat: float, lon: float, code: Encoded, now_s: float) -> None:
    report.lat, report.lon, report.at_s = lat, lon, now_s
    report.surface, report.pair_s = code.surface, code.pair_s


@kernel
def _max_travel_nm(report: Record, code: Encoded, now_s: float) -> float:
    """Return how far the aircraft can have moved since the report."""
    knots = MAX_SURFACE_SPEED_KT if report.surface and code.surface else MAX_SPEED_KT
    return SLACK_NM + knots * abs(now_s - report.at_s) / 3600


@kernel
def _can_reach(fix: Record, point: Point, code: Encoded, now_s: float) -> bool:
    return distance_nm(Point(fix.lat, fix.lon), point) <= _max_travel_nm(fix, code, now_s)


@kernel
def _decode_pair(track: Record, code: Encoded, now_s: float, receiver: Point) -> Point:
    """Decode `code` with the track's last code of the other parity, or return NOWHERE."""
    held = track.even if code.odd else track.odd
    if held.surface == code.surface and abs(now_s - held.at_s) <= min(code.pair_s, held.pair_s):
        other = Encoded(1 - code.odd, held.lat, held.lon, held.surface, held.pair_s)
        near = Point(track.fix.lat, track.fix.lon) if math.isnan(receiver.lat) else receiver
        point = cpr.decode_global(code, other, near)
        moved_nm = distance_nm(decode_local(other, point), point)
        too_far = distance_nm(point, receiver) > MAX_RANGE_NM
        if moved_nm <= _max_travel_nm(held, code, now_s) and not too_far:
            return point
    return NOWHERE


@kernel
def locate(
    track: Record, code: Encoded, altitude_ft: float, now_s: float, receiver: Point
) -> Point:
    """Update the track with a CPR code. Return the position, or NOWHERE if it is withheld."""
    fix, rival = track.fix, track.rival
    if abs(now_s - fix.at_s) > FIX_S:
        fix.at_s, rival.at_s, track.pairs = math.nan, math.nan, 0
    _store(track.odd if code.odd else track.even, code.lat, code.lon, code, now_s)
    track.surface_s = now_s if code.surface else math.nan
    point = _decode_pair(track, code, now_s, receiver)
    if not math.isnan(point.lat):  # A pair gave a position, so compare it with the fix.
        if math.isnan(fix.at_s) or _can_reach(fix, point, code, now_s):
            track.pairs += 1
        elif _can_reach(rival, point, code, now_s):
            track.pairs = TRUSTED_PAIRS
        else:
            _store(rival, point.lat, point.lon, code, now_s)
            track.even.at_s = track.odd.at_s = math.nan
            return NOWHERE
        rival.at_s = math.nan
    elif not math.isnan(fix.at_s):  # Decode this message alone, near the fix.
        if not math.isnan(rival.at_s) and track.pairs < TRUSTED_PAIRS:
            return NOWHERE
        point = decode_local(code, Point(fix.lat, fix.lon))
        if distance_nm(point, receiver) > MAX_RANGE_NM or not _can_reach(fix, point, code, now_s):
            if track.pairs == 0:  # The fix came from one message too, so neither is trusted.
                fix.at_s = math.nan
            return NOWHERE
    else:  # Decode it near the receiver, if the next zone's candidate is beyond the horizon.
        point = decode_local(code, receiver)
        height_ft = UNKNOWN_ALTITUDE_FT if math.isnan(altitude_ft) else max(altitude_ft, 0.0)
        zone_nm, height_ft = (
            (cpr.SURFACE_SPAN, 0.0) if code.surface else (cpr.AIRBORNE_SPAN, height_ft)
        )
        horizon_nm = HORIZON_NM * math.sqrt(height_ft) + ANTENNA_HORIZON_NM
        if not zone_nm - distance_nm(point, receiver) > horizon_nm:
            return NOWHERE
    _store(fix, point.lat, point.lon, code, now_s)
    return point
