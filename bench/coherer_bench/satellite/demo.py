"""The satellite demo: a band with more downlinks than the node can decode in real time."""

import logging
from pathlib import Path
from typing import Any

from coherer_bench.demo.shows import Station
from coherer_bench.satellite.band import CENTRE_HZ
from coherer_bench.satellite.scene import Scene
from coherer_bench.sim.truth import write_scene

log = logging.getLogger(__name__)

DOWNLINKS = 12
RATE_HZ = 1.2e6
MAX_FRAMES_PER_S = 13  # This cap is about three quarters of the frames that arrive.
MAX_QUEUE_FRAMES = 16  # So small a queue overflows into the spill within seconds.


class Satellites:
    """The `Show` for satellites, which lists them with their modes and frequencies."""

    seconds = 24.0
    title = "A simulated band: {} satellites heard"
    columns = {
        "satellite": "{:s}", "mode": "{:s}", "frequency_hz": "{:,.0f}", "offset_hz": "{:+,.0f}",
        "snr_db": "{:.0f}", "heard": "{}",
    }  # fmt: skip

    def stations(self, folder: Path) -> list[Station]:
        recording = folder / "band.cu8"
        flags = [
            "--protocol", "satellite", "--rate", f"{RATE_HZ}", "--centre", f"{CENTRE_HZ}",
            "--downlinks", f"{recording}.csv", "--watch", "SAT-1", "--policy", "spill",
            "--kiss-port", "0", "--max-frames-per-s", str(MAX_FRAMES_PER_S),
            "--max-frames", str(MAX_QUEUE_FRAMES),
        ]  # fmt: skip
        return [Station("demo", recording, flags)]

    def simulate(self, stations: list[Station], seconds: float) -> None:
        recording = stations[0].recording
        log.info("simulating %g s of a band with too many satellites for the node", seconds)
        scene = Scene(seconds, RATE_HZ, snr_db=(8, 22), downlinks=DOWNLINKS)
        write_scene(scene.render(), recording)
        scene.write_companion_files(recording)
        downlink_list = Path(f"{recording}.csv")
        with downlink_list.open("a") as file:  # Add a satellite that never transmits.
            file.write(f"SILENT-1,{CENTRE_HZ:.0f},fsk9600-ax25\n")

    def row(self, message: dict[str, Any]) -> dict[str, Any]:
        return message
