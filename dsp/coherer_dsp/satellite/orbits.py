"""Predict a satellite's passes and Doppler shift at a station, by SGP4 (Vallado and others, 2006).

SGP4 gives positions in the TEME frame. Turning them by the sidereal time fixes them to the Earth.
UTC stands in for UT1 there, which moves the station by 400 m at most.
"""

import logging
import math
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

import numpy as np
from sgp4.api import WGS72, Satrec
from sgp4.propagation import gstime

from coherer_core.kernels import Array
from coherer_dsp.satellite.downlink import Elements

log = logging.getLogger(__name__)

LIGHT_KM_PER_S = 299_792.458
DAY_S = 86_400
UNIX_EPOCH_JD, SGP4_EPOCH_JD = 2_440_587.5, 2_433_281.5  # Julian dates
EARTH_RAD_PER_S = 7.2921158553e-5  # the rate of sidereal time
EQUATOR_KM, ECCENTRICITY_SQUARED = 6378.137, 6.69437999e-3  # of the WGS 84 ellipsoid
STALE_DAYS = 7.0  # After this long, drag may have moved a low pass by tens of seconds.
# The search for passes samples the elevation this often. A peak and the next dip must be several
# steps apart, and in the lowest orbits they are over half an hour apart.
STEP_S = 120.0
ZOOMS, ZOOM_POINTS = 4, 21  # Each zoom makes a time at least ten times as exact.
MAX_AGE_S = 36_525 * DAY_S  # SGP4 steps all the way from a high orbit's epoch, so age costs time.
# Long after a decay, SGP4 gives positions again with no error. So an orbit is tested at these
# distances from its epoch, each a twentieth more than the last.
DECAY_TESTS_S = np.geomspace(60, MAX_AGE_S, 365)


class Sighting(NamedTuple):
    """A satellite as a station sees it. Each field is NaN if the orbit has decayed."""

    elevation_deg: float
    azimuth_deg: float
    doppler_share: float  # the Doppler shift, as a share of the frequency


class Pass(NamedTuple):
    """The times of a pass, in Unix seconds. A rise or a set that was not found is infinite."""

    rise_s: float
    peak_s: float
    set_s: float


def sgp4_model(elements: Elements) -> Any:
    """Return the SGP4 model of an element set. Its `error` is not 0 if the set is no orbit."""
    (model := Satrec()).sgp4init(
        WGS72,
        "i",
        0,  # The catalogue number plays no part, and the library refuses one over 339,999.
        UNIX_EPOCH_JD - SGP4_EPOCH_JD + elements.epoch_s / DAY_S,
        elements.drag,
        0.0,  # SGP4 does not use the two derivatives of the mean motion.
        0.0,
        elements.eccentricity,
        math.radians(elements.perigee_deg),
        math.radians(elements.inclination_deg),
        math.radians(elements.anomaly_deg),
        elements.orbits_a_day * math.tau / 1440,
        math.radians(elements.node_deg),
    )
    return model


def _propagate(model: Any, times_s: Array) -> tuple[Array, Array, Array]:
    """Return SGP4's error codes, positions in km and velocities in km/s."""
    days, seconds = np.divmod(times_s, DAY_S)
    return model.sgp4_array(UNIX_EPOCH_JD + days, seconds / DAY_S)


def _states(elements: Elements, times_s: Array) -> Array:
    """Return a position and a velocity for each time, or NaN beyond a failure of the orbit."""
    model, ages_s = sgp4_model(elements), times_s - elements.epoch_s
    if abs(ages_s).max() > MAX_AGE_S:
        return np.full((len(times_s), 2, 3), math.nan)
    errors, *states = _propagate(model, times_s)
    has_failed = errors != 0
    for sign in (-1, 1):
        tests_s = DECAY_TESTS_S[: np.searchsorted(DECAY_TESTS_S, (sign * ages_s).max())]
        failures_s = tests_s[_propagate(model, elements.epoch_s + sign * tests_s)[0] != 0]
        has_failed |= sign * ages_s >= failures_s.min(initial=math.inf)
    return np.where(has_failed[:, None, None], math.nan, np.stack(states, axis=1))


def _date(unix_s: float) -> str:
    return f"{datetime.fromtimestamp(unix_s, UTC):%Y-%m-%d}"


