"""The noise floor across a channel.

A mean over time would take in a downlink that never stops, and a median over frequency would
mistake a passband for one. So the floor is the morphological opening of the mean spectrum: that
cuts off each hump as narrow as a signal, and keeps slopes, edges and wide plateaus. A passband as
narrow as the signal counts as signal, which costs CPU and loses nothing.
"""

import numpy as np

from coherer_core.kernels import Array, Record, kernel
from coherer_dsp.satellite import BINS

GROUP = 8  # bins that share a floor
GROUPS = BINS // GROUP
MEMORY_CELLS = 48  # more is steadier, and follows the noise more slowly
FIRST_CELLS = 4  # after a start, which are all taken for noise
OUTLIER = 2.3  # times the mean, which noise hardly reaches
CREEP = 1.005  # of the mean, for each outlier: slow enough to stay under a burst's skirts
COLLAPSE = 0.6  # of the floor. With less power than this, the gain has been turned down.
# The lowest of w groups of one cell's noise lies about SPREAD sqrt(ln w) under their mean.
SPREAD = 0.32
STOPBAND = 1e-3  # of the highest floor, under which there is only leakage

FLOOR = np.dtype(
    [("cells", "i8"), *((name, "f4", GROUPS) for name in ("newest", "mean", "eroded", "level"))],
    align=True,
)


@kernel
def average(spectrum: Array, floor: Record) -> None:
    """Take a cell into each group's mean."""
    newest, mean, heard, expected = floor.newest, floor.mean, 0.0, 0.0
    for g in range(GROUPS):
        total = np.float32(0)
        for k in range(GROUP):
            total += spectrum[g * GROUP + k]
        newest[g] = total / GROUP
        heard += min(newest[g], OUTLIER * floor.level[g])
        expected += floor.level[g]
    if floor.cells > FIRST_CELLS and heard < COLLAPSE * expected:
        floor.cells = 0
    # The first cell may be part silence, so the second replaces it.
    gain = 1 / min(max(floor.cells, 1), MEMORY_CELLS)
    for g in range(GROUPS):
        if floor.cells > FIRST_CELLS and newest[g] > OUTLIER * mean[g]:
            mean[g] *= CREEP
        else:
            mean[g] = (1 - gain) * mean[g] + gain * newest[g]
    floor.cells += 1


@kernel
def open_mean(width: int, floor: Record) -> None:
    """Set the level to the mean's opening by `width` groups, widened by a group for steep edges."""
    mean, eroded, level = floor.mean, floor.eroded, floor.level
    places, highest = GROUPS - width + 1, np.float32(0)
    for g in range(places):
        lowest = mean[g]
        for k in range(1, width):
            lowest = min(lowest, mean[g + k])
        eroded[g], highest = lowest, max(highest, lowest)
    averaged = min(max(floor.cells - 1, 1), 2 * MEMORY_CELLS)
    unbiased = 1 / (1 - SPREAD * np.sqrt(np.log(width) / averaged))
    for g in range(GROUPS):
        opened = np.float32(STOPBAND) * highest
        for k in range(max(g - width, 0), min(g + 2, places)):
            opened = max(opened, eroded[k])
        level[g] = opened * unbiased
