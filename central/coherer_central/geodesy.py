"""Measure distances and bearings along great circles."""

import math
from typing import Any

import numpy as np
import numpy.typing as npt

EARTH_RADIUS_NM = 3440.065
METRES_PER_NM = 1852


def distance_and_bearing(
    from_lat: npt.ArrayLike, from_lon: npt.ArrayLike, lat: npt.ArrayLike, lon: npt.ArrayLike
) -> tuple[Any, Any]:
    """Return distances in nautical miles, and the bearings at their starts in degrees."""
    here, there = np.radians(from_lat), np.radians(lat)
    across = np.radians(np.subtract(lon, from_lon))
    # These are the components of the far point's unit vector, as seen from the near point.
    east = np.cos(there) * np.sin(across)
    north = np.cos(here) * np.sin(there) - np.sin(here) * np.cos(there) * np.cos(across)
    up = np.sin(here) * np.sin(there) + np.cos(here) * np.cos(there) * np.cos(across)
    angle = np.arctan2(np.hypot(east, north), up)
    return EARTH_RADIUS_NM * angle, np.degrees(np.arctan2(east, north)) % 360


def destination(lat: float, lon: float, bearing_deg: float, range_nm: float) -> tuple[float, float]:
    """Return the place at a bearing and a distance. Its longitude may pass 180 degrees."""
    here, bearing, arc = math.radians(lat), math.radians(bearing_deg), range_nm / EARTH_RADIUS_NM
    sine = math.sin(here) * math.cos(arc) + math.cos(here) * math.sin(arc) * math.cos(bearing)
    across = math.sin(bearing) * math.sin(arc) * math.cos(here)
    east = math.atan2(across, math.cos(arc) - math.sin(here) * sine)
    north_deg = math.degrees(math.asin(max(min(sine, 1), -1)))
    return round(north_deg, 4), round(lon + math.degrees(east), 4)
