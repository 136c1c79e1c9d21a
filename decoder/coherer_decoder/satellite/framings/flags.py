"""Find where HDLC packets start and end, from the runs of flags around them.

*Evidence* is the log of how much likelier the soft bits are as flags than as random bits. A clean
flag gives 5.5. At any scale of the LLRs, noise gives x or more with a probability under e^-x.
"""

from typing import NamedTuple

import numpy as np

from coherer_core.kernels import Array
from coherer_dsp.hdlc import FLAG, FLAG_BITS

MIN_EVIDENCE = 3.0  # Each end of a packet needs this, which is a lone flag with one doubtful error.
# A boundary is tried if its evidence is within this margin of the best boundary near it.
MARGIN, NEAR_BITS = 2.5, 3 * FLAG_BITS
SURE_LLR = 10.0  # A flag with no bit weaker than this cannot be a packet's data with errors.


class Boundaries(NamedTuple):
    places: Array  # the first bit of a packet, or the bit after its last
    evidence: Array
    shortfall: Array  # how far the evidence is below that of the best boundary nearby


def hard_flags(bits: Array) -> Array:
    """Return whether a flag starts at each of the hard bits."""
    return np.asarray(np.convolve(bits, np.uint8(1) << np.arange(8, dtype=np.uint8))[7:] == FLAG)


def _evidence(llr: Array) -> Array:
    """Return the evidence that a flag starts at each bit."""
    as_one = np.float32(np.log(2)) - np.log1p(np.exp(-llr))
    return np.asarray(np.convolve(as_one, np.ones(8, np.float32), "valid") - llr[:-7] - llr[7:])


def _after_runs(flags: Array) -> Boundaries:
    """Return the ends of the best runs of flags, by a CUSUM at each of the 8 phases."""
    by_phase = np.pad(flags, (FLAG_BITS, -len(flags) % FLAG_BITS)).reshape(-1, FLAG_BITS)
    sums = np.cumsum(by_phase, axis=0, dtype=float)
    runs = (sums[1:] - np.minimum.accumulate(sums[:-1])).ravel()[: len(flags)]
    last_flags = np.flatnonzero(runs >= MIN_EVIDENCE)
    near = np.clip(last_flags[:, None] + np.arange(-NEAR_BITS, NEAR_BITS + 1), 0, len(runs) - 1)
    shortfall = runs[near].max(axis=1) - runs[last_flags]
    kept = shortfall <= MARGIN
    return Boundaries(last_flags[kept] + FLAG_BITS, runs[last_flags[kept]], shortfall[kept])


def boundaries(llr: Array) -> tuple[Boundaries, Boundaries]:
    """Return the likely starts of packets and their likely ends, each in order."""
    flags = _evidence(llr)
    places, evidence, shortfall = (values[::-1] for values in _after_runs(flags[::-1]))
    return _after_runs(flags), Boundaries(len(llr) - places, evidence, shortfall)


def certain_flags(llr: Array, is_flag: Array) -> Array:
    """Return the starts of the flags that no likely error could have made."""
    places = np.flatnonzero(is_flag[:-7])
    return places[np.abs(llr[places[:, None] + np.arange(FLAG_BITS)]).min(axis=1) > SURE_LLR]
