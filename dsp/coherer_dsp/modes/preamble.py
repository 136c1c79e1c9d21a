"""Preamble correlation and thresholding. These loops see many samples, so each one vectorises.

The stream is searched in chunks, whose arrays stay in the processor's cache. Lengths here count
samples of the magnitude, after any decimation.
"""

from typing import NamedTuple

import numpy as np

from coherer_core.frames.samples import unpack_samples
from coherer_core.frames.signal import SampleFormat
from coherer_core.kernels import Array, Number, Record, kernel, trailing_zeros
from coherer_dsp.modes import segments
from coherer_dsp.modes.segments import SEGMENT
from coherer_dsp.modes.waveform import Waveform

CHUNK = 4096  # samples that share one estimate of the noise floor
MARGIN = 16  # samples on each side of a chunk that are searched for a higher correlation peak
EARLY = 2  # Chunks begin this early, since a burst at the stream's sample 0 may peak before it.
LOAD_STEP = 64  # Magnitudes are taken in multiples of this many, which fill a vector loop.
MAX_SUMMED = 10  # samples in a chip at 20 Msps. A faster stream is decimated first.
# Frames lie further apart than this, and the decoder moves a frame by much less than half of it.
# So no two frames can give the same message, even if one is decoded an hour after the other.
SPACING_CHIPS = 2.4
MAX_FRACTION = 0.999  # A frame's `fraction` must stay under 1 when it is rounded to a float32.


class Workspace(NamedTuple):
    """The arrays for searching one chunk."""

    i: Array
    q: Array
    magnitude: Array
    levels: Array  # the mean magnitude of each segment, from sample MARGIN
    data_levels: Array  # the level of the data of a burst that would start in each segment
    # The next five describe a preamble that would start at each sample.
    pulses_on_sample: Array  # the mean level of its pulses
    pulses_between: Array  # the same, if it starts half a sample later
    quiet: Array  # the mean level between its pulses
    score: Array
    candidates: Array  # 1 where it passes the thresholds
    peaks: Array  # the candidates whose score is the highest nearby
    last_noise: Array  # one number: the previous chunk's noise floor


class Chunk(NamedTuple):
    """A chunk whose segments have been measured."""

    raw: Array
    sample_format: int
    origin: int  # the sample of `raw` that is the chunk's first
    starts: int  # how many are searched, from sample MARGIN
    loaded: int  # The workspace has the I, Q and magnitude of this many samples: all, or none.


