"""Find the strong bursts in a receiver's audio, as a squelch does.

Loudness does not show a burst, since an FM receiver is loudest with no signal. But a signal's
spectrum is less flat than that of the noise beside it. Where a narrow audio filter hides that
difference, tones still show by their steady envelope.
"""

import numpy as np
import scipy.fft
from scipy import ndimage

from coherer_core.kernels import Array
from coherer_decoder.satellite.demodulators import baseband as bb

BLOCK_SAMPLES = 256  # The shortest packet at 9,600 baud fills three blocks.
SMOOTHING_BLOCKS = 3
FLOOR = 1e-4  # Bins count as no weaker than this share of the mean.
NOISE_SHARE = 0.15  # At least this share of a span is taken to be noise.
# A burst's spectrum is less flat than the noise's by this many nats. Less finds weaker bursts, and
# takes more coloured noise for one.
MIN_CONTRAST = 0.6
TONE_BINS = slice(2, 34)  # from 375 to 6,200 Hz
# The envelope's kurtosis is 2 for noise, 1 for tones, and 1.36 if one is 6 dB louder.
ENVELOPE_BLOCKS, MAX_TONE_KURTOSIS = 15, 1.45
MIN_GAP_BLOCKS = 7  # A shorter gap is bridged.
PEAK_QUANTILE = 0.99


def _peakedness(powers: Array) -> Array:
    """Return the logarithm of each row's arithmetic mean over its geometric mean."""
    means = powers.mean(axis=1, keepdims=True) + np.float32(bb.TINY)
    ratios = -np.log(powers / means + np.float32(FLOOR)).mean(axis=1)
    return np.where(means[:, 0] > 10 * bb.TINY, ratios, 0)


def _stands_out(spectra: Array) -> Array:
    """Return whether each block's spectrum is unlike the noise's, which is that of the flattest."""
    powers = bb.power(2 * spectra[:, 1:-1] - spectra[:, :-2] - spectra[:, 2:])  # a Hann window
    flattest = np.argsort(_peakedness(powers))[: int(NOISE_SHARE * len(powers)) + 1]
    noise = powers[flattest].mean(axis=0)
    powers += np.float32(FLOOR) * powers.mean(axis=1, keepdims=True)
    whitened = powers / (noise + np.float32(FLOOR * noise.mean() + bb.TINY))
    peakedness = ndimage.median_filter(_peakedness(whitened), SMOOTHING_BLOCKS)
    return np.asarray(peakedness > np.euler_gamma + MIN_CONTRAST)


def _holds_tones(spectra: Array) -> Array:
    powers = bb.power(scipy.fft.ifft(spectra[:, TONE_BINS])).astype(float)
    box = np.full(ENVELOPE_BLOCKS, 1 / ENVELOPE_BLOCKS)
    mean, square = (np.convolve(p.mean(axis=1), box, "valid") for p in (powers, powers**2))
    return np.convolve(square + bb.TINY**2 < MAX_TONE_KURTOSIS * mean**2, box) > 0


def find_bursts(audio: Array) -> list[slice]:
    """Return the samples of each strong burst, in order."""
    count = len(audio) // BLOCK_SAMPLES
    if count < ENVELOPE_BLOCKS:
        return []
    blocks = bb.normalised(audio[: count * BLOCK_SAMPLES]).reshape(count, BLOCK_SAMPLES)
    spectra = scipy.fft.rfft(blocks)
    is_signal = _stands_out(spectra) | _holds_tones(spectra)
    is_signal |= ndimage.binary_closing(is_signal, np.ones(MIN_GAP_BLOCKS))
    edges = np.flatnonzero(np.diff(is_signal, prepend=False, append=False)).reshape(-1, 2)
    return [
        slice(int(first) * BLOCK_SAMPLES, int(end) * BLOCK_SAMPLES)
        for first, end in edges
        if end - first >= SMOOTHING_BLOCKS - 1
    ]


def isolated(audio: Array, burst: slice) -> tuple[Array, int]:
    """Return a burst with a margin, and its first sample. Noise is clipped to the burst's peaks."""
    low, high = np.quantile(audio[burst], [1 - PEAK_QUANTILE, PEAK_QUANTILE])
    first = max(burst.start - 2 * BLOCK_SAMPLES, 0)
    excerpt = audio[first : burst.stop + 2 * BLOCK_SAMPLES]
    return np.clip(excerpt, np.float32(low), np.float32(high)), first
