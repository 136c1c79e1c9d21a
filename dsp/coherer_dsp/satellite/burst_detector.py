"""Detect bursts by their energy, in bands of each mode's width at every offset.

Each band runs Page's CUSUM test: it adds up the cells' log-likelihood ratios of signal to noise,
never going below 0. So a strong burst is found at once and a weak one after a while, and either
began where the sum last left 0.
"""

import math
from collections.abc import Sequence

import numpy as np

from coherer_core.kernels import Array, Record, kernel
from coherer_dsp.satellite import BIN_HZ, BINS, LOOKS
from coherer_dsp.satellite.carriers import CARRIER, LINES, MAX_CARRIERS, blank_carriers
from coherer_dsp.satellite.downlink import MAX_OFFSET_HZ
from coherer_dsp.satellite.noise_floor import FLOOR, GROUP, GROUPS, MEMORY_CELLS, average, open_mean
from coherer_dsp.satellite.occupancy import Occupancy

THRESHOLD = 18.0  # nats. Each one less gives e times as many frames of noise.
# The signal that a band is tuned for, as a share of its noise. It detects down to about half that.
MIN_EXCESS = 0.4  # less hears more, and takes a ripple in the passband for a signal
EXCESS_SIGMAS = 3.0  # of a cell's noise, which keeps a narrow band clear of faint carriers
PLACES_PER_WIDTH = 4
MAX_RISE_CELLS = 48  # that a burst is traced back

# Through the window's side lobes: of a group into those near it, and of the peak into any bin.
NEAR_GROUPS, NEAR_LEAKAGE, FAR_LEAKAGE = 2, 2e-5, 3e-9
TINY = 1e-30
OPENING_CELLS = 4  # between updates of a settled floor

QUIET = 0
# What is kept of a cell: its power over the floor without carriers, and what the tests said.
READING = np.dtype(
    [
        ("ratios", "f4", BINS),
        ("floor", "f4", GROUPS),
        ("age", "i4"),
        ("nats", "f4"),  # of evidence that it is modulated, or 0 if its envelope was not tested
        ("carriers", CARRIER, MAX_CARRIERS),
    ],
    align=True,
)
TEST = np.dtype(
    [
        *((name, "i8") for name in ("low", "high")),  # the band's bins
        *((name, "f8") for name in ("slope", "cost")),  # of its log-likelihood ratio
        ("sum", "f8"),
        ("rise", "f8"),  # the same, but from 0 after each detection
        ("age", "i8"),  # of the rise, in cells
    ]
)
CHANNEL = np.dtype(
    [
        ("first_test", "i8"),
        ("end_test", "i8"),
        ("opening", "i8"),  # in groups
        ("age", "i8"),  # of the last cell
    ],
    align=True,
)


@kernel
def whiten(spectrum: Array, peak: float, floor: Record, reading: Record) -> None:
    for g in range(GROUPS):
        level = max(floor.level[g], FAR_LEAKAGE * peak, TINY)
        for near in range(max(g - NEAR_GROUPS, 0), min(g + NEAR_GROUPS + 1, GROUPS)):
            level = max(level, NEAR_LEAKAGE * floor.newest[near])
        reading.floor[g] = level
        for k in range(g * GROUP, (g + 1) * GROUP):
            reading.ratios[k] = spectrum[k] / reading.floor[g]


@kernel
def run_tests(ratios: Array, tests: Array, running: Array) -> int:
    """How many cells of a burst this one shows, itself included, or QUIET."""
    running[0], age = 0, QUIET
    for k in range(BINS):
        running[k + 1] = running[k] + ratios[k]
    for n in range(len(tests)):
        test = tests[n]
        evidence = test.slope * (running[test.high] - running[test.low]) - test.cost
        test.age = min(test.age + 1, MAX_RISE_CELLS) if test.rise > 0 else 1
        test.sum, test.rise = max(test.sum + evidence, 0), max(test.rise + evidence, 0)
        if test.sum >= THRESHOLD:
            age, test.sum, test.rise = max(age, test.age), THRESHOLD, 0
    return age


