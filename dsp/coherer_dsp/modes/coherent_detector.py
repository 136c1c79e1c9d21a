"""Detect the bursts that magnitudes miss: weak ones, and those that begin under another.

The bursts already found are subtracted. What is left is searched in tiles of 28 µs:

    tile       ├─ 28 µs ─┤                  where a burst may start
    window           ├────── 54 µs ──────┤  which any such burst nearly fills

The window's spectrum gives the burst's carrier. In phase with that carrier the noise is half as
strong, and another burst averages out, so the preamble can be found there.
"""

import math

import numpy as np

from coherer_core.frames.header import LEAST_EFFORT_SHIFT, SOFT_PER_NAT
from coherer_core.kernels import Array, Number, Record, kernel, record
from coherer_dsp.modes import cancellation, carrier, preamble
from coherer_dsp.modes.classifier import describe
from coherer_dsp.modes.matched_filter import expected_pulses, pulse_shape
from coherer_dsp.modes.preamble import CHUNK, MARGIN, SPACING_CHIPS, Workspace
from coherer_dsp.modes.slicer import refine_start, soft_slice
from coherer_dsp.modes.spectral_line import new_transform, strongest_line
from coherer_dsp.modes.waveform import (
    LONG_BITS,
    LONG_CHIPS,
    PREAMBLE_CHIPS,
    SHORT_BITS,
    SHORT_CHIPS,
    Waveform,
)

TILE_CHIPS, WINDOW_AT_CHIPS, WINDOW_CHIPS = 56, 36, 108
REACH_CHIPS = 20  # searched on each side of a tile, for a better start that is another tile's
LEAD = 64  # samples kept from before the chunk: that reach, at any rate
ROW = 1024  # a tile, its reach and a long burst, at any rate
TILES_BACK = 3  # searched again once a burst is subtracted, for a weaker one that began earlier
CANCELLED_SNR_DB = 8.0  # a frame below this may be a false alarm, and is not subtracted
ECHO_DISAGREEMENT = 0.05  # of the soft bits' weight. Two aircraft's parities differ by more.
MAX_BURSTS = 128  # in a chunk, which bounds the work
FLOOR_TO_POWER = 1.76  # the noise's power over the square of its floor, which is a low magnitude
COHERENT_GAIN_DB = 1.6  # by which the same weak burst reads higher here than by its magnitudes
CLIP = np.float32(3)  # times the power that is expected, so that a few strong pulses count little
ZERO = np.float32(0)
HUGE = 1e30  # passes any finite threshold

Detector = Record


def new_detector(wave: Waveform) -> Detector:
    """Its sizes are the same at every rate, or each rate would compile the kernels anew."""
    shape, transform = pulse_shape(2e6 * wave.chip), new_transform(int(WINDOW_CHIPS * wave.chip))
    detector = record(
        shape=shape.dtype,
        transform=transform.dtype,
        next_chunk="i8",  # the sample of the stream at which `residual` can be carried on
        residual=("f4", (2, LEAD + CHUNK + 2 * ROW)),
        rows=("f4", (cancellation.WORK_ROWS, ROW)),
        llr=("f4", LONG_BITS),
        pulses=("f4", LONG_CHIPS),
    )
    detector.shape, detector.transform, detector.next_chunk = shape, transform, -1
    return detector


@kernel
def load(i: Array, q: Array, follows: bool, detector: Detector) -> None:
    """Take a chunk's samples. Those that the last chunk shared keep its bursts subtracted."""
    shared = len(i) - CHUNK if follows else 0
    for row in range(2):
        residual, samples = detector.residual[row], (q if row else i)[shared:]
        earlier, rest = residual[CHUNK:], residual[LEAD + shared :]
        for n in range(LEAD + shared):
            residual[n] = earlier[n] if follows else ZERO
        for n in range(len(samples)):
            rest[n] = samples[n]


@kernel
def cancel(start: float, soft: Array, detector: Detector) -> None:
    llr = detector.llr[: LONG_BITS if soft[0] > 0 else SHORT_BITS]
    for b in range(len(llr)):
        llr[b] = np.float32(soft[b]) * np.float32(2 / SOFT_PER_NAT)  # the slicer's are cautious
    pulses = detector.pulses[: PREAMBLE_CHIPS + 2 * len(llr)]
    expected_pulses(llr, pulses)
    i, q = detector.residual[0], detector.residual[1]
    cancellation.subtract(pulses, LEAD + start, detector.shape, i, q, detector.rows)


