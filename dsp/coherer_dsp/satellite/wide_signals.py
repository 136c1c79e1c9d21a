"""Find the signals in the survey's spectrum that are too wide for an ordinary channel."""

import numpy as np
from scipy import ndimage

from coherer_core.kernels import Array

GROUP_HZ = 2400.0  # The spectrum is averaged in groups this wide, which leaves 10% of noise.
# A wide signal has a plateau this wide. That of 38,400 baud is 27 kHz, and of 19,200 baud 14 to 21.
PLATEAU_HZ = 21e3
# The plateau must have this share of the peak's power, which a narrow signal's skirts do not,
PEAK_SHARE = 0.2
MIN_EXCESS = 0.35  # and this share of the noise's power. Less opens channels for noise.
WIDEST_HZ = 72e3  # 57,600 baud with its skirts
FLOOR_HZ = 150e3  # A wider hump is taken for the shape of the passband.
FLAT_SHARE = 0.9  # Beyond this share of the band, the radio's filter hides the floor.


def wide_signals_hz(powers: Array, rate_hz: float) -> list[float]:
    """Return the offset of each wide signal in a spectrum whose middle bin is at 0 Hz."""
    size = max(round(GROUP_HZ / rate_hz * len(powers)), 1)
    group_hz, first = size * rate_hz / len(powers), round((1 - FLAT_SHARE) / 2 * len(powers))
    count = (len(powers) - 2 * first) // size
    levels = powers[first : first + count * size].reshape(count, size).mean(axis=1)

    def groups(width_hz: float) -> int:
        return round(width_hz / group_hz) | 1

    floor = ndimage.grey_opening(ndimage.uniform_filter1d(levels, 3), groups(FLOOR_HZ))
    excess = np.maximum(levels - floor, 0)
    plateau = ndimage.minimum_filter1d(excess, groups(PLATEAU_HZ), mode="constant")
    peaks = ndimage.maximum_filter1d(excess, groups(WIDEST_HZ / 2))
    plateau *= (plateau > MIN_EXCESS * floor) & (plateau > PEAK_SHARE * peaks)
    offsets_hz = []
    while plateau.any():
        best, reach = int(plateau.argmax()), groups(WIDEST_HZ) // 2
        # The signal reaches to where its power has fallen well under the plateau's.
        outside = np.flatnonzero(np.pad(excess, 1) < plateau[best] / 2) - 1
        low, high = outside[outside < best].max(), outside[outside > best].min()
        middle = first + ((low + high) / 2 + 0.5) * size
        offsets_hz.append(float(middle / len(powers) - 0.5) * rate_hz)
        plateau[max(min(low, best - reach), 0) : max(high, best + reach)] = 0
    return offsets_hz
