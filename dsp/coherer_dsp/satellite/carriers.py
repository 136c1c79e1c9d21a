"""Find steady carriers and the DC spike, and blank them before the burst detector sees them.

A preamble, or a run of equal bytes, also shows as a few narrow spectral lines. A line is therefore
taken for a carrier only once it has outlasted a packet, or if it was there from the start.
"""

import numpy as np

from coherer_core.kernels import Array, Record, kernel
from coherer_dsp.satellite import BINS

RECENT_CELLS = 8  # Averaging more cells finds fainter lines, and smears a line that drifts.
LOBE_BINS = 2  # The window's main lobe reaches this far to each side of a line's peak.
SIDE_BINS = 3  # These bins beyond the lobe, on each side, show the spectrum under the line.
# Above this ratio to the floor the lobe shows one bin wider, and above its square two bins wider.
STRONG_RATIO = 50.0
EDGE_BINS = LOBE_BINS + 2 + SIDE_BINS  # A line nearer to the spectrum's edge has no room for sides.
# A line must exceed its higher side by the noise floor, plus this many times the signal there. A
# lower value blanks more carriers inside a signal, and more of the signal's own peaks.
CONTRAST = 4.0
SIDE_NOISE_RATIO = 1.3  # With no signal, the higher side often reaches this ratio to the floor.
# If the two sides' mean is over this many times the lower side, the higher side has a carrier too.
MAX_SIDE_RATIO = 2.0
ABSENT_RATIO = 1.4  # A bin under this ratio to the floor holds no line.
STEADY_CELLS = 140  # This is 3 s, the length of a usual AX.25 packet at 1,200 baud.
# A run of equal bytes makes a comb of at least this many lines. Those age so many times more slowly
# in the second half of STEADY_CELLS, and so outlast the longest packet, of 18 s.
COMB_LINES, COMB_SLOWING = 3, 12
HOLD_CELLS = 24  # A carrier may fade for this long, and is still recognised when it returns.
MAX_CARRIERS = 4  # A reading lists this many carriers.
CLUSTER_BINS = 12  # Two carriers that are this close can together cover a signal of 1,200 baud.

# `ratio` is the carrier's power over the floor between bursts. It is 0 in an unused entry.
CARRIER = np.dtype([("bin", "i4"), ("ratio", "f4")])
# The state of one channel's search for lines. Its spectra are ratios to the floor.
LINES = np.dtype(
    [
        ("cells", "i8"),
        ("quiet_cells", "i8"),  # since the last burst
        ("recent", "f4", (RECENT_CELLS, BINS)),
        ("mean", "f4", BINS),  # of the recent spectra
        ("ages", "i4", BINS),  # in cells, at each line's peak
        ("quiet_mean", "f4", BINS),  # the mean, as it last was between bursts
    ],
    align=True,
)


@kernel
def update_mean(ratios: Array, lines: Record) -> None:
    """Add a cell's spectrum to the recent ones, and recompute their mean."""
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
    """Return whether bin `k` is a peak that stands clear of the spectrum on both sides."""
    if mean[k] < mean[k - 1] or mean[k] <= mean[k + 1]:
        return False
    below = above = 0.0
    for step in range(LOBE_BINS + 1, LOBE_BINS + SIDE_BINS + 1):
        below, above = below + mean[k - step], above + mean[k + step]
    side = max(below, above) / SIDE_BINS
    return bool(mean[k] - side > 1 + CONTRAST * max(side - SIDE_NOISE_RATIO, 0))


@kernel
def _list_carrier(k: int, ratio: float, carriers: Array) -> None:
    """Put a carrier in the place of the weakest listed carrier, if it is stronger."""
    weakest = carriers[0]
    for n in range(1, MAX_CARRIERS):
        if carriers[n].ratio < weakest.ratio:
            weakest = carriers[n]
    if ratio > weakest.ratio:
        weakest.bin, weakest.ratio = k, ratio


@kernel
def blank_carriers(
    ratios: Array, is_busy: bool, hiding: int, lines: Record, carriers: Array
) -> None:
    """Replace each carrier's bins by the level beside them, and list the strongest carriers.

    A carrier keeps its age while a burst hides it. A cluster of `hiding` carriers is not blanked,
    since a whole signal could be blanked with it. The channel then stays busy, and its frames are
    searched after the carriers have been notched.
    """
    mean, ages, oldest = lines.mean, lines.ages, STEADY_CELLS + HOLD_CELLS
    for n in range(MAX_CARRIERS):
        carriers[n].ratio = 0
    lines.quiet_cells = 0 if is_busy else lines.quiet_cells + 1
    for k in range(BINS if lines.quiet_cells >= RECENT_CELLS else 0):
        lines.quiet_mean[k] = mean[k] if mean[k] >= ABSENT_RATIO else 0
    update_mean(ratios, lines)  # This cell may be a burst's first, so it comes after the copy.
    maturing = 0
    for k in range(BINS if is_busy else 0):
        maturing += STEADY_CELLS // 2 <= ages[k] < STEADY_CELLS
    ageing = int(maturing < COMB_LINES or lines.cells % COMB_SLOWING == 0)
    for k in range(EDGE_BINS, BINS - EDGE_BINS):
        if lines.cells <= RECENT_CELLS:
            ages[k] = oldest if is_line(mean, k) else 0
        elif mean[k] < ABSENT_RATIO:
            ages[k] = 0
        elif is_line(mean, k):
            ages[k] = min(max(ages[k - 1], ages[k], ages[k + 1]) + ageing, oldest)
            ages[k - 1] = ages[k + 1] = 0
        elif ages[k] > 0 and not is_busy:
            ages[k] -= 1
        if ages[k] >= STEADY_CELLS:
            _list_carrier(k, lines.quiet_mean[k], carriers)
            cluster = 0
            for near in range(max(k - CLUSTER_BINS, 0), min(k + CLUSTER_BINS + 1, BINS)):
                cluster += ages[near] >= STEADY_CELLS
            if cluster >= hiding:
                continue
            lobe, below, above = (
                LOBE_BINS + (mean[k] > STRONG_RATIO) + (mean[k] > STRONG_RATIO**2),
                0.0,
                0.0,
            )
            for step in range(lobe + 1, lobe + SIDE_BINS + 1):
                below, above = below + ratios[k - step], above + ratios[k + step]
            beside = min((below + above) / 2, MAX_SIDE_RATIO * min(below, above))
            for n in range(k - lobe, k + lobe + 1):
                ratios[n] = beside / SIDE_BINS