class Orbit:
    """One satellite over one station. Each time is predicted by the set with the nearest epoch."""

    def __init__(self, sets: Sequence[Elements], place: tuple[float, float]) -> None:
        self._sets = sorted(sets, key=lambda each: each.epoch_s)
        epochs_s = np.array([each.epoch_s for each in self._sets])
        self._changes_s = (epochs_s[:-1] + epochs_s[1:]) / 2
        self._warned: set[str] = set()
        latitude, self._longitude = map(math.radians, place)
        sin, cos = math.sin(latitude), math.cos(latitude)
        # The x axis lies in the station's meridian. The rows point east, north and up.
        self._horizon = np.array([[0, 1, 0], [-sin, 0, cos], [cos, 0, sin]])
        normal_km = EQUATOR_KM / math.sqrt(1 - ECCENTRICITY_SQUARED * sin**2)
        self._station_km = normal_km * np.array([cos, 0, (1 - ECCENTRICITY_SQUARED) * sin])

    def _warn_once(self, text: str, *values: object) -> None:
        if text not in self._warned:
            self._warned.add(text)
            log.warning(text, self._sets[-1].name, *values)

    def warn_if_stale(self, at_s: float) -> None:
        nearest = self._sets[np.searchsorted(self._changes_s, at_s, "right")]
        if (days := abs(at_s - nearest.epoch_s) / DAY_S) > STALE_DAYS:
            self._warn_once(
                "the orbital elements of %s are stale, being %.0f days from %s; "
                "give --tle a file from nearer that date",
                days, _date(at_s),
            )  # fmt: skip

    def _warn_of_decay(self, at_s: float) -> None:
        self._warn_once(
            "the orbital elements of %s give no position on %s; the satellite may have decayed",
            _date(at_s),
        )

    def _sightings(self, times_s: Array) -> Array:
        """Return an array of the times' shape for each field of a `Sighting`."""
        flat_s = times_s.ravel()
        states = np.empty((len(flat_s), 2, 3))
        chosen = np.searchsorted(self._changes_s, flat_s, "right")
        for n in np.unique(chosen):
            states[chosen == n] = _states(self._sets[n], flat_s[chosen == n])
        angles = gstime(UNIX_EPOCH_JD + flat_s[0] / DAY_S) + EARTH_RAD_PER_S * (flat_s - flat_s[0])
        turn = np.exp(-1j * (angles + self._longitude))
        turned = (states[..., 0] + 1j * states[..., 1]) * turn[:, None]
        turned[:, 1] -= 1j * EARTH_RAD_PER_S * turned[:, 0]  # The frame turns under the satellite.
        states[..., 0], states[..., 1] = turned.real, turned.imag
        away_km, velocity = states[:, 0] - self._station_km, states[:, 1]
        east, north, up = np.einsum("ij,nj->in", self._horizon, away_km)
        range_rate = (away_km * velocity).sum(axis=1) / np.linalg.norm(away_km, axis=1)
        elevation, azimuth = np.arctan2(up, np.hypot(east, north)), np.arctan2(east, north)
        fields = np.degrees(elevation), np.degrees(azimuth) % 360, -range_rate / LIGHT_KM_PER_S
        return np.reshape(fields, (3, *times_s.shape))

    def _elevations_deg(self, times_s: Array) -> Array:
        """Return the elevations, with a decayed satellite at the nadir."""
        return np.nan_to_num(self._sightings(times_s)[0], nan=-90) if times_s.size else times_s

    def at(self, unix_s: float) -> Sighting:
        seen = Sighting(*self._sightings(np.array([unix_s], float))[:, 0].tolist())
        if math.isnan(seen.elevation_deg):
            self._warn_of_decay(unix_s)
        return seen

    def _turning_points_s(self, times_s: Array, elevations_deg: Array) -> Array:
        """Return the exact times of the peaks, and of the dips that lie above the horizon."""
        slopes = np.sign(np.diff(elevations_deg))
        bends = slopes[:-1] - slopes[1:]  # positive at a peak
        [turns] = np.nonzero((bends > 0) | ((bends < 0) & (elevations_deg[1:-1] > 0)))
        best_s, reach_s = times_s[turns + 1], STEP_S
        for _ in range(ZOOMS):
            offsets_s = np.linspace(-reach_s, reach_s, ZOOM_POINTS)
            heights = bends[turns, None] * self._elevations_deg(best_s[:, None] + offsets_s)
            best_s, reach_s = best_s + offsets_s[heights.argmax(axis=1)], np.diff(offsets_s)[0]
        return best_s

    def _crossings_s(self, up_s: Array, down_s: Array) -> Array:
        """Return the time at which the horizon is crossed between each pair, on its upper side."""
        for _ in range(ZOOMS):
            times_s = np.linspace(up_s, down_s, ZOOM_POINTS, axis=1)
            below = (self._elevations_deg(times_s[:, 1:-1]) > 0).cumprod(axis=1).sum(axis=1) + 1
            rows = np.arange(len(times_s))
            up_s, down_s = times_s[rows, below - 1], times_s[rows, below]
        return up_s

    def passes(self, from_s: float, to_s: float) -> Iterator[Pass]:
        """Yield the passes that overlap a range of time, seeking their ends up to a day outside it.

        The peaks and dips are found first, so that a pass much shorter than a step is not missed.
        """
        times_s = np.arange(from_s - DAY_S, to_s + DAY_S + STEP_S, STEP_S)
        elevations_deg = self._elevations_deg(times_s)
        for at_s in times_s[(elevations_deg == -90) & (from_s <= times_s) & (times_s <= to_s)][:1]:
            self._warn_of_decay(at_s)
        times_s = np.union1d(times_s, self._turning_points_s(times_s, elevations_deg))
        elevations_deg = self._elevations_deg(times_s)
        edges = np.diff(elevations_deg > 0, prepend=False, append=False)
        firsts, ends = np.flatnonzero(edges).reshape(-1, 2).T
        rises_s = self._crossings_s(times_s[firsts], times_s.take(firsts - 1, mode="clip"))
        sets_s = self._crossings_s(times_s[ends - 1], times_s.take(ends, mode="clip"))
        rises_s[firsts == 0], sets_s[ends == len(times_s)] = -math.inf, math.inf
        for first, end, rise_s, set_s in zip(firsts, ends, rises_s, sets_s, strict=True):
            if rise_s <= to_s and set_s > from_s:
                peak_s = times_s[first + elevations_deg[first:end].argmax()]
                yield Pass(float(rise_s), float(peak_s), float(set_s))
