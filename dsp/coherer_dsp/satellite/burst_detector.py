"""Detect bursts by their energy, in bands of each mode's width at every offset.

Each band runs Page's CUSUM test: it adds up the cells' log-likelihood ratios of signal to noise,
never going below 0. So a strong burst is found at once and a weak one after a while, and either
began where the sum last left 0.
"""

import math
from collections.abc import Sequence

import numpy as np

from coherer_dsp.satellite import BIN_HZ, BINS, LOOKS, MAX_OFFSET_HZ
from coherer_dsp.satellite.noise_floor import FLOOR, GROUP, GROUPS, average, open_mean
from coherer_dsp.satellite.occupancy import Occupancy
from coherer_queues.kernels import Array, Record, kernel

THRESHOLD = 18.0  # nats. Each one less gives e times as many frames of noise.
# The signal that a band is tuned for, as a share of its noise. It detects down to about half that.
MIN_EXCESS = 0.4  # less hears more, and takes a ripple in the passband for a signal
EXCESS_SIGMAS = 3.0  # of a cell's noise, which keeps a narrow band clear of faint carriers
PLACES_PER_WIDTH = 4
MAX_RISE_CELLS = 48  # that a burst is traced back

CARRIER_CELLS = 8  # over which a carrier is looked for
CARRIER_BINS = 2  # on each side of its peak
SIDE_BINS = 3  # beyond those, that show what lies under it
# A carrier's peak stands above the sides by the noise, and by this many times their signal.
CARRIER_CONTRAST = 4.0
SIDE_NOISE = 1.3  # of the floor, which the higher side often reaches with no signal
LEAKAGE = 4e-6  # of the strongest bin into others, through the window's side lobes
TINY = 1e-30

QUIET = 0
# What is kept of a cell: its power over the floor without carriers, and what the tests said.
READING = np.dtype([("ratios", "f4", BINS), ("floor", "f4", GROUPS), ("age", "i4")], align=True)
TEST = np.dtype(
    [("low", "i8"), ("high", "i8"), ("slope", "f8"), ("cost", "f8"), ("sum", "f8"), ("age", "i8")]
)
CHANNEL = np.dtype(
    [
        ("first_test", "i8"),
        ("end_test", "i8"),
        ("opening", "i8"),  # in groups
        ("cells", "i8"),
        ("recent", "f4", (CARRIER_CELLS, BINS)),
    ],
    align=True,
)


@kernel
def whiten(spectrum: Array, peak: float, level: Array, reading: Record) -> None:
    for g in range(GROUPS):
        reading.floor[g] = max(level[g], LEAKAGE * peak, TINY)
        for k in range(g * GROUP, (g + 1) * GROUP):
            reading.ratios[k] = spectrum[k] / reading.floor[g]


@kernel
def blank_carriers(ratios: Array, channel: Record, mean: Array) -> None:
    """Replace each narrow line of the last few cells by what lies beside it."""
    recent, reach = channel.recent, CARRIER_BINS + SIDE_BINS
    for k in range(BINS):
        recent[channel.cells % CARRIER_CELLS, k], mean[k] = ratios[k], 0
    channel.cells += 1
    count = min(channel.cells, CARRIER_CELLS)
    share = np.float32(1 / count)
    for n in range(count):
        for k in range(BINS):
            mean[k] += share * recent[n, k]
    for k in range(reach, BINS - reach):
        if mean[k] < 1.5 or mean[k] < mean[k - 1] or mean[k] < mean[k + 1]:
            continue
        below = above = beside = 0.0
        for step in range(CARRIER_BINS + 1, reach + 1):
            below, above = below + mean[k - step], above + mean[k + step]
            beside += ratios[k - step] + ratios[k + step]
        side = max(below, above) / SIDE_BINS
        if mean[k] - side > 1 + CARRIER_CONTRAST * max(side - SIDE_NOISE, 0):
            for n in range(k - CARRIER_BINS, k + CARRIER_BINS + 1):
                ratios[n] = beside / (2 * SIDE_BINS)


@kernel
def run_tests(ratios: Array, tests: Array, running: Array) -> int:
    """How many cells of a burst this one shows, itself included, or QUIET."""
    running[0], age = 0, QUIET
    for k in range(BINS):
        running[k + 1] = running[k] + ratios[k]
    for n in range(len(tests)):
        test = tests[n]
        test.age = min(test.age + 1, MAX_RISE_CELLS) if test.sum > 0 else 1
        total = test.sum + test.slope * (running[test.high] - running[test.low]) - test.cost
        test.sum = min(max(total, 0), THRESHOLD)
        if total >= THRESHOLD:
            age, test.age = max(age, test.age), 1
    return age


@kernel
def read_cells(
    spectra: Array, peaks: Array, channels: Array, floors: Array, tests: Array, mean: Array,
    running: Array, readings: Array,
) -> None:  # fmt: skip
    for c in range(len(channels)):
        channel, floor = channels[c], floors[c]
        for n in range(spectra.shape[1]):
            reading = readings[c, n]
            if peaks[c, n] > TINY:
                average(spectra[c, n], floor)
                open_mean(channel.opening, floor)
            whiten(spectra[c, n], peaks[c, n], floor.level, reading)
            blank_carriers(reading.ratios, channel, mean)
            own = tests[channel.first_test : channel.end_test]
            reading.age = run_tests(reading.ratios, own, running)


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
    """For all the channels at once. Each has the occupancies of its modes."""

    def __init__(self, occupancies: Sequence[Sequence[Occupancy]], passband_hz: float) -> None:
        self._channels = np.zeros(len(occupancies), CHANNEL)
        self._floors = np.zeros(len(occupancies), FLOOR)
        tests = [np.zeros(0, TEST)]
        for channel, modes in zip(self._channels, occupancies, strict=True):
            channel["first_test"] = sum(map(len, tests))
            tests += map(_tests, sorted({mode.core_hz for mode in modes}))
            channel["end_test"] = sum(map(len, tests))
            widest_hz = min(max(mode.whole_hz for mode in modes), passband_hz)
            channel["opening"] = min(math.ceil(widest_hz / BIN_HZ / GROUP) + 1, GROUPS)
        self._tests = np.concatenate(tests)
        self._work = np.zeros(BINS, np.float32), np.zeros(BINS + 1)

    def resume(self) -> None:
        """After a break in the samples. The floor is likely to be the same."""
        self._tests["sum"] = 0

    def read(self, spectra: Array) -> Array:
        """A READING for each channel and cell."""
        readings, peaks = np.empty(spectra.shape[:2], READING), spectra.max(axis=2)
        read_cells(spectra, peaks, self._channels, self._floors, self._tests, *self._work, readings)
        return readings
