"""The sums of a frame's busy cells, which are all that its first look needs of their readings."""

import numpy as np

from coherer_core.kernels import Array, kernel
from coherer_dsp.satellite import BINS
from coherer_dsp.satellite.burst_detector import QUIET
from coherer_dsp.satellite.noise_floor import GROUPS

FEWEST_CELLS = 5  # from which the first and the last are left out, which a burst fills only in part
SURE_NATS = 8.0  # that one stretch of a frame needs, to show a packet however long the noise lasts

# Each array holds a reading's ratios, and then its floor.
TALLY = np.dtype(
    [
        ("cells", "i8"),
        ("nats", "f8"),  # of modulation, in all the cells
        ("rise", "f8"),  # the same, but never below 0, as in Page's CUSUM test
        ("highest_rise", "f8"),
        *((name, "f8", BINS + GROUPS) for name in ("first", "between", "last")),
    ]
)


@kernel
def add_readings(readings: Array, tallies: Array) -> None:
    tally = tallies[0]
    between, last = tally.between, tally.last
    for n in range(len(readings)):
        reading = readings[n]
        if reading.age == QUIET:
            continue
        for k in range(BINS + GROUPS):
            between[k] += last[k]
        newest = last if tally.cells else tally.first
        for k in range(BINS):
            newest[k] = reading.ratios[k]
        for g in range(GROUPS):
            newest[BINS + g] = reading.floor[g]
        tally.cells += 1
        tally.nats += reading.nats
        tally.rise = max(tally.rise + reading.nats, 0.0)
        tally.highest_rise = max(tally.highest_rise, tally.rise)


class Tally:
    def __init__(self) -> None:
        self._sums = np.zeros(1, TALLY)

    def add(self, readings: Array) -> None:
        add_readings(readings, self._sums)

    @property
    def cells(self) -> int:
        return int(self._sums["cells"][0])

    @property
    def averaged_cells(self) -> int:
        return self.cells - 2 * (self.cells >= FEWEST_CELLS)

    @property
    def modulation_nats(self) -> float:
        """The log-likelihood ratio that some of the cells hold modulation, and not only noise."""
        sums = self._sums[0]
        return float(sums["highest_rise" if sums["highest_rise"] >= SURE_NATS else "nats"])

    def means(self) -> tuple[Array, Array]:
        """The mean ratio to the floor in each bin, and the mean floor in each group."""
        sums = self._sums[0]
        ends = 0 if self.cells >= FEWEST_CELLS else sums["first"] + sums["last"]
        mean = (sums["between"] + ends) / max(self.averaged_cells, 1)
        return mean[:BINS], mean[BINS:]
