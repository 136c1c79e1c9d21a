"""Sum the readings of a frame's busy cells. The burst estimate needs only these sums."""

import numpy as np

from coherer_core.kernels import Array, kernel
from coherer_dsp.satellite import BINS
from coherer_dsp.satellite.burst_detector import QUIET
from coherer_dsp.satellite.noise_floor import GROUPS

# With this many cells, the first and the last are left out, since a burst fills them only in part.
MIN_CELLS_TO_TRIM = 5
# This much evidence in one stretch of a frame shows a packet, however long the noise around it.
SURE_NATS = 8.0

SPECTRUM = np.dtype([("ratios", "f8", BINS), ("floor", "f8", GROUPS)])
SUMS = np.dtype(
    [
        ("cells", "i8"),
        ("nats", "f8"),  # the evidence of modulation in all the cells
        ("rise", "f8"),  # the same sum, but never below 0, as in Page's CUSUM test
        ("highest_rise", "f8"),
        ("first", SPECTRUM),  # the first busy cell
        ("between", SPECTRUM),  # the sum of the cells between the first and the last
        ("last", SPECTRUM),
    ]
)


@kernel
def add_readings(readings: Array, boxed_sums: Array) -> None:
    sums = boxed_sums[0]
    between, last = sums.between, sums.last
    for n in range(len(readings)):
        reading = readings[n]
        if reading.burst_cells == QUIET:
            continue
        newest = last if sums.cells else sums.first
        for k in range(BINS):
            between.ratios[k] += last.ratios[k]
        for k in range(BINS):
            newest.ratios[k] = reading.ratios[k]
        for g in range(GROUPS):
            between.floor[g] += last.floor[g]
            newest.floor[g] = reading.floor[g]
        sums.cells += 1
        sums.nats += reading.modulation_nats
        sums.rise = max(sums.rise + reading.modulation_nats, 0.0)
        sums.highest_rise = max(sums.highest_rise, sums.rise)


class BurstSums:
    def __init__(self) -> None:
        self._sums = np.zeros(1, SUMS)

    def add(self, readings: Array) -> None:
        add_readings(readings, self._sums)

    @property
    def cells(self) -> int:
        return int(self._sums["cells"][0])

    @property
    def averaged_cells(self) -> int:
        return self.cells - 2 * (self.cells >= MIN_CELLS_TO_TRIM)

    @property
    def modulation_nats(self) -> float:
        """The log-likelihood ratio that some of the cells hold modulation, and not only noise."""
        sums = self._sums[0]
        return float(sums["highest_rise" if sums["highest_rise"] >= SURE_NATS else "nats"])

    def means(self) -> tuple[Array, Array]:
        """Return the mean ratio to the floor in each bin, and the mean floor in each group."""
        sums, count = self._sums[0], max(self.averaged_cells, 1)
        first, between, last = sums["first"], sums["between"], sums["last"]
        ratios, floor = between["ratios"], between["floor"]
        if self.cells < MIN_CELLS_TO_TRIM:
            ratios = ratios + (first["ratios"] + last["ratios"])
            floor = floor + (first["floor"] + last["floor"])
        return ratios / count, floor / count
