"""Tell slow data from a carrier. In a cell's spectrum, both are lines."""

import numpy as np
from scipy import fft, ndimage

from coherer_core.kernels import Array
from coherer_dsp.satellite.downlink import RATE_HZ

# A line's sidebands are measured over this many cells. More would smear a drifting carrier.
SIDEBAND_CELLS = 24
LINE_HZ = 90.0  # A carrier lies within a band this wide, which is sought within a bin to each side.
# Slow data has more power at the first distances from its line than at the second.
SIDEBANDS_HZ, BEYOND_HZ = (45.0, 130.0), (200.0, 340.0)
MIN_SIDEBAND_NATS = 0.7  # This is 3 standard deviations of noise.
MIN_SIDEBAND_SHARE = 0.01  # of the line's density. A strong carrier's own skirts have less.


def keyed_lines(samples: Array, lines_hz: Array) -> Array:
    """Return whether each of some lines in a cell's spectrum has the sidebands of slow data."""
    powers = np.square(abs(fft.fft(samples * np.hanning(len(samples)).astype(np.float32)))) + 1e-30
    bin_hz = RATE_HZ / len(samples)

    def around(centres: Array, low_hz: float, high_hz: float) -> Array:
        side = np.arange(round(low_hz / bin_hz), round(high_hz / bin_hz))
        return powers.take(centres[:, None] + np.concatenate([-side[::-1], side]), mode="wrap")

    centres = np.rint(lines_hz / bin_hz).astype(int)
    near = ndimage.gaussian_filter1d(around(centres, 0, 2 * LINE_HZ), LINE_HZ / 4 / bin_hz)
    centres += near.argmax(axis=1) - near.shape[1] // 2
    sidebands, beyond = (
        np.log(around(centres, *hz)).mean(axis=1) for hz in (SIDEBANDS_HZ, BEYOND_HZ)
    )
    is_own = sidebands > np.log(MIN_SIDEBAND_SHARE * near.max(axis=1))
    return np.asarray(is_own & (sidebands - beyond > MIN_SIDEBAND_NATS))
