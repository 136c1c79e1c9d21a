"""Compact position reporting (CPR), which sends only an aircraft's position within a zone.

Even and odd messages use zones of slightly different sizes, so a pair fixes the zone (global
decoding). One message is enough near a known point (local decoding).

An unknown point is NaN. All that is computed from it is NaN too, and so fails every comparison.
"""

import math
from typing import NamedTuple

import numpy as np

from coherer_core.kernels import kernel

EARTH_RADIUS_NM = 3440.0
ROUNDING_DEG = 1e-9  # the allowance for rounding error, far under one step of a code
# The degrees that the zones divide. With up to 60 zones, and 60 NM to a degree, these are also the
# least sizes of a zone in NM.
AIRBORNE_SPAN, SURFACE_SPAN = 360.0, 90.0
AIRBORNE_PAIR_S = 10.0  # the standard's limit on the time between the messages of a pair


class Point(NamedTuple):
    lat: float
    lon: float


NOWHERE = Point(math.nan, math.nan)


class Encoded(NamedTuple):
    """One message's CPR code."""

    odd: int
    lat: float  # fractions of a zone, from 0 to 1
    lon: float
    surface: bool
    pair_s: float = AIRBORNE_PAIR_S  # Messages further apart may be from different zones.


def point_of(place: tuple[float, float] | None) -> Point:
    return Point(float(place[0]), float(place[1])) if place else NOWHERE


@kernel
def longitude_zones(lat: float) -> int:
    """Return the number of longitude zones at a latitude, which the standard calls NL."""
    if abs(lat) < 87 - ROUNDING_DEG:
        cosine = math.cos(math.radians(lat))
        ratio = (1 - math.cos(math.pi / 30)) / (cosine * cosine)
        return min(int(2 * math.pi / math.acos(1 - ratio)), 59)
    return 2 if abs(lat) <= 87 + ROUNDING_DEG else 1


@kernel
def _nearest(fraction: float, zone: float, near: float) -> float:
    """Return the angle nearest to `near` that lies `fraction` of the way through a zone."""
    return zone * (np.floor(near / zone - fraction + 0.5) + fraction)


@kernel
def _point(lat: float, lon: float) -> Point:
    """Return the point with its longitude wrapped, or NOWHERE if its latitude is impossible."""
    if abs(lat) <= 90 + ROUNDING_DEG:
        return Point(lat, lon - 360 * np.floor((lon + 180 + ROUNDING_DEG) / 360))
    return NOWHERE


@kernel
def decode_local(code: Encoded, near: Point) -> Point:
    """Decode one code. The aircraft must be within 180 NM of `near`, or 45 NM on the ground."""
    span = SURFACE_SPAN if code.surface else AIRBORNE_SPAN
    lat = _nearest(code.lat, span / (60 - code.odd), near.lat)
    zones = max(longitude_zones(lat) - code.odd, 1)
    return _point(lat, _nearest(code.lon, span / zones, near.lon))


@kernel
def decode_global(latest: Encoded, other: Encoded, near: Point) -> Point:
    """Return the position of `latest`, given a code of the other parity.

    A surface position repeats every 90 degrees, so `near` picks the quadrant.
    """
    even, odd = (other, latest) if latest.odd else (latest, other)
    span, near = (SURFACE_SPAN, near) if latest.surface else (AIRBORNE_SPAN, Point(0.0, 0.0))
    index = np.floor(59 * even.lat - 60 * odd.lat + 0.5)
    even_lat = _nearest((index + even.lat) / 60, span, near.lat)
    odd_lat = _nearest((index + odd.lat) / 59, span, near.lat)
    zones = longitude_zones(even_lat)
    if zones != longitude_zones(odd_lat):
        return NOWHERE
    index = np.floor(even.lon * (zones - 1) - odd.lon * zones + 0.5)
    lon = _nearest((index + latest.lon) / max(zones - latest.odd, 1), span, near.lon)
    return _point(odd_lat if latest.odd else even_lat, lon)


@kernel
def distance_nm(a: Point, b: Point) -> float:
    lat_a, lat_b = math.radians(a.lat), math.radians(b.lat)
    north, east = math.sin((lat_b - lat_a) / 2), math.sin(math.radians(b.lon - a.lon) / 2)
    sine = math.sqrt(north * north + math.cos(lat_a) * math.cos(lat_b) * east * east)
    return 2 * EARTH_RADIUS_NM * math.asin(1.0 if sine > 1 else sine)


@kernel
def bearing_deg(a: Point, b: Point) -> float:
    """Return the bearing at `a` of the great circle to `b`."""
    lat_a, lat_b, across = math.radians(a.lat), math.radians(b.lat), math.radians(b.lon - a.lon)
    north = math.cos(lat_a) * math.sin(lat_b) - math.sin(lat_a) * math.cos(lat_b) * math.cos(across)
    return math.degrees(math.atan2(math.cos(lat_b) * math.sin(across), north)) % 360
