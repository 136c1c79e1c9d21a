"""What each effort asks of a burst. Lower values detect more, and give more false alarms."""

import math
from typing import NamedTuple


class Thresholds(NamedTuple):
    # By magnitude:
    pulse_to_noise: float  # preamble pulses over the noise floor
    pulse_to_quiet: float  # preamble pulses over the quiet chips between them
    data_to_noise: float  # the data's mean magnitude over the noise floor
    head_snr_db: float  # of the preamble and the first 8 bits
    snr_db: float
    overlapped_snr_db: float  # a head SNR this high is enough: another burst may overlap the rest
    # Coherently, in what is left. An infinite threshold turns this search off.
    power_to_noise: float  # the clipped power of 54 µs
    line_to_power: float  # the carrier's spectral line over that power. Noise gives about 6.
    coherent_snr_db: float


EFFORTS = {
    "fast": Thresholds(2.3, 1.9, 1.6, 8.0, 8.0, math.inf, math.inf, math.inf, math.inf),
    "balanced": Thresholds(2.0, 1.6, 1.4, 6.0, 6.0, 9.0, 1.4, 16.0, 2.0),
    "max": Thresholds(1.9, 1.6, 1.4, 5.5, 5.0, 8.5, 1.2, 11.0, 2.0),
}
# In a decimated stream the filter takes most of the CPU, so `fast` can afford weaker frames.
DECIMATED_EFFORTS = EFFORTS | {"fast": EFFORTS["fast"]._replace(head_snr_db=7.0, snr_db=7.0)}
