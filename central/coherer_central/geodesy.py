"""Measure distances and bearings along great circles."""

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
