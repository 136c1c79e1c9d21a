"""Read a HackRF through `hackrf_transfer`."""

import re

from coherer_dsp.radios.programs import ADVICE, HACKRF_ABSENT, HACKRF_DENIED, Program, run_tool
from coherer_dsp.radios.tuning import RadioError, Tuning

USUAL_GAIN_DB = 72
OVERRUNS = re.compile(r"(\d{1,10}) overruns")  # with -B, the total is printed once a second
FILTERS_MHZ = (1.75, 2.5, 3.5, 5, 5.5, 6, 7, 8, 9, 10, 12, 14, 15, 20)  # the MAX2837's filters
USUAL_FILTER_SHARE = 0.75  # libhackrf chooses a filter of this share of the sample rate


def present() -> bool:
    return "Found HackRF" in run_tool("hackrf_info")


def gains_db(total_db: float) -> tuple[int, int]:
    """Split a gain between the LNA (0 to 40 dB, by 8) and the VGA (0 to 62 dB, by 2)."""
    lna_db = min(8 * int(total_db / 16), 40)
    return lna_db, min(2 * round((total_db - lna_db) / 2), 62)


def filter_hz(tuning: Tuning) -> int:
    """Return the usual baseband filter, widened for the signal as far as the sample rate allows."""
    allowed = [round(mhz * 1e6) for mhz in FILTERS_MHZ if mhz * 1e6 <= tuning.rate_hz]
    usual = [hz for hz in allowed if hz <= USUAL_FILTER_SHARE * tuning.rate_hz] or allowed
    return max(usual[-1], next((hz for hz in allowed if hz >= tuning.bandwidth_hz), allowed[-1]))


class HackRf(Program):
    steps_db = tuple(map(float, range(0, 103, 2)))

    def __init__(self, tuning: Tuning) -> None:
        self._tuning, self._requested_db = tuning, tuning.controls.first_gain_db(USUAL_GAIN_DB)
        super().__init__(*self._command())

    @property
    def gain_db(self) -> float:
        return float(sum(gains_db(self._requested_db)))

    def set_gain(self, gain_db: float) -> None:
        self._requested_db = gain_db
        self.restart(*self._command())

    def _command(self) -> tuple[str, ...]:
        tuning, controls = self._tuning, self._tuning.controls
        lna_db, vga_db = gains_db(self._requested_db)
        # hackrf_transfer's own correction, -C, cannot be negative. So the frequency is corrected
        # here.
        centre_hz = tuning.centre_hz / (1 + (controls.ppm or 0) * 1e-6)
        return (
            "hackrf_transfer", "-r", "-", "-B",
            *(("-d", controls.serial) if controls.serial else ()),
            "-f", f"{centre_hz:.0f}", "-s", f"{tuning.rate_hz:.0f}", "-b", str(filter_hz(tuning)),
            "-l", str(lna_db), "-g", str(vga_db),
            "-a", str(int(controls.amp)), "-p", "1" if controls.bias_tee else "0",
        )  # fmt: skip

    def on_stderr_line(self, line: str) -> None:
        # libhackrf reports a radio that it may not open as absent. Only hackrf_info can tell.
        if HACKRF_ABSENT in line and HACKRF_DENIED in run_tool("hackrf_info"):
            raise RadioError(ADVICE[HACKRF_DENIED])
        super().on_stderr_line(line)
        if found := OVERRUNS.search(line):
            self.overruns = int(found[1])
