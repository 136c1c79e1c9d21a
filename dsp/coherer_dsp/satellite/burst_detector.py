"""Detect bursts by their energy, in bands of each mode's width at every offset.

Each band runs Page's CUSUM test, which sums the cells' log-likelihood ratios of signal to noise and
never goes below 0. A strong burst is therefore detected at once, and a weak one after a while.
Either is taken to have begun where the sum last left 0.
"""

import math
from collections.abc import Sequence

import numpy as np

from coherer_core.kernels import Array, Record, kernel
from coherer_dsp.satellite import AVERAGES, BIN_HZ, BINS
from coherer_dsp.satellite.carriers import CARRIER, LINES, MAX_CARRIERS, blank_carriers
from coherer_dsp.satellite.downlink import MAX_OFFSET_HZ
from coherer_dsp.satellite.noise_floor import (
    FLOOR,
    GROUP_BINS,
    GROUPS,
    MEMORY_CELLS,
    update_level,
    update_mean,
)
from coherer_dsp.satellite.occupancy import Occupancy
from coherer_dsp.satellite.spectrogram import shift_down

THRESHOLD_NATS = 18.0  # One nat less gives e times as many frames of noise.
# A band's test is tuned for this ratio of signal to noise power, and detects down to about half of
# it. A lower value finds weaker bursts, and mistakes ripple in the passband for a signal.
MIN_EXCESS = 0.4
# A narrow band needs this many standard deviations of a cell's noise, to ignore faint carriers.
EXCESS_SIGMAS = 3.0
BANDS_PER_WIDTH = 4  # More bands lose less of a signal that lies between two, and cost more CPU.
MAX_RISE_CELLS = 48  # A burst's start is traced this far back, so these cells' samples are kept.

# The window's side lobes leak power from a group into its neighbours, and from the peak into every
# bin. The floor is held above both shares, so that leakage is not detected as a burst.
NEAR_GROUPS, NEAR_LEAKAGE, FAR_LEAKAGE = 2, 2e-5, 3e-9
TINY = 1e-30  # A cell with no more power than this is digital silence.
# The bins that are blanked for one carrier, or for two, can cover a signal narrower than this.
CARRIER_HIDES_HZ, PAIR_HIDES_HZ = 900.0, 1800.0
OPENING_CELLS = 4  # A settled floor is recomputed only this often, which saves CPU.

QUIET = 0  # The `burst_cells` of a cell in which no burst is detected.
# A reading is all that the later steps need of a cell's spectrum.
READING = np.dtype(
    [
        ("ratios", "f4", BINS),  # each bin's power over the floor, with the carriers blanked
        ("floor", "f4", GROUPS),
        ("burst_cells", "i4"),  # the newly detected cells of a burst, up to and with this one
        ("modulation_nats", "f4"),  # the envelope test's evidence, or 0 if it was not run
        ("carriers", CARRIER, MAX_CARRIERS),
    ],
    align=True,
)
# The CUSUM test of one band. A cell's log-likelihood ratio is slope * power - cost.
TEST = np.dtype(
    [
        ("low", "i8"),  # the band's first bin
        ("high", "i8"),  # the bin after its last
        ("slope", "f8"),
        ("cost", "f8"),
        ("sum", "f8"),
        ("rise", "f8"),  # the same sum, but restarted from 0 after each detection
        ("rise_cells", "i8"),  # the cells since `rise` left 0
    ]
)
CHANNEL = np.dtype(
    [
        ("first_test", "i8"),
        ("end_test", "i8"),
        ("opening", "i8"),  # the width of the floor's morphological opening, in groups
        ("hiding", "i8"),  # the number of carriers in a cluster that could hide a signal
        ("burst_cells", "i8"),  # from the latest cell's reading
    ],
    align=True,
)


@kernel
def whiten(spectrum: Array, peak: float, floor: Record, reading: Record) -> None:
    """Divide a cell's spectrum by the noise floor, or by the window's leakage if that is higher."""
    for g in range(GROUPS):
        level = max(floor.level[g], FAR_LEAKAGE * peak, TINY)
        for near in range(max(g - NEAR_GROUPS, 0), min(g + NEAR_GROUPS + 1, GROUPS)):
            level = max(level, NEAR_LEAKAGE * floor.newest[near])
        reading.floor[g] = level
        for k in range(g * GROUP_BINS, (g + 1) * GROUP_BINS):
            reading.ratios[k] = spectrum[k] / reading.floor[g]


@kernel
def run_tests(ratios: Array, tests: Array, cumulative: Array) -> int:
    """Advance each band's test by a cell, and return the cell's `burst_cells`."""
    cumulative[0], burst_cells = 0, QUIET
    for k in range(BINS):
        cumulative[k + 1] = cumulative[k] + ratios[k]
    for n in range(len(tests)):
        test = tests[n]
        evidence = test.slope * (cumulative[test.high] - cumulative[test.low]) - test.cost
        test.rise_cells = min(test.rise_cells + 1, MAX_RISE_CELLS) if test.rise > 0 else 1
        test.sum, test.rise = max(test.sum + evidence, 0), max(test.rise + evidence, 0)
        if test.sum >= THRESHOLD_NATS:
            burst_cells, test.sum, test.rise = max(burst_cells, test.rise_cells), THRESHOLD_NATS, 0
    return burst_cells


