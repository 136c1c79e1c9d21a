"""The Mode S demo: three stations under one sky, whose middle third overloads one of them."""

import itertools
import logging
import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from coherer_bench.demo.shows import Station
from coherer_bench.modes import sky
from coherer_bench.modes.scene import Scene
from coherer_bench.sim.truth import write_scene

log = logging.getLogger(__name__)

# The neighbours reach most of the first station's sky, but not its far north and south.
PLACES = {"zurich": sky.RECEIVER, "geneva": (46.2, 6.1), "munich": (48.2, 11.6)}
RESIDENTS = 20  # aircraft around each station, which send throughout
VISITORS = 50  # aircraft near the first station, which send only in the middle third
VISITORS_NM = 70  # They are within this range, so the policy `snr` prefers them to distant ones.
HORIZON_SNR_DB, MAX_SNR_DB = 12, 26  # Between these, a signal falls with the square of its range.
MODE_AC_PER_S = 100
MAX_FRAMES_PER_S = 700  # This cap lets the first station keep up with the residents alone.
SEED = 1
EXTENDED_SQUITTER = 17  # the downlink format


def _snr_db(aircraft: sky.Aircraft, place: tuple[float, float]) -> float:
    """Return an aircraft's SNR at a station, which is minus infinity beyond the horizon."""
    east_deg = (aircraft.lon - place[1]) * math.cos(math.radians(place[0]))
    range_nm = 60 * math.hypot(aircraft.lat - place[0], east_deg)
    if range_nm > sky.RANGE_NM:
        return -math.inf
    return min(HORIZON_SNR_DB + 20 * math.log10(sky.RANGE_NM / range_nm), MAX_SNR_DB)


class Aircraft:
    """The `Show` for Mode S, which lists aircraft with their positions."""

    title = "A simulated sky: {} aircraft heard by the overloaded station"
    columns = {
        "address": "{:s}", "callsign": "{:s}", "squawk": "{}", "altitude_ft": "{:,}",
        "speed_kt": "{:.0f}", "lat": "{:.3f}", "lon": "{:.3f}", "snr_db": "{:.0f}", "heard": "{}",
    }  # fmt: skip

    def stations(self, folder: Path) -> list[Station]:
        stations = []
        for name, (lat, lon) in PLACES.items():
            flags = ["--rate", f"{Scene.rate_hz:.0f}", "--lat", str(lat), "--lon", str(lon)]
            cap = [] if stations else ["--max-frames-per-s", str(MAX_FRAMES_PER_S)]
            stations.append(Station(name, folder / f"{name}.cu8", flags + cap))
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
        scene = Scene(seconds, len(fleet), mode_ac_per_s=MODE_AC_PER_S)
        fleet += sky.make_aircraft(VISITORS, levels, random, range_nm=VISITORS_NM)
        sent = list(itertools.islice(sky.traffic(fleet, random), math.ceil(seconds)))
        for name, recording, _ in stations:
            heard = [replace(each, snr_db=_snr_db(each, PLACES[name])) for each in fleet]
            in_range = ([m for m in second if heard[m.sender].snr_db > 0] for second in sent)
            parts = scene.render_traffic(heard, in_range, random)
            write_scene(((samples, truth) for samples, truth, _ in parts), recording)

    def row(self, message: dict[str, Any]) -> dict[str, Any]:
        """Take the speed from the aircraft's own squitters, and not from its replies to radars."""
        is_squitter = message["df"] == EXTENDED_SQUITTER
        return message | {"speed_kt": message.get("ground_speed_kt") if is_squitter else None}
