"""The outcome of reading one element set, in any format, and the limits on a file of sets."""

import math
from typing import NamedTuple

from coherer_dsp.satellite.downlink import Elements
from coherer_dsp.satellite.orbits import sgp4_model

# The whole public catalogue has about 30,000 sets, and 60 MB in its longest format.
MAX_FILE_BYTES, MAX_SETS, MAX_LINES = 80 << 20, 100_000, 1_000_000
MAX_DRAG = 10.0  # No real B* comes near this.
MIN_ORBITS_A_DAY, MAX_ORBITS_A_DAY = 0.01, 18.0  # from beyond the Moon to below the ground


class BadSet(NamedTuple):
    """An element set that cannot be used."""

    name: str  # the satellite's name, or else its number; empty if neither can be read
    place: str  # in the file, such as "line 3"
    cause: str

    def __str__(self) -> str:
        return f"{self.name or 'an unnamed set'} ({self.place}: {self.cause})"


def checked(elements: Elements) -> Elements:
    """Return a set that describes an orbit, or raise ValueError."""
    for quantity, value, low, high in (
        ("mean motion", elements.orbits_a_day, MIN_ORBITS_A_DAY, MAX_ORBITS_A_DAY),
        ("eccentricity", elements.eccentricity, 0, math.nextafter(1, 0)),
        ("inclination", elements.inclination_deg, 0, 180),
        ("ascending node", elements.node_deg, -360, 360),
        ("argument of perigee", elements.perigee_deg, -360, 360),
        ("mean anomaly", elements.anomaly_deg, -360, 360),
        ("drag term", elements.drag, -MAX_DRAG, MAX_DRAG),
    ):
        if not low <= value <= high:
            raise ValueError(f"the {quantity} must be from {low:g} to {high:g}, not {value:g}")
    if sgp4_model(elements).error:
        raise ValueError("the elements do not make an orbit above the ground")
    return elements