@kernel
def read_cells(
    spectra: Array, peaks: Array, channels: Array, floors: Array, lines: Array, tests: Array,
    running: Array, readings: Array,
) -> None:  # fmt: skip
    for c in range(len(channels)):
        channel, floor = channels[c], floors[c]
        for n in range(spectra.shape[1]):
            reading = readings[c, n]
            if peaks[c, n] > TINY:
                average(spectra[c, n], floor)
                if floor.cells <= MEMORY_CELLS or floor.cells % OPENING_CELLS == 0:
                    open_mean(channel.opening, floor)
            whiten(spectra[c, n], peaks[c, n], floor, reading)
            if peaks[c, n] > TINY:
                blank_carriers(reading.ratios, channel.age != QUIET, lines[c], reading.carriers)
            own = tests[channel.first_test : channel.end_test]
            reading.age = channel.age = run_tests(reading.ratios, own, running)


def _tests(width_hz: float) -> Array:
    """For noise power x in n looks, the log-likelihood ratio is n (x e / (1 + e) - ln(1 + e))."""
    bins = min(round(width_hz / BIN_HZ), BINS)
    excess = max(MIN_EXCESS, EXCESS_SIGMAS / math.sqrt(LOOKS * bins))
    places = math.ceil(MAX_OFFSET_HZ / width_hz * PLACES_PER_WIDTH)
    centres = BINS / 2 + np.linspace(-1, 1, 2 * places + 1) * MAX_OFFSET_HZ / BIN_HZ
    tests = np.zeros(len(centres), TEST)
    tests["low"] = np.clip(np.rint(centres - bins / 2), 0, BINS - bins)
    tests["high"] = tests["low"] + bins
    tests["slope"], tests["cost"] = LOOKS * excess / (1 + excess), LOOKS * bins * math.log1p(excess)
    return tests


class BurstDetector:
    """For all the channels at once. Threads may read different channels at the same time."""

    def __init__(self, passband_hz: float) -> None:
        self._passband_hz = passband_hz
        self._channels, self._tests = np.zeros(0, CHANNEL), np.zeros(0, TEST)
        self._floors, self._lines = np.zeros(0, FLOOR), np.zeros(0, LINES)

    def add(self, modes: Sequence[Occupancy]) -> None:
        """Another channel, with the occupancies of its modes."""
        first = len(self._tests)
        widths_hz = sorted({mode.core_hz for mode in modes})
        self._tests = np.concatenate([self._tests, *map(_tests, widths_hz)])
        widest_hz = min(max(mode.whole_hz for mode in modes), self._passband_hz)
        opening = min(math.ceil(widest_hz / BIN_HZ / GROUP) + 1, GROUPS)
        channel = np.array([(first, len(self._tests), opening, QUIET)], CHANNEL)
        self._channels = np.append(self._channels, channel)
        self._floors = np.append(self._floors, np.zeros(1, FLOOR))
        self._lines = np.append(self._lines, np.zeros(1, LINES))

    def forget(self, number: int) -> None:
        """The channel has been tuned elsewhere."""
        self._floors[number], self._lines[number] = np.zeros((), FLOOR), np.zeros((), LINES)
        own = self._tests[self._channels["first_test"][number] : self._channels["end_test"][number]]
        own["sum"] = own["rise"] = 0

    def resume(self) -> None:
        """After a break in the samples. The floor is likely to be the same."""
        self._tests["sum"] = self._tests["rise"] = 0

    def rise_cells(self) -> list[int]:
        """For each channel, how many cells back a burst that is yet to be detected can start."""
        ages = np.where(self._tests["rise"] > 0, self._tests["age"], 0)
        return list(np.maximum.reduceat(ages, self._channels["first_test"]).tolist())

    def read(self, spectra: Array, chosen: slice) -> Array:
        """A READING for each cell of the chosen channels."""
        readings, peaks = np.zeros(spectra.shape[:2], READING), spectra.max(axis=2)
        states = self._channels[chosen], self._floors[chosen], self._lines[chosen]
        read_cells(spectra, peaks, *states, self._tests, np.zeros(BINS + 1), readings)
        return readings