@kernel
def clipped_power(i: Array, q: Array, expected: Number) -> Number:
    total, limit = ZERO, CLIP * np.float32(expected)
    for n in range(len(i)):
        power = i[n] * i[n] + q[n] * q[n]
        total += power if power < limit else limit
    return total / np.float32(len(i))


@kernel
def attenuate(i: Array, q: Array, expected: Number, out_i: Array, out_q: Array) -> None:
    """Turn down the samples that are too strong to be the burst's alone."""
    limit = CLIP * np.float32(expected)
    for n in range(len(out_i)):
        power = i[n] * i[n] + q[n] * q[n]
        gain = limit / (power if power > limit else limit)
        out_i[n], out_q[n] = i[n] * gain, q[n] * gain


@kernel
def likeliest_start(in_phase: Array, count: int, line: float, wave: Waveform, rows: Array) -> float:
    """Of `count` starts, the one whose preamble fits best, with data after it and none before."""
    whole, half, data = (
        rows[0, :count],
        rows[1, :count],
        in_phase[int(PREAMBLE_CHIPS * wave.chip) :],
    )
    preamble.pulse_level(in_phase, wave.pulse_at[0], wave.pulse_weights[0], whole)
    preamble.pulse_level(in_phase, wave.pulse_at[1], wave.pulse_weights[1], half)
    best, best_at, skipped = np.float32(-np.inf), 0, ZERO
    weight, midway = np.float32(0.1 / wave.chip), np.float32(line / 2)
    for n in range(count):
        score = (whole[n] if whole[n] > half[n] else half[n]) - skipped
        if score > best:
            best, best_at = score, n
        skipped += weight * (data[n] - midway)  # a later start leaves this unexplained
    return best_at + (0.5 if half[best_at] > whole[best_at] else 0.0)


@kernel
def least_effort(rungs: Array, power_to_noise: float, line_to_power: float, snr_db: float) -> int:
    """The first rung whose thresholds a burst passes, given that it passes those of the last."""
    for effort in range(len(rungs) - 1):
        rung = rungs[effort]
        if (
            power_to_noise > rung.power_to_noise
            and line_to_power > rung.line_to_power
            and snr_db >= rung.coherent_snr_db
        ):
            return effort
    return len(rungs) - 1


@kernel
def search_tile(
    tile: int, noise_power: float, wave: Waveform, rungs: Array, detector: Detector,
    chips: Array, frame: Record, soft: Array,
) -> bool:  # fmt: skip
    """Look for a burst that starts in the tile from magnitude `tile`, and fill in its frame."""
    reach, width = int(REACH_CHIPS * wave.chip), int(TILE_CHIPS * wave.chip)
    low = reach + int(WINDOW_AT_CHIPS * wave.chip)
    high = low + int(WINDOW_CHIPS * wave.chip)
    i, q = detector.residual[0, LEAD + tile - reach :], detector.residual[1, LEAD + tile - reach :]
    thresholds, clipped = rungs[-1], clipped_power(i[low:high], q[low:high], noise_power)
    if not clipped > thresholds.power_to_noise * noise_power:
        return False

    # 1. The carrier.
    power, rows = np.float32(np.inf), detector.rows
    for _ in range(4):  # a winsorised mean
        power = clipped_power(i[low:high], q[low:high], power)
    x, y = rows[0], rows[1]
    attenuate(i, q, power, x[:high], y)
    carrier_offset, strength = strongest_line(x[low:high], y[low:high], detector.transform)
    if not strength > thresholds.line_to_power:
        return False

    # 2. The start, from the part of the samples that is in phase with it.
    count = (reach + width + int((LONG_CHIPS + 4) * wave.chip)) // 16 * 16 + 16
    real, imag, in_phase = rows[4, :count], rows[5, :count], rows[6, :count]
    attenuate(i[high:], q[high:], power, x[high:count], y[high:])
    carrier.oscillator(carrier_offset, rows[2, :count], rows[3])
    carrier.derotate(x[:count], y, rows[2], rows[3], real, imag)
    a, b = preamble.mean(real[low:high]), preamble.mean(imag[low:high])
    line = np.sqrt(a * a + b * b)
    for n in range(high):
        in_phase[n] = (real[n] * a + imag[n] * b) / line
    start = likeliest_start(in_phase, width + 2 * reach, line, wave, rows)
    if not reach - 1 <= start < reach + width + 1:
        return False

    # 3. The bits, with the carrier's phase tracked.
    carrier.track_phase(real, imag, rows[0], rows[2], rows[3])
    carrier.derotate(real, imag, rows[2], rows[3], in_phase, rows[7])
    start = refine_start(in_phase, start, wave, chips)
    amplitude, snr_db = soft_slice(in_phase, start, wave, chips, soft)
    snr_db -= COHERENT_GAIN_DB
    if not snr_db >= thresholds.coherent_snr_db:
        return False
    carrier_hz = carrier_offset * wave.chip * 1e6 / math.pi
    describe(tile - reach + start, carrier_hz, amplitude, snr_db, soft, chips[0], frame)
    frame.flags |= (
        least_effort(rungs, clipped / noise_power, strength, snr_db) << LEAST_EFFORT_SHIFT
    )
    return True


