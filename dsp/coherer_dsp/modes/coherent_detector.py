"""Detect the bursts that magnitudes miss: weak bursts, and bursts that begin under another.

The bursts already found are subtracted. The residual is searched in tiles of 27 µs:

    tile       ├─ 27 µs ─┤                     where a burst may start
    window               ├────── 54 µs ──────┤ which any such burst nearly fills

Most windows hold only noise, which their power shows. Otherwise the window's spectrum gives the
burst's carrier. In phase with that carrier the noise is half as strong, and another burst averages
out, so the preamble can be found there. A strong window with no carrier is searched by magnitude,
since a transponder need not be coherent.
"""

import math
from typing import NamedTuple

import numpy as np

from coherer_core.frames.header import LEAST_EFFORT_SHIFT, SOFT_PER_NAT
from coherer_core.frames.samples import unpack_samples
from coherer_core.kernels import Array, Number, Record, kernel, record
from coherer_dsp.modes import cancellation, carrier, preamble, slicer
from coherer_dsp.modes.cancellation import VECTOR
from coherer_dsp.modes.classifier import fill_header
from coherer_dsp.modes.formats import LONG_BITS, SHORT_BITS
from coherer_dsp.modes.matched_filter import expected_pulses, pulse_shape
from coherer_dsp.modes.preamble import CHUNK, MARGIN, SPACING_CHIPS
from coherer_dsp.modes.spectral_line import Spare, highest, new_transform, strongest_line
from coherer_dsp.modes.waveform import (
    LONG_CHIPS,
    PREAMBLE_CHIPS,
    PREAMBLE_PULSES,
    SHORT_CHIPS,
    Waveform,
)

TILE_CHIPS, WINDOW_AT_CHIPS = 54, 52  # A window is two tiles long.
SLACK_CHIPS = 25  # A start this far outside the tile is taken too, since its own tile may miss it.
REACH_CHIPS = SLACK_CHIPS + 20  # Starts are tried this far out, in case one there is better still.
HISTORY_SAMPLES = 112  # kept from before the chunk: enough for REACH_CHIPS at any rate
MAX_SAMPLES = 1024  # enough for a tile, its reach and a long burst, at any rate
TILES_BACK = 2  # searched again once a burst is subtracted, for a weaker burst that began earlier
# Each half of a window must hold this share of their mean power over the noise. A Mode A/C reply
# does not fill both, and neither does a burst that belongs to another tile.
MIN_HALF_SHARE = 0.5
# A window with no carrier is searched by magnitude if it has this much of the noise's power, and
# then a burst needs this SNR. A weaker burst with no carrier is seldom decoded.
MIN_INCOHERENT_POWER, MIN_INCOHERENT_SNR_DB = 1.6, 5.0
# A weaker frame may be a false alarm or have the wrong start, and is not subtracted. The first
# limit is for frames that the chunk's magnitudes gave, and the second for the residual's.
MIN_CANCELLED_SNR_DB, MIN_CANCELLED_RESIDUAL_SNR_DB = 8.0, 3.5
# An echo's soft bits disagree with the direct burst's in under this share of their weight. Two
# aircraft's messages differ by more, because of their parity.
ECHO_DISAGREEMENT = 0.05
# An echo may show no carrier, since subtracting the direct burst takes half of it. That fills the
# echo's gaps, so that its pulses are under this multiple of its mean magnitude.
MIN_PULSE_TO_MEAN = 1.3
MAX_BURSTS = 128  # found in one chunk. This bounds the work.
FLOOR_TO_POWER = 1.76  # the noise's power over the square of its floor, the lowest mean magnitude
# The same weak burst shows this much more SNR here than by magnitude. It is taken off, so that the
# queue ranks both kinds of frame on one scale.
COHERENT_GAIN_DB = 1.6
MAGNITUDES_BETTER_DB = 2.0  # If magnitudes give this much more SNR, the carrier is not steady.
CLIP = np.float32(3)  # times the expected power, so that a few strong pulses count for little
# The weight of each chip of data that a start explains, against the preamble's own fit. With none,
# a run of data that looks like a preamble could win. With more, noise would move the start.
DATA_WEIGHT = 0.085
# A second start whose score is within this share of the mean level is sliced too, and the better
# SNR decides. That is so for about a third of the bursts, and a wider margin gains nothing.
RIVAL_MARGIN = 0.3
ZERO = np.float32(0)
HUGE = 1e30  # This passes any finite threshold.

Detector = Record


