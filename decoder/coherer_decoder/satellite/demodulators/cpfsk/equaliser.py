"""Undo the twist of AFSK's tones: pre-emphasis, de-emphasis and a receiver's audio filter.

The taps force the error to be uncorrelated with the decided waveform (zero forcing). Least squares
would also narrow the band to shut out noise, which the trellis's correlations do already.
"""

import numpy as np

from coherer_core.kernels import Array
from coherer_decoder.satellite.demodulators.baseband import TINY, phasors, smoothed
from coherer_decoder.satellite.demodulators.cpfsk.detector import Detection
from coherer_decoder.satellite.demodulators.cpfsk.waveform import (
    BLOCK_SYMBOLS,
    FskSignal,
    block_powers,
)

# The taps' delays, in samples, of which a symbol has about four. More taps fit a more complex
# response, and learn more noise.
LAGS = (-2, 0, 2)
MAX_BLOCKS = 128  # Training on more blocks fits better, and costs more CPU.
LOADING = 0.01  # More diagonal loading holds poorly determined taps nearer to no filtering.
REFERENCE_SYMBOLS = 7  # More symbols give a cleaner phase, if the transmitter's phase is steady.


def _remodulated(detection: Detection, blocks: Array) -> Array:
    """Return the decided waveform in `blocks`, with the phase that was received."""
    patterns = detection.path.patterns.reshape(-1, BLOCK_SYMBOLS)[blocks]
    cycles = detection.cycles[blocks[:, None], :, patterns]
    starts = np.cumsum(detection.rotations(), dtype=np.float64) - detection.rotations()
    starts += np.angle(smoothed(detection.residuals(), REFERENCE_SYMBOLS)) / (2 * np.pi)
    cycles = cycles[:, :, :-1] + starts.reshape(-1, BLOCK_SYMBOLS, 1)[blocks]
    return phasors(cycles.ravel()).reshape(len(blocks), -1)


def equalised(detection: Detection) -> FskSignal:
    """Return the signal after one equaliser, since the twist does not change within a span."""
    blocks = np.argsort(detection.reliability.presence)[-MAX_BLOCKS:]
    samples = detection.samples[blocks]
    weights = detection.reliability.presence[blocks, None]
    received = samples.reshape(len(blocks), -1) / np.sqrt(block_powers(samples))[:, None]
    sent, reach = _remodulated(detection, blocks), max(LAGS)

    def lagged(rows: Array) -> Array:
        return np.stack(
            [rows[:, reach - lag : rows.shape[1] - reach - lag].ravel() for lag in LAGS]
        )

    references, middle = lagged(sent * weights).conj(), LAGS.index(0)
    cross, wanted = references @ lagged(received).T, references @ lagged(sent)[middle]
    cross, wanted = cross / (abs(cross[middle, middle]) + TINY), wanted / (wanted[middle] + TINY)
    loading = LOADING * np.eye(len(LAGS))
    taps = np.linalg.lstsq(cross + loading, wanted + loading[middle])[0]
    taps = (taps / (np.linalg.norm(taps) + TINY)).astype(np.complex64)
    signal = detection.signal
    filtered = taps @ np.stack([np.roll(signal.samples, lag) for lag in LAGS])
    return signal._replace(baseband=signal.baseband._replace(samples=filtered))
