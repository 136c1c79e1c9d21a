"""Sum the readings of a frame's busy cells. The burst estimate needs only these sums."""

import numpy as np

from coherer_core.kernels import Array, kernel
from coherer_dsp.satellite import BINS
from coherer_dsp.satellite.burst_detector import QUIET
from coherer_dsp.satellite.noise_floor import GROUPS
from coherer_dsp.satellite.spectrogram import shift_down

# With this many cells, the first and the last are left out, since a burst fills them only in part.
MIN_CELLS_TO_TRIM = 5
# This much evidence in one stretch of a frame shows a packet, however long the noise around it.
SURE_NATS = 8.0
# A short burst is lost in the mean of a long frame, so the peaks of a running mean are held too.
# That mean has this time constant, and noise takes its peaks to about this many times the floor.
RECENT_CELLS, NOISE_PEAK_RATIO = 4, 2.2

SPECTRUM = np.dtype([("ratios", "f8", BINS), ("floor", "f8", GROUPS)])
SUMS = np.dtype(
    [
        ("cells", "i8"),
        ("nats", "f8"),  # the evidence of modulation in all the cells
        ("rise", "f8"),  # the same sum, but never below 0, as in Page's CUSUM test
        ("highest_rise", "f8"),
        ("recent", "f4", BINS),  # the running mean of the ratios
        ("peaks", "f4", BINS),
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
        for k in range(BINS):
            sums.recent[k] += (reading.ratios[k] - sums.recent[k]) * np.float32(1 / RECENT_CELLS)
            sums.peaks[k] = max(sums.peaks[k], sums.recent[k])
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

    def highest(self) -> Array:
        """Return each bin's mean ratio, or its ratio during a short burst if that is higher."""
        return np.asarray(np.maximum(self.means()[0], self._sums["peaks"][0] / NOISE_PEAK_RATIO))

    def only(self, bins: slice) -> "BurstSums":
        """Return sums whose mean is `highest` in some bins, and the floor in all others."""
        other, ratios = BurstSums(), np.ones(BINS)
        other._sums[:], ratios[bins] = self._sums, self.highest()[bins]
        other._sums["first"]["ratios"] = other._sums["last"]["ratios"] = 0
        other._sums["between"]["ratios"] = ratios * self.averaged_cells
        return other

    def replaced(self, readings: Array) -> "BurstSums":
        """Return the sums of other readings of the same cells, with this evidence of modulation."""
        other = BurstSums()
        other.add(readings)
        for name in "nats", "highest_rise":
            other._sums[name] = self._sums[name]
        return other

    def shift(self, bins: int) -> None:
        """Move the spectra down, after the channel has been tuned up by `bins`."""
        sums = self._sums[0]
        for ratios in sums["recent"], sums["peaks"]:
            shift_down(ratios, bins, 1)
        for name, cells in ("first", 1), ("last", 2), ("between", 3):
            count = max(self.cells - 2, 0) if name == "between" else self.cells >= cells
            shift_down(sums[name]["ratios"], bins, count)
