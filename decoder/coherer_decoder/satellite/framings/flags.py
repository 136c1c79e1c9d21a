"""Find where HDLC frames start and end, from the runs of flags around them.

Evidence is the log of how much likelier the soft bits are as flags than as random bits. A clean
flag gives 5.5, and noise gives x or more with a chance under e^-x at any scale of the LLRs.
"""

from typing import NamedTuple

import numpy as np

from coherer_core.kernels import Array
from coherer_dsp.hdlc import FLAG, FLAG_BITS

MIN_EVIDENCE = 3.0  # at each end: a lone flag with one doubtful error
# An end is tried if it has at most this much less evidence than the best one near it.
MARGIN, NEAR_BITS = 2.5, 3 * FLAG_BITS
SURE_LLR = 10.0  # a flag with no bit weaker than this cannot be part of a frame


class Boundaries(NamedTuple):
    places: Array  # the first bit of a frame, or the one after its last
    evidence: Array
    shortfall: Array  # from the evidence of the best boundary nearby


def hard(bits: Array) -> Array:
    """Whether a flag starts at each bit."""
    return np.asarray(np.convolve(bits, np.uint8(1) << np.arange(8, dtype=np.uint8))[7:] == FLAG)


def _evidence(llr: Array) -> Array:
    """For a flag that starts at each bit."""
    as_one = np.float32(np.log(2)) - np.log1p(np.exp(-llr))
    return np.asarray(np.convolve(as_one, np.ones(8, np.float32), "valid") - llr[:-7] - llr[7:])


def _after_runs(flags: Array) -> Boundaries:
    """The ends of the best runs of flags, by the cumulative sum (CUSUM) at each of 8 phases."""
    by_phase = np.pad(flags, (FLAG_BITS, -len(flags) % FLAG_BITS)).reshape(-1, FLAG_BITS)
    sums = np.cumsum(by_phase, axis=0, dtype=float)
    runs = (sums[1:] - np.minimum.accumulate(sums[:-1])).ravel()[: len(flags)]
    last_flags = np.flatnonzero(runs >= MIN_EVIDENCE)
    near = np.clip(last_flags[:, None] + np.arange(-NEAR_BITS, NEAR_BITS + 1), 0, len(runs) - 1)
    shortfall = runs[near].max(axis=1) - runs[last_flags]
    kept = shortfall <= MARGIN
    return Boundaries(last_flags[kept] + FLAG_BITS, runs[last_flags[kept]], shortfall[kept])


def boundaries(llr: Array) -> tuple[Boundaries, Boundaries]:
    """The likely starts of frames and their likely ends, each in order."""
    flags = _evidence(llr)
    places, evidence, shortfall = (values[::-1] for values in _after_runs(flags[::-1]))
    return _after_runs(flags), Boundaries(len(llr) - places, evidence, shortfall)


def sure(llr: Array, is_flag: Array) -> Array:
    """Where those flags start that no likely error could have made."""
    places = np.flatnonzero(is_flag[:-7])
    return places[np.abs(llr[places[:, None] + np.arange(FLAG_BITS)]).min(axis=1) > SURE_LLR]