@kernel
def is_echo(frames: Array, count: int, chip: float, soft: Array) -> bool:
    """Whether frame `count` has the bits of a frame that it overlaps, as a reflection does."""
    own = soft[frames[count].soft_at]
    for other in frames[:count]:
        if abs(other.fraction - frames[count].fraction) < SHORT_CHIPS * chip:
            theirs, against, total = soft[other.soft_at], 0, 0
            for b in range(SHORT_BITS):
                total += abs(own[b])
                against += abs(own[b]) * ((own[b] > 0) != (theirs[b] > 0))
            if other.level > frames[count].level and against < ECHO_DISAGREEMENT * total:
                return True
    return False


@kernel
def lower_least_effort(frame: Record, effort: int) -> None:
    """Note that `effort` detects the frame's burst too, by another route."""
    if effort < frame.flags >> LEAST_EFFORT_SHIFT:
        frame.flags = frame.flags % (1 << LEAST_EFFORT_SHIFT) | effort << LEAST_EFFORT_SHIFT


@kernel
def insert(frames: Array, count: int, spacing: float) -> int:
    """Put frame `count` in order among those before it. Returns their new number, or -1.

    It may take the place of a weaker frame that is too near, unless that one has been subtracted.
    """
    start, place = frames[count].fraction, 0
    while place < count and frames[place].fraction <= start - spacing:
        place += 1
    if place == count or frames[place].fraction >= start + spacing:
        for n in range(count + 1, place, -1):
            frames[n] = frames[n - 1]
        frames[place] = frames[count + 1]
        return count + 1
    near = frames[place]
    lower_least_effort(near, frames[count].flags >> LEAST_EFFORT_SHIFT)
    lower_least_effort(frames[count], near.flags >> LEAST_EFFORT_SHIFT)
    if near.offset_hz or near.snr_db >= min(frames[count].snr_db, CANCELLED_SNR_DB):
        return -1
    if place + 1 < count and frames[place + 1].fraction < start + spacing:
        return -1
    frames[place] = frames[count]
    return count


@kernel
def detect(
    count: int, noise: float, wave: Waveform, rungs: Array, work: Workspace,
    detector: Detector, frames: Array, soft: Array, found: int,
) -> int:  # fmt: skip
    """After `load`, add to the chunk's `found` frames. Returns the number of all of them.

    A frame's `soft_at` is its row of `soft`. Up to MAX_BURSTS more rows are used.
    """
    for n in range(found):
        if frames[n].snr_db >= CANCELLED_SNR_DB:
            cancel(frames[n].fraction, soft[n], detector)
            # An effort that left so strong a burst in the samples would find its carrier.
            lower_least_effort(frames[n], least_effort(rungs, HUGE, HUGE, frames[n].snr_db))
    spacing, width = SPACING_CHIPS * wave.chip, int(TILE_CHIPS * wave.chip)
    first, end = MARGIN + spacing + 1, MARGIN + count - spacing - 1  # clear of other chunks' frames
    noise_power, row, last_row, tile = FLOOR_TO_POWER * noise * noise, found, found + MAX_BURSTS, 0
    while tile * width < count and row < last_row:
        frame, at, tile = frames[found], MARGIN + tile * width, tile + 1
        if not search_tile(at, noise_power, wave, rungs, detector, work.chips, frame, soft[row]):
            continue
        start, frame.soft_at = frame.fraction, row
        if first < start < end and not is_echo(frames, found, wave.chip, soft):
            total = insert(frames, found, spacing)
            if total >= 0:
                cancel(start, soft[row], detector)
                found, row, tile = total, row + 1, max(tile - TILES_BACK, 0)
    return found