@kernel
def read_cells(
    spectra: Array, peaks: Array, channels: Array, floors: Array, lines: Array, tests: Array,
    cumulative: Array, readings: Array,
) -> None:  # fmt: skip
    """Fill `readings` from `spectra`. Both are indexed by channel and then by cell."""
    for c in range(len(channels)):
        channel, floor = channels[c], floors[c]
        for n in range(spectra.shape[1]):
            reading = readings[c, n]
            if peaks[c, n] > TINY:
                update_mean(spectra[c, n], floor)
                if floor.cells <= MEMORY_CELLS or floor.cells % OPENING_CELLS == 0:
                    update_level(channel.opening, floor)
            whiten(spectra[c, n], peaks[c, n], floor, reading)
            if floor.cells == 1:  # A first cell may be mostly silence, with a spectrum in humps.
                for k in range(BINS):
                    reading.ratios[k] = min(reading.ratios[k], 1)
            if peaks[c, n] > TINY:
                blank_carriers(
                    reading.ratios,
                    channel.burst_cells != QUIET,
                    channel.hiding,
                    lines[c],
                    reading.carriers,
                )
            channel_tests = tests[channel.first_test : channel.end_test]
            reading.burst_cells = channel.burst_cells = run_tests(
                reading.ratios, channel_tests, cumulative
            )


def shifted_readings(readings: Array, bins: int) -> Array:
    """Return the readings as they would be if the channel had been tuned `bins` higher."""
    shift_down((readings := readings.copy())["ratios"], bins, 1)
    readings["carriers"]["bin"] -= bins
    return readings


def _tests(width_hz: float) -> Array:
    """Make the tests for bands of one width, at all the offsets that a downlink can have.

    For a power x averaged over n values, and a signal that adds a share e of the noise, the
    log-likelihood ratio is n (x e / (1 + e) - ln(1 + e)).
    """
    bins = min(round(width_hz / BIN_HZ), BINS)
    excess = max(MIN_EXCESS, EXCESS_SIGMAS / math.sqrt(AVERAGES * bins))
    bands_per_side = math.ceil(MAX_OFFSET_HZ / width_hz * BANDS_PER_WIDTH)
    centres = BINS / 2 + np.linspace(-1, 1, 2 * bands_per_side + 1) * MAX_OFFSET_HZ / BIN_HZ
    tests = np.zeros(len(centres), TEST)
    tests["low"] = np.clip(np.rint(centres - bins / 2), 0, BINS - bins)
    tests["high"] = tests["low"] + bins
    tests["slope"], tests["cost"] = (
        AVERAGES * excess / (1 + excess),
        AVERAGES * bins * math.log1p(excess),
    )
    return tests


class BurstDetector:
    """The burst detector of all channels. Threads may read different channels at the same time."""

    def __init__(self, passband_hz: float) -> None:
        self._passband_hz = passband_hz
        self._channels, self._tests = np.zeros(0, CHANNEL), np.zeros(0, TEST)
        self._floors, self._lines = np.zeros(0, FLOOR), np.zeros(0, LINES)

    def add(self, modes: Sequence[Occupancy]) -> None:
        """Add a channel whose modes have these occupancies."""
        first = len(self._tests)
        widths_hz = sorted({mode.core_hz for mode in modes})
        self._tests = np.concatenate([self._tests, *map(_tests, widths_hz)])
        widest_hz = min(max(mode.whole_hz for mode in modes), self._passband_hz)
        opening = min(math.ceil(widest_hz / BIN_HZ / GROUP_BINS) + 1, GROUPS)
        hiding = 2 if widths_hz[0] < PAIR_HIDES_HZ else BINS
        hiding = 1 if widths_hz[-1] < CARRIER_HIDES_HZ else hiding
        channel = np.array([(first, len(self._tests), opening, hiding, QUIET)], CHANNEL)
        self._channels = np.append(self._channels, channel)
        self._floors = np.append(self._floors, np.zeros(1, FLOOR))
        self._lines = np.append(self._lines, np.zeros(1, LINES))

    def reset(self, number: int) -> None:
        """Clear a channel's state, after the channel has been tuned to another frequency."""
        self._floors[number], self._lines[number] = np.zeros((), FLOOR), np.zeros((), LINES)
        channel_tests = self._tests[
            self._channels["first_test"][number] : self._channels["end_test"][number]
        ]
        channel_tests["sum"] = channel_tests["rise"] = 0

    def shift(self, number: int, bins: int) -> None:
        """Follow a channel that has been tuned up by a few bins. Its floor keeps its shape."""
        lines = self._lines[number]
        for name, fill in ("recent", 1), ("mean", 1), ("quiet_mean", 1), ("ages", 0):
            shift_down(lines[name], bins, fill)

    def resume(self) -> None:
        """Restart the tests after a break in the samples. The floor is kept."""
        self._tests["sum"] = self._tests["rise"] = 0

    def line_ages(self) -> Array:
        """Return the age of the line in each channel's bins. Setting one to 0 restarts it."""
        return self._lines["ages"]

    def rise_cells(self) -> list[int]:
        """Return, for each channel, how many cells ago a burst not yet detected can have begun."""
        ages = np.where(self._tests["rise"] > 0, self._tests["rise_cells"], 0)
        return list(np.maximum.reduceat(ages, self._channels["first_test"]).tolist())

    def read(self, spectra: Array, chosen: slice) -> Array:
        """Return a READING for each cell of the chosen channels."""
        readings, peaks = np.zeros(spectra.shape[:2], READING), spectra.max(axis=2)
        states = self._channels[chosen], self._floors[chosen], self._lines[chosen]
        read_cells(spectra, peaks, *states, self._tests, np.zeros(BINS + 1), readings)
        return readings
