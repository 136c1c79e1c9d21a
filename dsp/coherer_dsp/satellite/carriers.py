"""Find steady carriers and the DC spike, and keep them from the burst detector.

A preamble, or a run of equal bytes, is also a few narrow lines. So a line is taken for a carrier
only once it has outlasted a packet, or if it was there from the start.
"""

import numpy as np

from coherer_core.kernels import Array, Record, kernel
from coherer_dsp.satellite import BINS

RECENT_CELLS = 8  # in which a line is looked for. More finds fainter ones, and smears a drift.
LOBE_BINS = 2  # on each side of its peak
SIDE_BINS = 3  # beyond those, that show what lies under it
STRONG = 50.0  # times the floor, above which the lobe shows a bin wider, and again at its square
REACH = LOBE_BINS + 2 + SIDE_BINS
# A line stands above its sides by the noise, and by this many times the signal in them.
CONTRAST = 4.0
SIDE_NOISE = 1.3  # of the floor, which the higher side often reaches with no signal
LOPSIDED = 2.0  # of the sides' mean to the lower one, beyond which the other has a carrier too
ABSENT = 1.4  # of the floor, under which a bin holds no line
STEADY_CELLS = 140  # 3 s: the longest AX.25 packet at 1,200 baud
HOLD_CELLS = 24  # for which a carrier may fade, and still be known
MAX_CARRIERS = 4  # that are named in a cell

CARRIER = np.dtype([("bin", "i4"), ("ratio", "f4")])  # to the floor, between bursts; 0 for none
LINES = np.dtype(
    [
        ("cells", "i8"),
        ("calm", "i8"),  # cells since the last burst
        ("recent", "f4", (RECENT_CELLS, BINS)),
        ("mean", "f4", BINS),
        ("ages", "i4", BINS),  # in cells, at each line's peak
        ("quiet", "f4", BINS),  # the mean, as it last was between bursts
    ],
    align=True,
)


@kernel
def remember(ratios: Array, lines: Record) -> None:
    newest, mean = lines.recent[lines.cells % RECENT_CELLS], lines.mean
    for k in range(BINS):
        newest[k], mean[k] = ratios[k], 0
    lines.cells += 1
    count = min(lines.cells, RECENT_CELLS)
    share = np.float32(1 / count)
    for n in range(count):
        row = lines.recent[n]
        for k in range(BINS):
            mean[k] += share * row[k]


@kernel
def is_line(mean: Array, k: int) -> bool:
    if mean[k] < mean[k - 1] or mean[k] <= mean[k + 1]:
        return False
    below = above = 0.0
    for step in range(LOBE_BINS + 1, LOBE_BINS + SIDE_BINS + 1):
        below, above = below + mean[k - step], above + mean[k + step]
    side = max(below, above) / SIDE_BINS
    return bool(mean[k] - side > 1 + CONTRAST * max(side - SIDE_NOISE, 0))


@kernel
def _name(k: int, ratio: float, carriers: Array) -> None:
    """It takes the place of the weakest, if that is weaker."""
    weakest = carriers[0]
    for n in range(1, MAX_CARRIERS):
        if carriers[n].ratio < weakest.ratio:
            weakest = carriers[n]
    if ratio > weakest.ratio:
        weakest.bin, weakest.ratio = k, ratio


@kernel
def blank_carriers(ratios: Array, is_busy: bool, lines: Record, carriers: Array) -> None:
    """Replace each carrier by what lies beside it. One that a burst hides is not forgotten."""
    remember(ratios, lines)
    mean, ages, oldest = lines.mean, lines.ages, STEADY_CELLS + HOLD_CELLS
    for n in range(MAX_CARRIERS):
        carriers[n].ratio = 0
    lines.calm = 0 if is_busy else lines.calm + 1
    for k in range(BINS if lines.calm >= RECENT_CELLS else 0):
        lines.quiet[k] = mean[k]
    for k in range(REACH, BINS - REACH):
        if lines.cells <= RECENT_CELLS:
            ages[k] = oldest if is_line(mean, k) else 0
        elif mean[k] < ABSENT:
            ages[k] = 0
        elif is_line(mean, k):
            ages[k] = min(max(ages[k - 1], ages[k], ages[k + 1]) + 1, oldest)
            ages[k - 1] = ages[k + 1] = 0
        elif ages[k] > 0 and not is_busy:
            ages[k] -= 1
        if ages[k] >= STEADY_CELLS:
            _name(k, lines.quiet[k], carriers)
            lobe, below, above = LOBE_BINS + (mean[k] > STRONG) + (mean[k] > STRONG**2), 0.0, 0.0
            for step in range(lobe + 1, lobe + SIDE_BINS + 1):
                below, above = below + ratios[k - step], above + ratios[k + step]
            beside = min((below + above) / 2, LOPSIDED * min(below, above))
            for n in range(k - lobe, k + lobe + 1):
                ratios[n] = beside / SIDE_BINS