class Candidate(NamedTuple):
    """What the search of one tile has measured of a burst."""

    start: float  # in samples from the first that the search read
    rival_start: float  # a start that is nearly as likely, or -1
    step_rad: float  # the carrier's offset for each sample, or 0 if the burst has no carrier
    line_to_power: float
    mean_level: float  # of the window


def new_detector(wave: Waveform) -> Detector:
    """Make the detector's tables and workspace.

    Its arrays have the same sizes at every rate, since each new size would be compiled anew.
    """
    shape = pulse_shape(2e6 * wave.chip_samples)
    tile_samples = 8 * round(TILE_CHIPS * wave.chip_samples / 8)  # Its loops then vectorise whole.
    transform = new_transform(2 * tile_samples)
    residual, samples = ("f4", HISTORY_SAMPLES + CHUNK + 2 * MAX_SAMPLES), ("f4", MAX_SAMPLES)
    detector = record(
        shape=shape.dtype,
        transform=transform.dtype,
        tile_samples="i8",
        next_chunk="i8",  # the stream's sample at which a chunk would continue the residual
        residual_i=residual,  # the chunk's samples, less the bursts that have been subtracted
        residual_q=residual,
        # The search of a tile shares this workspace's oscillator and derotated samples.
        cancellation=cancellation.new_workspace(MAX_SAMPLES).dtype,
        clipped_i=samples,  # a tile's samples, with the strongest attenuated
        clipped_q=samples,
        level=samples,  # their parts in phase with the carrier, or else their magnitudes
        quadrature=samples,
        llr=("f4", LONG_BITS),  # of the burst that is being subtracted
        pulses=("f4", LONG_CHIPS),
        segment_sums=(carrier.PHASOR, MAX_SAMPLES // carrier.SEGMENT_LENGTH),
    )
    detector.shape, detector.transform, detector.next_chunk = shape, transform, -1
    detector.tile_samples = tile_samples
    return detector


@kernel
def carry_over(length: int, follows: bool, detector: Detector) -> int:
    """Begin the residual of a chunk of `length` samples, and return how many of them it holds.

    If the chunk `follows` the last, their common samples keep the subtractions already made.
    """
    common = length - CHUNK if follows else 0
    for residual in (detector.residual_i[:], detector.residual_q[:]):
        if follows:
            for n in range(HISTORY_SAMPLES + common):
                residual[n] = residual[CHUNK + n]
        else:
            residual[:HISTORY_SAMPLES] = 0
    return common


@kernel
def load_residual(
    chunk: preamble.Chunk, follows: bool, work: preamble.Workspace, detector: Detector
) -> None:
    """Fill the residual with a chunk's samples."""
    length = len(work.magnitude)
    first = carry_over(length, follows, detector)
    i = detector.residual_i[HISTORY_SAMPLES + first : HISTORY_SAMPLES + length]
    q = detector.residual_q[HISTORY_SAMPLES + first : HISTORY_SAMPLES + length]
    if chunk.loaded:
        for loaded, residual in ((work.i[first:], i), (work.q[first:], q)):
            for n in range(len(residual)):
                residual[n] = loaded[n]
    else:
        unpack_samples(chunk.raw, chunk.sample_format, chunk.origin + first, i, q)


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
def score_starts(
    level: Array, midway: float, wave: Waveform, on_sample: Array, between: Array, score: Array
) -> None:
    """Score each start by how well a preamble fits, with just a short or long message after it.

    `midway` lies between the mean levels of noise and of data. `on_sample` and `between` are filled
    with the preamble's level. The length of `score` is the number of starts to try.
    """
    data = level[int(PREAMBLE_CHIPS * wave.chip_samples) :]
    short_at, long_at = int(SHORT_CHIPS * wave.chip_samples), int(LONG_CHIPS * wave.chip_samples)
    after_short, after_long = level[short_at:], level[long_at:]
    # These are the sums of the data's levels over `midway`, less that of a short message at 0.
    as_short = ZERO
    as_long = np.float32((preamble.mean(level[short_at:long_at]) - midway) * (long_at - short_at))
    for n in range(len(score)):
        on_sample[n], between[n] = after_short[n] - data[n], after_long[n] - data[n]
    for n in range(len(score)):
        score[n] = as_short if as_short > as_long else as_long
        as_short, as_long = as_short + on_sample[n], as_long + between[n]
    preamble.pulse_level(level, wave.pulse_at[0], wave.pulse_weights[0], on_sample)
    preamble.pulse_level(level, wave.pulse_at[1], wave.pulse_weights[1], between)
    weight = np.float32(DATA_WEIGHT / wave.chip_samples)
    for n in range(len(score)):
        total = (on_sample[n] if on_sample[n] > between[n] else between[n]) + weight * score[n]
        score[n] = total if total > ZERO else ZERO


@kernel
def take_best_start(on_sample: Array, between: Array, score: Array) -> tuple[float, float]:
    """Return the start with the best score, and that score. Clear its peak for the next call."""
    at = highest(score)
    best = float(score[at])
    score[max(at - 1, 0) : at + 2] = 0
    return at + (0.5 if between[at] > on_sample[at] else 0.0), best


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
def next_strong_window(
    i: Array, q: Array, tile: int, tiles: int, width: int, noise_power: float, min_power: float
) -> tuple[int, float]:
    """Return the first tile from `tile` whose window may hold a burst, and that window's power.

    The first tile's window begins at sample 0. The powers are clipped, and are over the noise's.
    """
    earlier = clipped_power(i[tile * width : (tile + 1) * width], q[tile * width :], noise_power)
    for each in range(tile, tiles):
        at = (each + 1) * width
        later = clipped_power(i[at : at + width], q[at:], noise_power)
        if earlier + later > np.float32(2 * min_power * noise_power):
            excess = (earlier + later) / 2 - noise_power
            if min(earlier, later) - noise_power > MIN_HALF_SHARE * excess:
                return each, 1 + excess / noise_power
        earlier = later
    return tiles, 0.0


@kernel
def search_tile(
    i: Array, q: Array, noise_power: float, power_to_noise: float, wave: Waveform,
    thresholds: Record, detector: Detector, spare: Spare,
) -> Candidate:  # fmt: skip
    """Find the burst of the tile that is REACH_CHIPS into `i` and `q`. With none, start is -1."""
    reach, width = int(REACH_CHIPS * wave.chip_samples), detector.tile_samples
    low = (reach + int(WINDOW_AT_CHIPS * wave.chip_samples)) // 8 * 8
    high = low + 2 * width  # The window is from `low` to `high`.

    # 1. Find the carrier as the window's strongest spectral line.
    power = np.float64(clipped_power(i[low:high], q[low:high], np.inf))
    x, y, level = detector.clipped_i[:], detector.clipped_q[:], detector.level[:]
    attenuate(i[low:], q[low:], power, x[: high - low], y)
    step_rad, line_to_power = strongest_line(x[: high - low], y, detector.transform, spare)
    if not line_to_power > thresholds.line_to_power:
        if not power_to_noise > MIN_INCOHERENT_POWER:
            return Candidate(-1.0, -1.0, 0.0, 0.0, 0.0)
        step_rad, line_to_power = 0.0, HUGE

    # 2. Find the start in the part of the samples that is in phase with the carrier.
    starts, work = (width + 2 * reach) // 8 * 8, detector.cancellation
    count = (starts + int((LONG_CHIPS + 4) * wave.chip_samples)) // VECTOR * VECTOR + VECTOR
    attenuate(i, q, power, x[:count], y)
    if step_rad:
        cos, sin = work.oscillator_i[:count], work.oscillator_q[:count]
        real, imag = work.derotated_i[:], work.derotated_q[:]
        carrier.oscillator(step_rad, cos, sin)
        carrier.derotate(x[:count], y, cos, sin, real, imag)
        mean_i, mean_q = preamble.mean(real[low:high]), preamble.mean(imag[low:high])
        mean_level = np.sqrt(mean_i * mean_i + mean_q * mean_q)
        for n in range(count):
            level[n] = real[n] * (mean_i / mean_level) + imag[n] * (mean_q / mean_level)
        midway = mean_level / 2
    else:
        for n in range(count):
            level[n] = np.sqrt(x[n] * x[n] + y[n] * y[n])
        mean_level = preamble.mean(level[low:high])
        midway = (mean_level + math.sqrt(noise_power)) / 2
    score = detector.quadrature[:starts]
    score_starts(level, midway, wave, x[:starts], y[:starts], score)
    start, best = take_best_start(x, y, score)
    rival, second = take_best_start(x, y, score)
    middle, furthest = reach + width / 2, width / 2 + SLACK_CHIPS * wave.chip_samples
    if not (
        step_rad and abs(rival - middle) < furthest and best - second < RIVAL_MARGIN * mean_level
    ):
        rival = -1.0
    start = start if abs(start - middle) < furthest else -1.0
    return Candidate(start, rival, step_rad, line_to_power, np.float64(mean_level))


@kernel
def slice_at(
    start: float, step_rad: float, wave: Waveform, detector: Detector, chips: slicer.Workspace,
    soft: Array,
) -> tuple[float, float, float]:  # fmt: skip
    """Slice the burst that `search_tile` has just found. Return its start, amplitude and SNR."""
    first, segment = int(start - wave.chip_samples), carrier.SEGMENT_LENGTH
    level, work = detector.level[first:], detector.cancellation
    if step_rad:  # The carrier's phase is tracked through the burst, in whole segments.
        count = int((LONG_CHIPS + 5) * wave.chip_samples) // segment * segment + segment
        real, imag = work.derotated_i[first : first + count], work.derotated_q[first:]
        cos, sin = work.oscillator_i[:], work.oscillator_q[:]
        carrier.track_phase(real, imag, detector.segment_sums, cos, sin)
        carrier.derotate(real, imag, cos, sin, level, detector.quadrature[:])
    start, amplitude, snr_db = slicer.slice_burst(level, start - first, wave, chips, soft)
    return first + start, amplitude, snr_db - COHERENT_GAIN_DB * (step_rad != 0)


@kernel
def slice_candidate(
    burst: Candidate, wave: Waveform, detector: Detector, chips: slicer.Workspace, soft: Array
) -> tuple[float, float, float]:
    """Slice a burst at the better of its starts, into the first of two rows of `soft`."""
    best = 0.0, 0.0, -math.inf
    for row in range(1 + (burst.rival_start >= 0)):
        start = burst.rival_start if row else burst.start
        sliced = slice_at(start, burst.step_rad, wave, detector, chips, soft[row])
        if sliced[2] > best[2]:
            best = sliced
            for b in range(LONG_BITS * row):
                soft[0, b] = soft[1, b]
    return best


@kernel
def is_echo(frames: Array, count: int, burst: Candidate, chip_samples: float, soft: Array) -> bool:
    """Return whether `frames[count]` is an echo of a stronger frame that it overlaps."""
    filled = not burst.step_rad and frames[count].level < MIN_PULSE_TO_MEAN * burst.mean_level
    own = soft[frames[count].soft_at]
    for other in frames[:count]:
        if abs(other.fraction - frames[count].fraction) < SHORT_CHIPS * chip_samples:
            theirs, disagreeing, total = soft[other.soft_at], 0, 0
            for b in range(SHORT_BITS):
                total += abs(own[b])
                disagreeing += abs(own[b]) * ((own[b] > 0) != (theirs[b] > 0))
            repeats = disagreeing < ECHO_DISAGREEMENT * total
            if other.level > frames[count].level and (repeats or filled):
                return True
    return False


@kernel
def lower_least_effort(frame: Record, effort: int) -> None:
    """Lower the frame's least effort to `effort`, which detects its burst in another way."""
    if effort < frame.flags >> LEAST_EFFORT_SHIFT:
        frame.flags = frame.flags % (1 << LEAST_EFFORT_SHIFT) | effort << LEAST_EFFORT_SHIFT


@kernel
def is_settled(frame: Record, first_row: int) -> bool:
    """Return whether a frame is subtracted, or was found in the residual, from row `first_row`."""
    return bool(frame.soft_at >= first_row or frame.snr_db >= MIN_CANCELLED_SNR_DB)


@kernel
def place_of(start: float, frames: Array, count: int, spacing: float) -> tuple[int, bool]:
    """Return where a start belongs among the frames, and whether the frame there is too near it."""
    place = 0
    while place < count and frames[place].fraction <= start - spacing:
        place += 1
    return place, place < count and frames[place].fraction < start + spacing


@kernel
def insert_in_order(frames: Array, count: int, spacing: float, first_row: int) -> int:
    """Move `frames[count]` to its place among the frames before it. Return their new number.

    If another frame lies within `spacing`, the new frame replaces it only if that frame is not
    settled. Otherwise the new frame is discarded, and the result is -1.
    """
    start = frames[count].fraction
    place, taken = place_of(start, frames, count, spacing)
    if not taken:
        for n in range(count + 1, place, -1):
            frames[n] = frames[n - 1]
        frames[place] = frames[count + 1]
        return count + 1
    near = frames[place]
    lower_least_effort(near, frames[count].flags >> LEAST_EFFORT_SHIFT)
    lower_least_effort(frames[count], near.flags >> LEAST_EFFORT_SHIFT)
    if is_settled(near, first_row):
        return -1
    if near.snr_db > frames[count].snr_db + MAGNITUDES_BETTER_DB:
        frames[count].offset_hz = 0  # The decoder then tries the magnitudes too.
    if place + 1 < count and frames[place + 1].fraction < start + spacing:
        return -1
    frames[place] = frames[count]
    return count


@kernel
def drop_false_starts(frames: Array, soft: Array, chip_samples: float, first_row: int) -> int:
    """Drop each weak frame that starts in a settled burst, after its preamble's pulses.

    Such a frame is nearly always that burst's data, or else the residual would have shown it.
    Return the number of frames that are kept.
    """
    kept, pulses_end, busy_until = 0, 0.0, 0.0
    for frame in frames:
        if is_settled(frame, first_row):
            chips = LONG_CHIPS if soft[frame.soft_at, 0] > 0 else SHORT_CHIPS
            pulses_end = frame.fraction + PREAMBLE_PULSES[-1] * chip_samples
            busy_until = max(busy_until, frame.fraction + chips * chip_samples)
        elif pulses_end < frame.fraction < busy_until:
            continue
        frames[kept] = frame
        kept += 1
    return kept


@kernel
def detect(
    count: int, noise: float, wave: Waveform, efforts: Array, chips: slicer.Workspace,
    work: preamble.Workspace, detector: Detector, frames: Array, soft: Array, found: int,
) -> int:  # fmt: skip
    """Add frames to the `found` that the chunk's magnitudes gave. Return the number of all frames.

    Call `load_residual` first. A frame's `soft_at` is its row of `soft`, and up to MAX_BURSTS more
    rows are used.
    """
    for n in range(found):
        if is_settled(frames[n], found):
            cancel(frames[n].fraction, soft[n], detector)
            # An effort that left so strong a burst in the samples would find its carrier.
            lower_least_effort(frames[n], least_effort(efforts, HUGE, HUGE, frames[n].snr_db))
    chip, width, thresholds = wave.chip_samples, detector.tile_samples, efforts[-1]
    spacing, tiles = SPACING_CHIPS * chip, (count + width - 1) // width
    first, end = MARGIN + spacing + 1, MARGIN + count - spacing - 1  # clear of other chunks' frames
    i, q = detector.residual_i[:], detector.residual_q[:]
    window_at = (HISTORY_SAMPLES + MARGIN + int(WINDOW_AT_CHIPS * chip)) // 8 * 8
    noise_power, first_row, row, tile = FLOOR_TO_POWER * noise * noise, found, found, -1
    spare = work.pulses_on_sample, work.pulses_between, work.quiet, work.score  # now done with
    while row < first_row + MAX_BURSTS:
        # 1. Find the next burst that has no frame yet.
        tile, power_to_noise = next_strong_window(
            i[window_at:], q[window_at:], tile + 1, tiles, width, noise_power,
            thresholds.power_to_noise,
        )  # fmt: skip
        if tile == tiles:
            break
        origin = MARGIN + tile * width - int(REACH_CHIPS * chip)
        x, y = i[HISTORY_SAMPLES + origin :], q[HISTORY_SAMPLES + origin :]
        burst = search_tile(x, y, noise_power, power_to_noise, wave, thresholds, detector, spare)
        if burst.start < 0 or not first < origin + burst.start < end:
            continue
        place, taken = place_of(origin + burst.start, frames, found, spacing)
        if taken and is_settled(frames[place], first_row):
            continue

        # 2. Slice the burst, give it a frame and subtract it.
        start, level, snr_db = slice_candidate(burst, wave, detector, chips, soft[row:])
        start, frame = origin + start, frames[found]
        min_snr_db = thresholds.coherent_snr_db if burst.step_rad else MIN_INCOHERENT_SNR_DB
        if not (snr_db >= min_snr_db and first < start < end):
            continue
        carrier_hz = burst.step_rad * chip * 1e6 / math.pi
        fill_header(start, carrier_hz, level, snr_db, soft[row], chips.reliabilities, frame)
        effort = least_effort(efforts, power_to_noise, burst.line_to_power, snr_db)
        frame.flags, frame.soft_at = frame.flags | effort << LEAST_EFFORT_SHIFT, row
        if not is_echo(frames, found, burst, chip, soft):
            total = insert_in_order(frames, found, spacing, first_row)
            if total >= 0:
                if snr_db >= MIN_CANCELLED_RESIDUAL_SNR_DB:
                    cancel(start, soft[row], detector)
                    tile = max(tile - TILES_BACK - 1, -1)
                found, row = total, row + 1
    return drop_false_starts(frames[:found], soft, chip, first_row)
