"""Made-up orbits, and what PyEphem, which shares no code with sgp4, predicts of them."""

import math
from datetime import UTC, datetime
from typing import NamedTuple

import ephem
from sgp4.api import WGS72, Satrec
from sgp4.exporter import export_tle

from coherer_node.satellite.elements.tle import from_lines

PLACE = 47.4, 8.5
EPOCH = datetime(2026, 3, 1, tzinfo=UTC)
EPOCH_S = EPOCH.timestamp()


class Tle(NamedTuple):
    name: str
    first: str
    second: str

    def read(self):
        return from_lines(*self)


def elements(
    name, norad=90001, anomaly_deg=0.0, orbits_a_day=15.1, inclination_deg=97.5,
    eccentricity=0.002, perigee_deg=40, drag=2e-4, later_days=0,
):  # fmt: skip
    days = (EPOCH - datetime(1949, 12, 31, tzinfo=UTC)).days + later_days
    angles = map(math.radians, (perigee_deg, inclination_deg, anomaly_deg))
    rate = orbits_a_day * math.tau / 1440
    (orbit := Satrec()).sgp4init(
        WGS72, "i", norad, days, drag, 0, 0, eccentricity, *angles, rate, 1.0
    )
    return Tle(name, *export_tle(orbit))


def write_tle(path, *sets):
    path.write_text("".join(f"{each.name}\n{each.first}\n{each.second}\n" for each in sets))
    return path


def _seen(own, unix_s):
    station = ephem.Observer()
    station.lat, station.lon = map(math.radians, PLACE)
    station.pressure, station.date = 0, datetime.fromtimestamp(unix_s, UTC)  # with no refraction
    (body := ephem.readtle(own.name, own.first, own.second)).compute(station)
    return station, body


def sighting(own, unix_s):
    """The elevation and the azimuth in degrees, and the shift as a share of the frequency."""
    _, body = _seen(own, unix_s)
    return math.degrees(body.alt), math.degrees(body.az), -body.range_velocity / ephem.c


def passes(own, from_s, to_s):
    """Each one's rise, peak and set."""
    while True:
        station, body = _seen(own, from_s)
        times = [t.datetime().replace(tzinfo=UTC).timestamp() for t in station.next_pass(body)[::2]]
        if times[0] > to_s:
            return
        yield times
        from_s = times[2] + 60


def highest_peak_s(own):
    peaks_s = [peak_s for _, peak_s, _ in passes(own, EPOCH_S, EPOCH_S + 86_400)]
    return max(peaks_s, key=lambda at_s: sighting(own, at_s)[0])
