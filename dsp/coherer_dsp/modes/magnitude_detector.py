"""Detect bursts by their magnitudes alone, which works whether or not the carrier is coherent."""

import math

import numpy as np

from coherer_core.frames.header import LEAST_EFFORT_SHIFT
from coherer_core.kernels import Array, Record, kernel
from coherer_dsp.modes import preamble, segments, slicer
from coherer_dsp.modes.classifier import fill_header
from coherer_dsp.modes.formats import SHORT_BITS
from coherer_dsp.modes.preamble import MARGIN, SPACING_CHIPS, Chunk, Workspace
from coherer_dsp.modes.segments import SEGMENT
from coherer_dsp.modes.waveform import LONG_CHIPS, PREAMBLE_CHIPS, SHORT_CHIPS, Waveform

# The data of a burst this strong sets off many false alarms. So a burst that starts inside it is
# taken only if its own head has this SNR too.
STRONG_SNR_DB = 7.0
# Pulses fill half of the data's time, so a true burst's mean level there is about half of its
# preamble's score. A higher bound would reject weak bursts whose score noise has raised.
MIN_DATA_TO_SCORE = 0.3
# A search covers this many more samples on each side, in which a higher peak may lie.
REACH = 8
# A burst with this SNR is surely no false alarm. Another that starts inside it can be sliced only
# if it is stronger, so its data must exceed the first burst's by this ratio.
SURE_SNR_DB, MIN_LEVEL_RISE = 10.0, 1.2


@kernel
def passes_snr(thresholds: Record, head_db: float, snr_db: float) -> bool:
    return bool(
        head_db >= thresholds.head_snr_db
        and (snr_db >= thresholds.snr_db or head_db >= thresholds.overlapped_snr_db)
    )


@kernel
def least_effort(
    efforts: Array, pulses: float, quiet: float, data: float, noise: float, head_db: float,
    snr_db: float,
) -> int:  # fmt: skip
    """Return the first effort whose thresholds a burst passes. It must pass the last effort's."""
    for effort in range(len(efforts) - 1):
        thresholds = efforts[effort]
        if (
            pulses > max(thresholds.pulse_to_noise * noise, thresholds.pulse_to_quiet * quiet)
            and data >= thresholds.data_to_noise * noise
            and passes_snr(thresholds, head_db, snr_db)
        ):
            return effort
    return len(efforts) - 1


@kernel
def next_segment(
    ahead: Array, first: int, count: int, min_data: float, sure_until: int, min_stronger: float
) -> int:
    """Return the first sample of the next segment in which a burst may start, or at least `count`.

    `ahead` holds the level after each segment. Until `sure_until` it must reach `min_stronger`.
    """
    segment, covered, last = first // SEGMENT, sure_until // SEGMENT, (count - 1) // SEGMENT
    while segment < covered and segment <= last and ahead[segment] < min_stronger:
        segment += 1
    least = np.float32(min_data)
    while segment <= last and ahead[np.uint64(segment)] < least:
        segment += 1
    return segment * SEGMENT


@kernel
def find_preambles(
    magnitude: Array, count: int, noise: float, wave: Waveform, thresholds: Record, work: Workspace
) -> int:
    """List the preambles that start in the `count` samples from REACH. Return their number."""
    searched = (count + SEGMENT - 1) // SEGMENT * SEGMENT + 2 * REACH
    on_sample, between = work.pulses_on_sample[:searched], work.pulses_between[:searched]
    quiet, score = work.quiet[:searched], work.score[:searched]
    preamble.pulse_level(magnitude, wave.pulse_at[0], wave.pulse_weights[0], on_sample)
    preamble.pulse_level(magnitude, wave.pulse_at[1], wave.pulse_weights[1], between)
    preamble.quiet_level(magnitude, wave.quiet_at, quiet)
    min_level = thresholds.pulse_to_noise * noise
    preamble.score_preambles(
        on_sample, between, quiet, min_level, thresholds.pulse_to_quiet, score, work.candidates
    )
    radius = math.ceil(SPACING_CHIPS * wave.chip_samples)
    return preamble.list_peaks(work, REACH, REACH + count, radius)


@kernel
def detect(
    chunk: Chunk, noise: float, wave: Waveform, efforts: Array, work: Workspace,
    chips: slicer.Workspace, frames: Array, soft: Array,
) -> int:  # fmt: skip
    """Make a frame of each burst that starts in the chunk. Return their number.

    `efforts` has the thresholds of each effort, up to the one in use. A frame's `fraction` is left
    as its start among the chunk's magnitudes, and its `soft_at` as its row of `soft`.
    """
    thresholds, magnitude, ahead = efforts[-1], work.magnitude, work.data_levels
    segments.data_levels(work.levels, ahead)
    data_from = int(PREAMBLE_CHIPS * wave.chip_samples)
    data_count = int(2 * SHORT_BITS * wave.chip_samples)
    found = strong_until = sure_until = end = 0
    sure_data, count, loaded = 0.0, chunk.starts, chunk.loaded
    run_out = 2 * REACH + math.ceil(LONG_CHIPS * wave.chip_samples)
    min_data = thresholds.data_to_noise * noise
    while True:
        # 1. Search the next segment that precedes data for preambles.
        first = next_segment(ahead, end, count, min_data, sure_until, MIN_LEVEL_RISE * sure_data)
        if first >= count:
            return found
        end = first + SEGMENT  # A second segment is searched with the first, which costs less.
        if end < count and end > sure_until and ahead[end // SEGMENT] >= min_data:
            end += SEGMENT
        starts, origin = min(end, count) - first, MARGIN + first - REACH
        needed = origin + end - first + run_out
        loaded = preamble.load_samples(chunk, max(loaded, origin), needed, wave, work)
        peaks = find_preambles(magnitude[origin:], starts, noise, wave, thresholds, work)
        for peak in work.peaks[:peaks]:
            # 2. Reject most false alarms by the data's level, and then by the burst's head.
            on_sample, between = work.pulses_on_sample[peak], work.pulses_between[peak]
            at = origin + peak
            data = preamble.mean(magnitude[at + data_from : at + data_from + data_count])
            floor = MIN_LEVEL_RISE * sure_data if at - MARGIN < sure_until else 0.0
            if data < max(min_data, floor, MIN_DATA_TO_SCORE * work.score[peak]):
                continue
            start = at + (0.5 if between > on_sample else 0.0)
            start, head_db = slicer.slice_head(magnitude, start, wave, chips)
            if head_db < thresholds.head_snr_db or (head_db < STRONG_SNR_DB and at < strong_until):
                continue

            # 3. Slice the burst, and make its frame.
            start, amplitude, snr_db = slicer.slice_burst(
                magnitude, start, wave, chips, soft[found]
            )
            if amplitude > 0 and passes_snr(thresholds, head_db, snr_db):
                frame = frames[found]
                fill_header(start, 0.0, amplitude, snr_db, soft[found], chips.reliabilities, frame)
                pulses, quiet = max(on_sample, between), work.quiet[peak]
                effort = least_effort(efforts, pulses, quiet, data, noise, head_db, snr_db)
                frame.flags |= effort << LEAST_EFFORT_SHIFT
                if snr_db >= STRONG_SNR_DB:
                    length_chips = LONG_CHIPS if soft[found, 0] > 0 else SHORT_CHIPS
                    strong_until = at + int(length_chips * wave.chip_samples)
                    if snr_db >= SURE_SNR_DB:
                        sure_until, sure_data = strong_until - MARGIN - data_from, data
                frame.soft_at, found = found, found + 1
