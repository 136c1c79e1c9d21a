"""Undo the twist of AFSK's tones: pre-emphasis, de-emphasis and a receiver's audio filter.

The taps force the error to be uncorrelated with the decided waveform (zero forcing). Least squares
would also narrow the band to shut out noise, which the trellis's correlations do already.
"""

import numpy as np

from coherer_core.kernels import Array
from coherer_decoder.satellite.demodulators.baseband import TINY, phasors, smoothed
from coherer_decoder.satellite.demodulators.cpfsk.detector import Detection
from coherer_decoder.satellite.demodulators.cpfsk.waveform import BLOCK, Signal, levels

LAGS = (-2, 0, 2)  # in samples, of about four a symbol. More taps fit more, and learn more noise.
MAX_BLOCKS = 128  # to learn from
LOADING = 0.01  # more holds the taps nearer to no filter, where the data do not show them
REFERENCE_SYMBOLS = 7  # more give a cleaner phase, if the transmitter's is steady


def _remodulated(detection: Detection, blocks: Array) -> Array:
    """The decided waveform in `blocks`, with the phase that was received."""
    patterns = detection.path.patterns.reshape(-1, BLOCK)[blocks]
    cycles = detection.cycles[blocks[:, None], :, patterns]
    starts = np.cumsum(detection.rotations(), dtype=np.float64) - detection.rotations()
    starts += np.angle(smoothed(detection.residuals(), REFERENCE_SYMBOLS)) / (2 * np.pi)
    cycles = cycles[:, :, :-1] + starts.reshape(-1, BLOCK, 1)[blocks]
    return phasors(cycles.ravel()).reshape(len(blocks), -1)


def equalised(detection: Detection) -> Signal:
    """One filter serves the whole span, since a station and a satellite do not change in it."""
    blocks = np.argsort(detection.reliability.presence)[-MAX_BLOCKS:]
    samples = detection.samples[blocks]
    weights = detection.reliability.presence[blocks, None]
    received = samples.reshape(len(blocks), -1) / np.sqrt(levels(samples))[:, None]
    sent, reach = _remodulated(detection, blocks), max(LAGS)

    def lagged(rows: Array) -> Array:
        return np.stack(
            [rows[:, reach - lag : rows.shape[1] - reach - lag].ravel() for lag in LAGS]
        )

    probes, middle = lagged(sent * weights).conj(), LAGS.index(0)
    cross, wanted = probes @ lagged(received).T, probes @ lagged(sent)[middle]
    cross, wanted = cross / (abs(cross[middle, middle]) + TINY), wanted / (wanted[middle] + TINY)
    loading = LOADING * np.eye(len(LAGS))
    taps = np.linalg.lstsq(cross + loading, wanted + loading[middle])[0]
    taps = (taps / (np.linalg.norm(taps) + TINY)).astype(np.complex64)
    signal = detection.signal
    filtered = taps @ np.stack([np.roll(signal.samples, lag) for lag in LAGS])
    return signal._replace(baseband=signal.baseband._replace(samples=filtered))
