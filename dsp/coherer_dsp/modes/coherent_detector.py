"""Detect the bursts that magnitudes miss: weak bursts, and bursts that begin under another.

The bursts already found are subtracted. The residual is searched in tiles of 28 µs:

    tile       ├─ 28 µs ─┤                  where a burst may start
    window           ├────── 54 µs ──────┤  which any such burst nearly fills

The window's spectrum gives the burst's carrier. In phase with that carrier the noise is half as
strong, and another burst averages out, so the preamble can be found there.
"""

import math

import numpy as np

from coherer_core.frames.header import LEAST_EFFORT_SHIFT, SOFT_PER_NAT
from coherer_core.kernels import Array, Number, Record, kernel, record
from coherer_dsp.modes import cancellation, carrier, preamble, slicer
from coherer_dsp.modes.classifier import fill_header
from coherer_dsp.modes.formats import LONG_BITS, SHORT_BITS
from coherer_dsp.modes.matched_filter import expected_pulses, pulse_shape
from coherer_dsp.modes.preamble import CHUNK, MARGIN, SPACING_CHIPS
from coherer_dsp.modes.spectral_line import new_transform, strongest_line
from coherer_dsp.modes.waveform import LONG_CHIPS, PREAMBLE_CHIPS, SHORT_CHIPS, Waveform

TILE_CHIPS, WINDOW_AT_CHIPS, WINDOW_CHIPS = 56, 36, 108
# This much is searched on each side of a tile. A better start there is left to its own tile.
REACH_CHIPS = 20
HISTORY_SAMPLES = 64  # kept from before the chunk: enough for REACH_CHIPS at any rate
MAX_SAMPLES = 1024  # enough for a tile, its reach and a long burst, at any rate
TILES_BACK = 3  # searched again once a burst is subtracted, for a weaker burst that began earlier
MIN_CANCELLED_SNR_DB = 8.0  # A weaker frame may be a false alarm, and is not subtracted.
# An echo's soft bits disagree with the direct burst's in under this share of their weight. Two
# aircraft's messages differ by more, because of their parity.
ECHO_DISAGREEMENT = 0.05
MAX_BURSTS = 128  # found in one chunk. This bounds the work.
FLOOR_TO_POWER = 1.76  # the noise's power over the square of its floor, the lowest mean magnitude
# The same weak burst shows this much more SNR here than by magnitude. It is taken off, so that the
# queue ranks both kinds of frame on one scale.
COHERENT_GAIN_DB = 1.6
CLIP = np.float32(3)  # times the expected power, so that a few strong pulses count for little
CLIP_ITERATIONS = 4  # Each brings the clipped mean nearer to the power without such pulses.
# The weight of data that a later start would skip, against the preamble's own fit. With none, a run
# of data that looks like a preamble could win. With more, noise would move the start.
SKIPPED_DATA_WEIGHT = 0.1
ZERO = np.float32(0)
HUGE = 1e30  # This passes any finite threshold.

Detector = Record


