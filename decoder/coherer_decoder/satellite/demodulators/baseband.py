"""Mix, filter, resample and interpolate a span's samples."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import scipy.fft
from scipy.ndimage import uniform_filter1d

from coherer_core.kernels import Array, kernel
from coherer_dsp.satellite.downlink import RATE_HZ

TINY = 1e-12  # Added to a power that is normally near 1, it prevents division by 0 in silence.
STEPS_IN_WIDTH = 9  # More steps in the width of a local mean are smoother, and slower.
GUARD_SAMPLES = 512  # This much silence keeps an FFT filter from wrapping the end to the start.


def normalised(samples: Array) -> Array:
    """Return a copy whose largest component is 1, unless all are 0. NaN and infinity become 0."""
    parts = np.ascontiguousarray(samples).view(np.float32)
    peak = float(np.abs(parts).max(initial=0))
    if not np.isfinite(peak):
        parts = np.where(np.isfinite(parts), parts, np.float32(0))
        peak = float(np.abs(parts).max(initial=0))
    return (parts / np.float32(max(peak, 1e-30))).view(samples.dtype)


def power(samples: Array) -> Array:
    return samples.real**2 + samples.imag**2 if samples.dtype.kind == "c" else samples**2


def phasors(cycles: Array) -> Array:
    """Return exp(2πj cycles), as complex64."""
    radians = (cycles - np.rint(cycles)).astype(np.float32) * np.float32(2 * np.pi)
    turned = np.empty(len(radians), np.complex64)
    turned.real, turned.imag = np.cos(radians), np.sin(radians)
    return turned


def moving_mean(values: Array, width: float) -> Array:
    """Return the mean over the odd count of values nearest `width`, with zeros beyond the ends."""
    return uniform_filter1d(values, int(width) | 1, mode="constant")


def smoothed(values: Array, width: float) -> Array:
    """Return the mean under a triangle that is `width` values wide at half its height."""
    return moving_mean(moving_mean(values, width), width)


def block_sums(values: Array, size: int) -> Array:
    """Return the sum of each block of `size` values. The last block may be short."""
    return np.add.reduceat(values, np.arange(0, len(values), size))


def local_mean(values: Array, width: float, weights: Array | None = None) -> Array:
    """Return a mean like `smoothed`'s, but in steps, which is faster, and unbiased at the ends."""
    step = max(int(width / STEPS_IN_WIDTH), 1)
    if weights is None:
        counts = np.full(-(-len(values) // step), step, np.float32)
        counts[-1] -= -len(values) % step
    else:
        values, counts = values * weights, block_sums(weights, step)
    total = smoothed(block_sums(values, step), width / step)
    means = total / np.maximum(smoothed(counts, width / step), np.float32(TINY))
    return np.repeat(means, step)[: len(values)]


def adaptive_mean(values: Array, widths: Sequence[int], trial: int) -> Array:
    """Return the mean that `smoothed` gives, over whichever of the odd `widths` suits each place.

    A wide mean averages more noise, and a narrow one follows a jump. Leave-one-out cross-validation
    weights each width by how well it predicts the `trial` values nearby.
    """
    means = np.array([smoothed(values, width) for width in widths])
    if len(widths) == 1:
        return means[0]
    left_out = np.array([[width / (width - 1)] for width in widths], np.float32)
    losses = smoothed(power((values - means) * left_out), trial)
    least = np.maximum(losses.min(axis=0), np.float32(TINY))
    shares = np.exp(np.clip(trial * (1 - losses / least), -30, 0))
    return (shares * means).sum(axis=0) / shares.sum(axis=0)


def levelled(samples: Array, width: float) -> Array:
    """Return the samples scaled to a mean power of 1 over each `width` samples, as by an AGC."""
    return samples / np.sqrt(np.maximum(local_mean(power(samples), width), np.float32(TINY)))


class Baseband(NamedTuple):
    """A part of a span's band. Sample k was taken k / rate_hz seconds into the span."""

    samples: Array
    rate_hz: float
    centre_hz: float  # the frequency in the span that was shifted to 0


def resampled(
    samples: Array, rate_hz: float, response: Callable[[Array], Array], centre_hz: float = 0.0
) -> Baseband:
    """Shift `centre_hz` to 0, filter with a gain of `response(hz)`, and resample, all by FFT.

    The rate is `rate_hz` or a little more, and the centre is the nearest bin's. Real samples stay
    real if the centre is 0. Otherwise their positive frequencies are kept.
    """
    size = scipy.fft.next_fast_len(len(samples) + GUARD_SAMPLES, real=True)
    new_size = scipy.fft.next_fast_len(int(np.ceil(size * rate_hz / RATE_HZ)), real=True)
    bin_hz, kept = RATE_HZ / size, len(samples) * new_size // size
    real = samples.dtype.kind == "f"
    spectrum = (scipy.fft.rfft if real else scipy.fft.fft)(samples, size, norm="forward")
    if real and not centre_hz:
        spectrum = spectrum[: new_size // 2 + 1]
        spectrum *= response(np.arange(len(spectrum), dtype=np.float32) * np.float32(bin_hz))
        moved = scipy.fft.irfft(spectrum, new_size, norm="forward")
        return Baseband(moved[:kept], new_size * bin_hz, 0.0)
    centre, half = round(centre_hz / bin_hz), (min(size, new_size) - 1) // 2
    low, high = -half, half + 1
    if real:
        low, high = max(low, -centre), min(high, len(spectrum) - centre)
    bins = np.arange(low, high)
    gains = response(bins.astype(np.float32) * np.float32(bin_hz))
    shifted = np.zeros(new_size, np.complex64)
    shifted[bins] = spectrum.take(bins + centre, mode="wrap") * gains
    moved = scipy.fft.ifft(shifted, norm="forward", overwrite_x=True)
    return Baseband(moved[:kept], new_size * bin_hz, centre * bin_hz)


def filtered(samples: Array, rate_hz: float, response: Callable[[Array], Array]) -> Array:
    """Return complex samples after a filter with a gain of `response(hz)`."""
    size = scipy.fft.next_fast_len(len(samples) + GUARD_SAMPLES, real=True)
    spectrum = scipy.fft.fft(samples, size)
    spectrum *= response(scipy.fft.fftfreq(size, 1 / rate_hz).astype(np.float32))
    return scipy.fft.ifft(spectrum, overwrite_x=True)[: len(samples)]


def low_pass(hz: Array, edge_hz: float, slope_hz: float) -> Array:
    """Return the gains of a root raised cosine that is at half power at `edge_hz`.

    The gain falls from 1 to 0 over a width of `slope_hz`.
    """
    fallen = np.clip((np.abs(hz) - np.float32(edge_hz)) / np.float32(slope_hz) + 0.5, 0, 1)
    return np.cos(np.float32(np.pi / 2) * fallen)


@kernel
def _interpolate(samples: Array, places: Array, values: Array) -> None:
    """Interpolate by Lagrange's cubic. A row of `samples` or `values` is one sample's parts."""
    for k in range(len(places)):
        if not 1 <= places[k] < len(samples) - 2:
            continue
        at = int(places[k])
        x = places[k] - at
        outer, inner = x * (x - 1) / 6, (x + 1) * (x - 2) / 2
        for part in range(samples.shape[1]):
            values[k, part] = outer * (
                (x + 1) * samples[at + 2, part] - (x - 2) * samples[at - 1, part]
            ) + inner * ((x - 1) * samples[at, part] - x * samples[at + 1, part])


def interpolated(samples: Array, places: Array) -> Array:
    """Return float32 or complex64 samples at fractional indices, and 0 at and beyond the ends.

    The signal should fill no more than half of the band that the samples can hold.
    """
    parts = samples.itemsize // 4
    values = np.zeros(len(places), samples.dtype)
    _interpolate(
        np.ascontiguousarray(samples).view(np.float32).reshape(-1, parts),
        np.ascontiguousarray(places, np.float64),
        values.view(np.float32).reshape(-1, parts),
    )
    return values
