"""The Mode S demo: a sky whose middle third has more aircraft than the node can decode."""

import logging
from pathlib import Path
from typing import Any

from coherer_bench.modes.scene import Scene
from coherer_bench.modes.sky import RECEIVER

log = logging.getLogger(__name__)

RESIDENTS = 25  # aircraft that are in range throughout
VISITORS = 100  # aircraft that are in range only in the middle third
MAX_FRAMES_PER_S = 1000  # This cap lets the decoder keep up with the residents alone.
EXTENDED_SQUITTER = 17  # the downlink format


class Aircraft:
    """The `Show` for Mode S, which lists aircraft with their positions."""

    title = "A simulated sky: {} aircraft heard"
    columns = {
        "address": "{:s}", "callsign": "{:s}", "squawk": "{}", "altitude_ft": "{:,}",
        "speed_kt": "{:.0f}", "lat": "{:.3f}", "lon": "{:.3f}", "snr_db": "{:.0f}", "heard": "{}",
    }  # fmt: skip

    def simulate(self, recording: Path, seconds: float) -> list[str]:
        log.info("simulating %g s of sky, whose middle third is too busy for the node", seconds)
        scene = Scene(seconds, RESIDENTS, snr_db=(8, 28), mode_ac_per_s=300, visitors=VISITORS)
        scene.write(recording)
        return [
            "--rate", f"{scene.rate_hz:.0f}", "--lat", str(RECEIVER[0]), "--lon", str(RECEIVER[1]),
            "--max-frames-per-s", str(MAX_FRAMES_PER_S),
        ]  # fmt: skip

    def row(self, message: dict[str, Any]) -> dict[str, Any]:
        """Take the speed from the aircraft's own squitters, and not from its replies to radars."""
        is_squitter = message["df"] == EXTENDED_SQUITTER
        return message | {"speed_kt": message.get("ground_speed_kt") if is_squitter else None}
