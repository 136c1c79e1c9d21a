"""The Mode S demo: three stations under one sky, in which a crowd of aircraft overloads one."""

import itertools
import logging
import math
import multiprocessing
import signal
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from coherer_bench.demo.shows import Station
from coherer_bench.modes import sky
from coherer_bench.modes.scene import Scene
from coherer_bench.sim.truth import write_scene

log = logging.getLogger(__name__)

# The neighbours reach most of the first station's sky, but not all of it.
PLACES = {"zurich": sky.RECEIVER, "geneva": (46.2, 6.1), "salzburg": (47.8, 13.0)}
RESIDENTS = 20  # aircraft around each station, which send throughout
VISITORS = 35  # aircraft near the first station, which overload it
VISITORS_NM = 50  # They are within this range, so their frames are stronger than distant ones.
CALM_S = 4  # The visitors are silent for this long at each end, or for a third of a short demo.
HORIZON_SNR_DB, MAX_SNR_DB = 12, 26  # Between these, a signal falls with the square of its range.
MODE_AC_PER_S = 100
# These flags overload the first station so that its tracks have holes. The visitors alone fill the
# cap. `throttle` gives up the weakest aircraft, whose positions the default policy would keep. A
# small queue limits the frames that are decoded to measure the loss, which would fill the holes.
OVERLOAD = ["--max-frames-per-s", "500", "--policy", "throttle", "--max-frames", "24"]
SEED = 1
EXTENDED_SQUITTER = 17  # the downlink format


def _snr_db(aircraft: sky.Aircraft, place: tuple[float, float]) -> float:
    """Return an aircraft's SNR at a station, which is minus infinity beyond the horizon."""
    east_deg = (aircraft.lon - place[1]) * math.cos(math.radians(place[0]))
    range_nm = 60 * math.hypot(aircraft.lat - place[0], east_deg)
    if range_nm > sky.RANGE_NM:
        return -math.inf
    return min(HORIZON_SNR_DB + 20 * math.log10(sky.RANGE_NM / range_nm), MAX_SNR_DB)


def _record(
    station: Station, seconds: float, fleet: list[sky.Aircraft], sent: list[list[sky.Sent]],
    random: np.random.Generator,
) -> None:  # fmt: skip
    """Write a station's recording of the messages that were sent in each second."""
    heard = [replace(each, snr_db=_snr_db(each, PLACES[station.name])) for each in fleet]
    in_range = ([m for m in second if heard[m.sender].snr_db > 0] for second in sent)
    scene = Scene(seconds, len(fleet), mode_ac_per_s=MODE_AC_PER_S)
    parts = scene.render_traffic(heard, in_range, random)
    write_scene(((samples, truth) for samples, truth, _ in parts), station.recording)


def _leave_signals_to_the_parent() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)


class Aircraft:
    """The `Show` for Mode S, which lists aircraft with their positions."""

    seconds = 40.0  # Central counts a hole for certain only after 30 s with no position.
    title = "A simulated sky: {} aircraft heard by the overloaded station"
    columns = {
        "address": "{:s}", "callsign": "{:s}", "squawk": "{}", "altitude_ft": "{:,}",
        "speed_kt": "{:.0f}", "lat": "{:.3f}", "lon": "{:.3f}", "snr_db": "{:.0f}", "heard": "{}",
    }  # fmt: skip

    def stations(self, folder: Path) -> list[Station]:
        stations: list[Station] = []
        for name, (lat, lon) in PLACES.items():
            flags = ["--rate", f"{Scene.rate_hz:.0f}", "--lat", str(lat), "--lon", str(lon)]
            stations.append(
                Station(name, folder / f"{name}.cu8", flags + OVERLOAD * (not stations))
            )
        return stations

    def simulate(self, stations: list[Station], seconds: float) -> None:
        log.info("simulating %g s of sky over three stations, one of them overloaded", seconds)
        random, levels = np.random.default_rng(SEED), (HORIZON_SNR_DB, MAX_SNR_DB)
        fleet = [
            aircraft
            for place in PLACES.values()
            for aircraft in sky.make_aircraft(RESIDENTS, levels, random, place)
        ]
        fleet[0] = replace(fleet[0], squawk="7700")  # so that the map has an emergency to show
        residents, calm_s = len(fleet), min(CALM_S, seconds / 3)
        fleet += sky.make_aircraft(VISITORS, levels, random, range_nm=VISITORS_NM)
        sent = [
            [m for m in second if m.sender < residents or calm_s < m.start_s < seconds - calm_s]
            for second in itertools.islice(sky.traffic(fleet, random), math.ceil(seconds))
        ]
        with multiprocessing.Pool(len(stations), _leave_signals_to_the_parent) as pool:
            jobs = [(station, seconds, fleet, sent, random.spawn(1)[0]) for station in stations]
            pool.starmap(_record, jobs)

    def row(self, message: dict[str, Any]) -> dict[str, Any]:
        """Take the speed from the aircraft's own squitters, and not from its replies to radars."""
        is_squitter = message["df"] == EXTENDED_SQUITTER
        return message | {"speed_kt": message.get("ground_speed_kt") if is_squitter else None}
