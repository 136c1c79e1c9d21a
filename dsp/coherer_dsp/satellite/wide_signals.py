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
MIN_SEGMENT_EXCESS = 1.5  # One segment is noisier than the mean, and needs this much.
WIDEST_HZ = 72e3  # 57,600 baud with its skirts
FLOOR_HZ = 150e3  # A wider hump is taken for the shape of the passband.
FLAT_SHARE = 0.9  # Beyond this share of the band, the radio's filter hides the floor.


def wide_signals_hz(spectra: Array, rate_hz: float) -> list[float]:
    """Return the offset of each wide signal in the FFTs of some segments of a period.

    The segments' mean shows a weak signal. Each is also tested alone, since a fast burst is short.
    """
    bins = spectra.shape[1]
    size = max(round(GROUP_HZ / rate_hz * bins), 1)
    group_hz, count = size * rate_hz / bins, int(FLAT_SHARE * bins / 2) // size
    halves = spectra[:, -count * size :], spectra[:, : count * size]
    parts = (half.view(np.float32).reshape(len(spectra), count, -1) for half in halves)
    levels = np.nan_to_num(np.hstack([np.einsum("sgb,sgb->sg", part, part) for part in parts]))

    def groups(width_hz: float) -> int:
        return round(width_hz / group_hz) | 1

    mean = levels.mean(axis=0)
    floor = ndimage.grey_opening(ndimage.uniform_filter1d(mean, 3), groups(FLOOR_HZ))
    rows = np.maximum(np.vstack([mean, levels]) - floor, 0)
    # The median of three neighbours smooths the noise, and leaves a narrow signal narrow.
    below, at, above = rows[:, :-2], rows[:, 1:-1], rows[:, 2:]
    rows[:, 1:-1] = np.clip(at, np.minimum(below, above), np.maximum(below, above))
    plateaus = ndimage.minimum_filter1d(rows, groups(PLATEAU_HZ), mode="constant")
    plateaus[1:] *= plateaus[1:] > MIN_SEGMENT_EXCESS * floor
    plateaus *= plateaus > MIN_EXCESS * floor
    if not (is_used := plateaus.any(axis=1)).any():
        return []
    rows, plateaus = rows[is_used], plateaus[is_used]
    plateaus *= plateaus > PEAK_SHARE * ndimage.maximum_filter1d(rows, groups(WIDEST_HZ / 2))
    plateau, best_rows = plateaus.max(axis=0), plateaus.argmax(axis=0)
    offsets_hz = []
    while plateau.any():
        best, reach = int(plateau.argmax()), groups(WIDEST_HZ) // 2
        # The signal reaches to where its power has fallen well under the plateau's.
        outside = np.flatnonzero(np.pad(rows[best_rows[best]], 1) < plateau[best] / 2) - 1
        low, high = outside[outside < best].max(), outside[outside > best].min()
        offsets_hz.append(float((low + high + 1) / 2 - count) * group_hz)
        plateau[max(min(low, best - reach), 0) : max(high, best + reach)] = 0
    return offsets_hz
