"""Each effort's detection thresholds. Lower values detect more, and give more false alarms."""

import math
from typing import NamedTuple

import numpy as np

from coherer_core.kernels import Array


class Thresholds(NamedTuple):
    """The least values that a burst must have, to get a frame."""

    # For detection by magnitude:
    pulse_to_noise: float  # preamble pulses over the noise floor
    pulse_to_quiet: float  # preamble pulses over the quiet chips between them
    data_to_noise: float  # the data's mean magnitude over the noise floor
    head_snr_db: float  # of the preamble and the first 8 bits
    snr_db: float  # of the whole burst
    overlapped_snr_db: float  # a head SNR that suffices, as another burst may overlap the rest
    # For coherent detection in the residual, which an infinite `power_to_noise` turns off:
    power_to_noise: float  # the clipped power of a window of 54 µs, over the noise's
    line_to_power: float  # the carrier's spectral line over that power. Noise gives about 6.
    coherent_snr_db: float


# The least effort comes first. No threshold rises from one effort to the next.
EFFORTS = {
    "fast": Thresholds(2.3, 1.8, 1.75, 7.0, 7.0, math.inf, math.inf, math.inf, math.inf),
    "balanced": Thresholds(2.3, 1.6, 1.6, 6.0, 6.5, 10.0, 1.4, 18.0, 2.0),
    "max": Thresholds(2.0, 1.6, 1.4, 6.0, 6.0, 10.0, 1.2, 16.0, 1.0),
}
# A fast stream is filtered, which takes most of the CPU, so `fast` can afford weaker frames there.
FILTERED_EFFORTS = EFFORTS | {"fast": EFFORTS["fast"]._replace(data_to_noise=1.6, head_snr_db=6.5)}


def threshold_table(filtered: bool) -> Array:
    """Return each effort's thresholds as a record for the kernels, with the least effort first.

    A detector is given the records up to its own effort. It detects by the last record, and marks
    each frame with the first effort whose thresholds the burst also passes.
    """
    efforts = list((FILTERED_EFFORTS if filtered else EFFORTS).values())
    return np.array(efforts, [(name, "f8") for name in Thresholds._fields])
