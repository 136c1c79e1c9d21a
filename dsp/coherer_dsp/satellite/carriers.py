"""Keep steady carriers and the DC spike from the burst detector. The samples are not touched.

A preamble, or a run of equal bytes, is also a few narrow lines. So a line is taken for a carrier
only once it has outlasted a packet, or if it was there from the start.
"""

import numpy as np

from coherer_dsp.satellite import BINS
from coherer_queues.kernels import Array, Record, kernel

RECENT_CELLS = 8  # in which a line is looked for. More finds fainter ones, and smears a drift.
LOBE_BINS = 2  # on each side of its peak
SIDE_BINS = 3  # beyond those, that show what lies under it
STRONG = 50.0  # times the floor, above which the lobe shows a bin wider, and again at its square
REACH = LOBE_BINS + 2 + SIDE_BINS
# A line stands above its sides by the noise, and by this many times the signal in them.
CONTRAST = 4.0
SIDE_NOISE = 1.3  # of the floor, which the higher side often reaches with no signal
ABSENT = 1.4  # of the floor, under which a bin holds no line
STEADY_CELLS = 140  # 3 s: the longest AX.25 packet at 1,200 baud
HOLD_CELLS = 24  # for which a carrier may fade, and still be known

LINES = np.dtype(
    [
        ("cells", "i8"),
        ("recent", "f4", (RECENT_CELLS, BINS)),
        ("mean", "f4", BINS),
        ("ages", "i4", BINS),  # in cells, at each line's peak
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
def blank_carriers(ratios: Array, is_busy: bool, lines: Record) -> None:
    """Replace each carrier by what lies beside it. One that a burst hides is not forgotten."""
    remember(ratios, lines)
    mean, ages, oldest = lines.mean, lines.ages, STEADY_CELLS + HOLD_CELLS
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
            lobe, beside = LOBE_BINS + (mean[k] > STRONG) + (mean[k] > STRONG**2), 0.0
            for step in range(lobe + 1, lobe + SIDE_BINS + 1):
                beside += ratios[k - step] + ratios[k + step]
            for n in range(k - lobe, k + lobe + 1):
                ratios[n] = beside / (2 * SIDE_BINS)