def new_detector(wave: Waveform) -> Detector:
    """Make the detector's tables and workspace.

    Its arrays have the same sizes at every rate, since each new size would be compiled anew.
    """
    shape = pulse_shape(2e6 * wave.chip_samples)
    transform = new_transform(int(WINDOW_CHIPS * wave.chip_samples))
    residual, samples = ("f4", HISTORY_SAMPLES + CHUNK + 2 * MAX_SAMPLES), ("f4", MAX_SAMPLES)
    detector = record(
        shape=shape.dtype,
        transform=transform.dtype,
        next_chunk="i8",  # the stream's sample at which a chunk would continue the residual
        residual_i=residual,  # the chunk's samples, less the bursts that have been subtracted
        residual_q=residual,
        # The search of a tile shares this workspace's oscillator and derotated samples.
        cancellation=cancellation.new_workspace(MAX_SAMPLES).dtype,
        clipped_i=samples,  # a tile's samples, with the strongest attenuated
        clipped_q=samples,
        in_phase=samples,  # their parts in phase and in quadrature with the carrier
        quadrature=samples,
        llr=("f4", LONG_BITS),  # of the burst that is being subtracted
        pulses=("f4", LONG_CHIPS),
        segment_sums=(carrier.PHASOR, MAX_SAMPLES // carrier.SEGMENT_LENGTH),
    )
    detector.shape, detector.transform, detector.next_chunk = shape, transform, -1
    return detector


@kernel
def load_residual(samples: Array, follows: bool, residual: Array) -> None:
    """Copy a chunk's I or Q into the residual.

    If the chunk `follows` the last, their common samples keep the subtractions already made.
    """
    common = len(samples) - CHUNK if follows else 0
    earlier, new, rest = residual[CHUNK:], samples[common:], residual[HISTORY_SAMPLES + common :]
    for n in range(HISTORY_SAMPLES + common):
        residual[n] = earlier[n] if follows else ZERO
    for n in range(len(new)):
        rest[n] = new[n]


@kernel
def cancel(start: float, soft: Array, detector: Detector) -> None:
    """Subtract from the residual the burst that has this start and these soft bits."""
    llr = detector.llr[: LONG_BITS if soft[0] > 0 else SHORT_BITS]
    for b in range(len(llr)):
        llr[b] = np.float32(soft[b]) * np.float32(1 / (SOFT_PER_NAT * slicer.LLR_SCALE))
    pulses = detector.pulses[: PREAMBLE_CHIPS + 2 * len(llr)]
    expected_pulses(llr, pulses)
    cancellation.subtract(
        pulses, HISTORY_SAMPLES + start, detector.shape, detector.residual_i, detector.residual_q,
        detector.cancellation,
    )  # fmt: skip


@kernel
def clipped_power(i: Array, q: Array, expected: Number) -> Number:
    """Return the mean power, with each sample's limited to CLIP times `expected`."""
    total, limit = ZERO, CLIP * np.float32(expected)
    for n in range(len(i)):
        power = i[n] * i[n] + q[n] * q[n]
        total += power if power < limit else limit
    return total / np.float32(len(i))


@kernel
def attenuate(i: Array, q: Array, expected: Number, out_i: Array, out_q: Array) -> None:
    """Copy the samples, and attenuate those that are too strong to be the burst's alone."""
    limit = CLIP * np.float32(expected)
    for n in range(len(out_i)):
        power = i[n] * i[n] + q[n] * q[n]
        gain = limit / (power if power > limit else limit)
        out_i[n], out_q[n] = i[n] * gain, q[n] * gain


@kernel
def likeliest_start(
    in_phase: Array, mean_level: float, wave: Waveform, on_sample: Array, between: Array
) -> float:
    """Return the start at which a preamble fits best, with data after it and none before it.

    `mean_level` is that of the burst's data. `on_sample` and `between` are overwritten with the
    preamble's level, and their length is the number of starts to try.
    """
    data = in_phase[int(PREAMBLE_CHIPS * wave.chip_samples) :]
    preamble.pulse_level(in_phase, wave.pulse_at[0], wave.pulse_weights[0], on_sample)
    preamble.pulse_level(in_phase, wave.pulse_at[1], wave.pulse_weights[1], between)
    best, best_at, skipped = np.float32(-np.inf), 0, ZERO
    weight = np.float32(SKIPPED_DATA_WEIGHT / wave.chip_samples)
    midway = np.float32(mean_level / 2)
    for n in range(len(on_sample)):
        score = (on_sample[n] if on_sample[n] > between[n] else between[n]) - skipped
        if score > best:
            best, best_at = score, n
        skipped += weight * (data[n] - midway)  # A later start leaves this sample unexplained.
    return best_at + (0.5 if between[best_at] > on_sample[best_at] else 0.0)


@kernel
def least_effort(efforts: Array, power_to_noise: float, line_to_power: float, snr_db: float) -> int:
    """Return the first effort whose thresholds a burst passes. It must pass the last effort's."""
    for effort in range(len(efforts) - 1):
        thresholds = efforts[effort]
        if (
            power_to_noise > thresholds.power_to_noise
            and line_to_power > thresholds.line_to_power
            and snr_db >= thresholds.coherent_snr_db
        ):
            return effort
    return len(efforts) - 1


@kernel
def search_tile(
    tile_at: int, noise_power: float, wave: Waveform, efforts: Array, detector: Detector,
    chips: slicer.Workspace, frame: Record, soft: Array,
) -> bool:  # fmt: skip
    """Return whether a burst starts in the tile at sample `tile_at`. If so, fill in its frame."""
    reach, width = int(REACH_CHIPS * wave.chip_samples), int(TILE_CHIPS * wave.chip_samples)
    low = reach + int(WINDOW_AT_CHIPS * wave.chip_samples)  # The window is from `low` to `high`.
    high = low + int(WINDOW_CHIPS * wave.chip_samples)
    first = HISTORY_SAMPLES + tile_at - reach
    i, q = detector.residual_i[first:], detector.residual_q[first:]
    thresholds, window_power = efforts[-1], clipped_power(i[low:high], q[low:high], noise_power)
    if not window_power > thresholds.power_to_noise * noise_power:
        return False

    # 1. Find the carrier as the window's strongest spectral line.
    power = np.float32(np.inf)
    for _ in range(CLIP_ITERATIONS):  # This is a winsorised mean.
        power = clipped_power(i[low:high], q[low:high], power)
    x, y = detector.clipped_i[:], detector.clipped_q[:]
    attenuate(i, q, power, x[:high], y)
    step_rad, line_to_power = strongest_line(x[low:high], y[low:high], detector.transform)
    if not line_to_power > thresholds.line_to_power:
        return False

    # 2. Find the start in the part of the samples that is in phase with the carrier.
    segment, work = carrier.SEGMENT_LENGTH, detector.cancellation
    needed = reach + width + int((LONG_CHIPS + 4) * wave.chip_samples)
    count = needed // segment * segment + segment  # The phase is tracked in whole segments.
    real, imag = work.derotated_i[:count], work.derotated_q[:count]
    oscillator_i, oscillator_q = work.oscillator_i[:count], work.oscillator_q[:count]
    in_phase, quadrature = detector.in_phase[:count], detector.quadrature[:count]
    attenuate(i[high:], q[high:], power, x[high:count], y[high:])
    carrier.oscillator(step_rad, oscillator_i, oscillator_q)
    carrier.derotate(x[:count], y, oscillator_i, oscillator_q, real, imag)
    mean_i, mean_q = preamble.mean(real[low:high]), preamble.mean(imag[low:high])
    mean_level = np.sqrt(mean_i * mean_i + mean_q * mean_q)
    for n in range(high):
        in_phase[n] = (real[n] * mean_i + imag[n] * mean_q) / mean_level
    starts = width + 2 * reach  # The clipped samples are done with, so their space is reused.
    start = likeliest_start(in_phase, mean_level, wave, x[:starts], y[:starts])
    if not reach - 1 <= start < reach + width + 1:
        return False

    # 3. Track the carrier's phase through the burst, and slice the bits in phase with it.
    carrier.track_phase(real, imag, detector.segment_sums, oscillator_i, oscillator_q)
    carrier.derotate(real, imag, oscillator_i, oscillator_q, in_phase, quadrature)
    start, amplitude, snr_db = slicer.slice_burst(in_phase, start, wave, chips, soft)
    snr_db -= COHERENT_GAIN_DB
    if not snr_db >= thresholds.coherent_snr_db:
        return False
    carrier_hz = step_rad * wave.chip_samples * 1e6 / math.pi
    start = tile_at - reach + start
    fill_header(start, carrier_hz, amplitude, snr_db, soft, chips.reliabilities, frame)
    effort = least_effort(efforts, window_power / noise_power, line_to_power, snr_db)
    frame.flags |= effort << LEAST_EFFORT_SHIFT
    return True


@kernel
def is_echo(frames: Array, count: int, chip_samples: float, soft: Array) -> bool:
    """Return whether `frames[count]` repeats the bits of a stronger frame that it overlaps."""
    own = soft[frames[count].soft_at]
    for other in frames[:count]:
        if abs(other.fraction - frames[count].fraction) < SHORT_CHIPS * chip_samples:
            theirs, disagreeing, total = soft[other.soft_at], 0, 0
            for b in range(SHORT_BITS):
                total += abs(own[b])
                disagreeing += abs(own[b]) * ((own[b] > 0) != (theirs[b] > 0))
            if other.level > frames[count].level and disagreeing < ECHO_DISAGREEMENT * total:
                return True
    return False


@kernel
def lower_least_effort(frame: Record, effort: int) -> None:
    """Lower the frame's least effort to `effort`, which detects its burst in another way."""
    if effort < frame.flags >> LEAST_EFFORT_SHIFT:
        frame.flags = frame.flags % (1 << LEAST_EFFORT_SHIFT) | effort << LEAST_EFFORT_SHIFT


@kernel
def insert_in_order(frames: Array, count: int, spacing: float) -> int:
    """Move `frames[count]` to its place among the frames before it. Return their new number.

    If another frame lies within `spacing`, the new frame replaces it only if that frame is weaker
    and has not been subtracted. Otherwise the new frame is discarded, and the result is -1.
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
    # A frame with a carrier offset was found here, and so has been subtracted.
    if near.offset_hz or near.snr_db >= min(frames[count].snr_db, MIN_CANCELLED_SNR_DB):
        return -1
    if place + 1 < count and frames[place + 1].fraction < start + spacing:
        return -1
    frames[place] = frames[count]
    return count


@kernel
def detect(
    count: int, noise: float, wave: Waveform, efforts: Array, chips: slicer.Workspace,
    detector: Detector, frames: Array, soft: Array, found: int,
) -> int:  # fmt: skip
    """Add frames to the `found` that the chunk's magnitudes gave. Return the number of all frames.

    Call `load_residual` first. A frame's `soft_at` is its row of `soft`, and up to MAX_BURSTS more
    rows are used.
    """
    for n in range(found):
        if frames[n].snr_db >= MIN_CANCELLED_SNR_DB:
            cancel(frames[n].fraction, soft[n], detector)
            # An effort that left so strong a burst in the samples would find its carrier.
            lower_least_effort(frames[n], least_effort(efforts, HUGE, HUGE, frames[n].snr_db))
    spacing, width = SPACING_CHIPS * wave.chip_samples, int(TILE_CHIPS * wave.chip_samples)
    first, end = MARGIN + spacing + 1, MARGIN + count - spacing - 1  # clear of other chunks' frames
    noise_power, row, last_row, tile = FLOOR_TO_POWER * noise * noise, found, found + MAX_BURSTS, 0
    while tile * width < count and row < last_row:
        frame, at, tile = frames[found], MARGIN + tile * width, tile + 1
        if not search_tile(at, noise_power, wave, efforts, detector, chips, frame, soft[row]):
            continue
        start, frame.soft_at = frame.fraction, row
        if first < start < end and not is_echo(frames, found, wave.chip_samples, soft):
            total = insert_in_order(frames, found, spacing)
            if total >= 0:
                cancel(start, soft[row], detector)
                found, row, tile = total, row + 1, max(tile - TILES_BACK, 0)
    return found