def new_workspace(input_samples: int, magnitude_samples: int) -> Workspace:
    i, q = np.zeros(input_samples, np.float32), np.zeros(input_samples, np.float32)
    magnitude, on_sample, between, quiet, score = np.zeros((5, magnitude_samples), np.float32)
    levels = np.zeros((magnitude_samples - MARGIN) // SEGMENT, np.float32)
    data_levels = np.zeros(CHUNK // SEGMENT, np.float32)
    candidates, last_noise = np.zeros(CHUNK + 2 * MARGIN, np.uint8), np.zeros(1, np.float32)
    peaks = np.zeros(CHUNK, np.int32)
    return Workspace(
        i,
        q,
        magnitude,
        levels,
        data_levels,
        on_sample,
        between,
        quiet,
        score,
        candidates,
        peaks,
        last_noise,
    )


@kernel
def magnitudes(i: Array, q: Array, wave: Waveform, out: Array) -> None:
    """Filter and decimate `i` and `q` in place, and fill `out` with their magnitudes."""
    if wave.summed == 2 and wave.decimation == 1:  # This case of the next loop vectorises.
        for values in (i, q):
            for n in range(len(out)):
                values[n] = (values[n] + values[n + 1]) * np.float32(0.5)
    elif wave.summed > 1:  # A stream that is not filtered is not decimated either.
        summed, step, scale = wave.summed, wave.decimation, np.float32(1 / wave.summed)
        for n in range(len(out)):
            first, real, imag = np.uint64(n * step), np.float32(0), np.float32(0)
            for k in range(MAX_SUMMED):  # A constant bound lets the compiler unroll the loop.
                if k >= summed:
                    break
                real += i[first + np.uint64(k)]
                imag += q[first + np.uint64(k)]
            i[n], q[n] = real * scale, imag * scale
    for n in range(len(out)):
        out[n] = np.sqrt(i[n] * i[n] + q[n] * q[n])


@kernel
def mean(values: Array) -> Number:
    total = np.float32(0)
    for n in range(len(values)):
        total += values[n]
    return total / np.float32(len(values))


@kernel
def load_samples(chunk: Chunk, first: int, end: int, wave: Waveform, work: Workspace) -> int:
    """Load at least the samples from `first` to `end`, and return the sample after those loaded.

    A stream that is filtered must be loaded whole.
    """
    if first >= end:
        return first
    count = (end - first + LOAD_STEP - 1) // LOAD_STEP * LOAD_STEP
    inputs = count if wave.summed == 1 else len(work.i)
    i, q = work.i[first : first + inputs], work.q[first : first + inputs]
    unpack_samples(chunk.raw, chunk.sample_format, chunk.origin + first, i, q)
    magnitudes(i, q, wave, work.magnitude[first : first + count])
    return first + count


@kernel
def open_chunk(
    raw: Array, sample_format: int, origin: int, count: int, wave: Waveform, work: Workspace
) -> Chunk:
    """Measure the chunk at sample `origin` of `raw`, and load its samples only if that needs it."""
    chunk, levels, loaded = Chunk(raw, sample_format, origin, count, 0), work.levels, 0
    if wave.summed == 1 and sample_format <= SampleFormat.CS8:
        searched = raw[2 * (origin + MARGIN) :]
        segments.levels_of_bytes(searched, sample_format, work.quiet, work.score, levels)
    else:
        loaded = load_samples(chunk, 0, len(work.magnitude), wave, work)
        segments.levels_of_samples(work.i[MARGIN:], work.q[MARGIN:], work.quiet, work.score, levels)
    return Chunk(raw, sample_format, origin, count, loaded)


@kernel
def pulse_level(magnitude: Array, at: Array, weights: Array, out: Array) -> None:
    """Fill `out` with the mean level of the four pulses of a preamble at each sample."""
    a, b, c, d = magnitude[at[0] :], magnitude[at[1] :], magnitude[at[2] :], magnitude[at[3] :]
    a0, b0, c0, d0 = weights[0, 0], weights[1, 0], weights[2, 0], weights[3, 0]
    a1, b1, c1, d1 = weights[0, 1], weights[1, 1], weights[2, 1], weights[3, 1]
    for n in range(len(out)):
        early = a0 * a[n] + b0 * b[n] + c0 * c[n] + d0 * d[n]
        out[n] = early + a1 * a[n + 1] + b1 * b[n + 1] + c1 * c[n + 1] + d1 * d[n + 1]


@kernel
def quiet_level(magnitude: Array, at: Array, out: Array) -> None:
    """Fill `out` with the mean of the magnitudes at the eight offsets `at` from each sample."""
    a, b, c, d = magnitude[at[0] :], magnitude[at[1] :], magnitude[at[2] :], magnitude[at[3] :]
    e, f, g, h = magnitude[at[4] :], magnitude[at[5] :], magnitude[at[6] :], magnitude[at[7] :]
    for n in range(len(out)):
        out[n] = (a[n] + b[n] + c[n] + d[n] + e[n] + f[n] + g[n] + h[n]) * np.float32(1 / 8)


@kernel
def score_preambles(
    on_sample: Array, between: Array, quiet: Array, min_level: Number, ratio: Number,
    score: Array, candidates: Array,
) -> None:  # fmt: skip
    """Score each start, and mark those whose pulses exceed `min_level` and `ratio` * `quiet`."""
    min_level, ratio = np.float32(min_level), np.float32(ratio)
    for n in range(len(score)):
        pulses = on_sample[n] if on_sample[n] > between[n] else between[n]
        score[n] = pulses - quiet[n]
        candidates[n] = (pulses > min_level) & (pulses > ratio * quiet[n])


@kernel
def is_peak(score: Array, at: int, radius: int) -> bool:
    """Return whether `score[at]` is the highest within `radius`. Of equals, the first wins."""
    before = after = np.float32(-np.inf)
    for step in range(1, radius + 1):
        early, late = score[np.uint64(at - step)], score[np.uint64(at + step)]
        before, after = before if before > early else early, after if after > late else late
    return bool((score[at] > before) & (score[at] >= after))


@kernel
def list_peaks(work: Workspace, first: int, end: int, radius: int) -> int:
    """List in `peaks` the candidates from `first` to `end` that are peaks. Return their number.

    Few samples are candidates, so eight are tested at a time.
    """
    words, count = work.candidates.view(np.uint64), 0
    for index in range(first // 8, (end + 7) // 8):
        word = words[index]
        while word:
            at = 8 * index + int(np.int64(trailing_zeros(word))) // 8
            work.peaks[count], word = at, word & (word - np.uint64(1))
            count += (first <= at) & (at < end) and is_peak(work.score, at, radius)
    return count


@kernel
def locate_frame(frame: Record, origin: int, wave: Waveform) -> None:
    """Convert a frame's start from the chunk's magnitudes to the input's samples.

    A detector leaves the start in `fraction`. The chunk begins at input sample `origin`.
    """
    start = frame.fraction * wave.decimation + (wave.summed - 1) / 2
    frame.sample, frame.fraction = origin + int(start), min(start - int(start), MAX_FRACTION)
