"""Estimate the noise floor across a channel.

A mean over time would count a continuous downlink as noise, and a median over frequency would
mistake a receiver's passband for a signal. The floor is therefore the morphological opening of the
mean spectrum, which cuts off each hump as narrow as a signal, and keeps slopes, edges and wide
plateaus. A passband as narrow as the signal counts as a signal, which costs CPU and loses nothing.
"""

import numpy as np

from coherer_core.kernels import Array, Record, kernel
from coherer_dsp.satellite import BINS

GROUP_BINS = 8  # The floor has one value for each group of this many bins.
GROUPS = BINS // GROUP_BINS
MEMORY_CELLS = 48  # A longer time constant is steadier, and follows the noise more slowly.
FIRST_CELLS = 4  # After a start, these cells are all taken for noise.
OUTLIER_RATIO = 2.3  # Noise hardly reaches this many times its mean.
# An outlier raises the mean by only this factor, which keeps the floor under a burst's skirts.
OUTLIER_GROWTH = 1.005
# A cell with less than this share of the floor's power shows that the gain has been turned down.
GAIN_DROP_SHARE = 0.6
# The lowest of w groups of one cell's noise lies about SPREAD sqrt(ln w) under their mean.
SPREAD = 0.32
STOPBAND_SHARE = 1e-3  # Under this share of the highest floor, a spectrum holds only leakage.

FLOOR = np.dtype(
    [
        ("cells", "i8"),  # averaged since the start, or since the gain last dropped
        ("newest", "f4", GROUPS),  # the latest cell's power
        ("mean", "f4", GROUPS),
        ("eroded", "f4", GROUPS),  # the mean's running minimum, which is half of the opening
        ("level", "f4", GROUPS),  # the floor itself
    ],
    align=True,
)


@kernel
def update_mean(spectrum: Array, floor: Record) -> None:
    """Add a cell's spectrum to each group's running mean."""
    newest, mean, received, expected = floor.newest, floor.mean, 0.0, 0.0
    for g in range(GROUPS):
        total = np.float32(0)
        for k in range(GROUP_BINS):
            total += spectrum[g * GROUP_BINS + k]
        newest[g] = total / GROUP_BINS
        received += min(newest[g], OUTLIER_RATIO * floor.level[g])
        expected += floor.level[g]
    if floor.cells > FIRST_CELLS and received < GAIN_DROP_SHARE * expected:
        floor.cells = 0
    # The first cell may be partly silence, so the second replaces it.
    gain = 1 / min(max(floor.cells, 1), MEMORY_CELLS)
    for g in range(GROUPS):
        if floor.cells > FIRST_CELLS and newest[g] > OUTLIER_RATIO * mean[g]:
            mean[g] *= OUTLIER_GROWTH
        else:
            mean[g] = (1 - gain) * mean[g] + gain * newest[g]
    floor.cells += 1


@kernel
def update_level(width: int, floor: Record) -> None:
    """Set the floor to the mean's opening by `width` groups, plus a group for steep edges."""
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
        opened = np.float32(STOPBAND_SHARE) * highest
        for k in range(max(g - width, 0), min(g + 2, places)):
            opened = max(opened, eroded[k])
        level[g] = opened * unbiased
