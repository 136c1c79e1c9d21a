"""What the demo plays for each protocol, and how it lists the targets."""

import logging
from pathlib import Path
from typing import Any, Protocol

from coherer_bench.modes import scene as modes
from coherer_bench.modes.sky import RECEIVER
from coherer_bench.satellite import scene as satellite
from coherer_bench.satellite.band import CENTRE_HZ
from coherer_bench.sim.truth import write_scene

log = logging.getLogger(__name__)


class Show(Protocol):
    title: str  # with a place for the count of targets
    columns: dict[str, str]  # each with its format. The first names the target.

    def simulate(self, recording: Path, seconds: float) -> list[str]:
        """Write the recording, and return the flags with which a node plays it."""

    def values(self, message: dict[str, Any]) -> dict[str, Any]: ...


class Aircraft:
    RESIDENTS, VISITORS = 25, 100
    FRAMES_PER_S = 1000  # enough for the residents, but not for the visitors too

    title = "A simulated sky: {} aircraft heard"
    columns = {
        "address": "{:s}", "callsign": "{:s}", "squawk": "{}", "altitude_ft": "{:,}",
        "speed_kt": "{:.0f}", "lat": "{:.3f}", "lon": "{:.3f}", "snr_db": "{:.0f}", "heard": "{}",
    }  # fmt: skip

    def simulate(self, recording: Path, seconds: float) -> list[str]:
        log.info("simulating %g s of sky, whose middle third is too busy for the node", seconds)
        modes.Scene(
            seconds, self.RESIDENTS, snr_db=(8, 28), mode_ac_per_s=300, visitors=self.VISITORS
        ).write(recording)
        place = "--lat", str(RECEIVER[0]), "--lon", str(RECEIVER[1])
        return ["--rate", "2400000", *place, "--max-frames-per-s", str(self.FRAMES_PER_S)]

    def values(self, message: dict[str, Any]) -> dict[str, Any]:
        is_own = message["df"] == 17  # and no reply to a radar
        return message | {"speed_kt": message.get("ground_speed_kt") if is_own else None}


class Satellites:
    DOWNLINKS, RATE_HZ = 12, 1.2e6
    FRAMES_PER_S, MAX_FRAMES = 13, 16  # about three quarters of what comes

    title = "A simulated band: {} satellites heard"
    columns = {
        "satellite": "{:s}", "mode": "{:s}", "frequency_hz": "{:,.0f}", "offset_hz": "{:+,.0f}",
        "snr_db": "{:.0f}", "heard": "{}",
    }  # fmt: skip

    def simulate(self, recording: Path, seconds: float) -> list[str]:
        log.info("simulating %g s of a band with too many satellites for the node", seconds)
        scene = satellite.Scene(seconds, self.RATE_HZ, (8, 22), downlinks=self.DOWNLINKS)
        write_scene(scene.render(), recording)
        scene.write_beside(recording)
        with (listed := Path(f"{recording}.csv")).open("a") as file:
            file.write(f"SILENT-1,{CENTRE_HZ:.0f},fsk9600-ax25\n")
        return [
            "--protocol", "satellite", "--rate", f"{self.RATE_HZ}", "--centre", f"{CENTRE_HZ}",
            "--downlinks", str(listed), "--watch", "SAT-1", "--policy", "spill", "--kiss-port", "0",
            "--max-frames-per-s", str(self.FRAMES_PER_S), "--max-frames", str(self.MAX_FRAMES),
        ]  # fmt: skip

    def values(self, message: dict[str, Any]) -> dict[str, Any]:
        return message


SHOWS: dict[str, type[Show]] = {"modes": Aircraft, "satellite": Satellites}
