"""Detect bursts by their magnitudes alone, which works whether or not the carrier is coherent."""

import math

import numpy as np

from coherer_core.frames.header import LEAST_EFFORT_SHIFT
from coherer_core.kernels import Array, Record, kernel
from coherer_dsp.modes import preamble, slicer
from coherer_dsp.modes.classifier import fill_header
from coherer_dsp.modes.formats import SHORT_BITS
from coherer_dsp.modes.preamble import MARGIN, SPACING_CHIPS, Workspace
from coherer_dsp.modes.waveform import LONG_CHIPS, PREAMBLE_CHIPS, SHORT_CHIPS, Waveform

# The data of a burst this strong sets off many false alarms. So a burst that starts inside it is
# taken only if its own head has this SNR too.
STRONG_SNR_DB = 7.0
# Pulses fill half of the data's time, so a true burst's mean level there is about half of its
# preamble's score. A higher bound would reject weak bursts whose score noise has raised.
MIN_DATA_TO_SCORE = 0.3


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
def detect(
    count: int, noise: float, wave: Waveform, efforts: Array, work: Workspace,
    chips: slicer.Workspace, frames: Array, soft: Array,
) -> int:  # fmt: skip
    """Make a frame of each burst that starts in the chunk's `count` samples. Return their number.

    `efforts` has the thresholds of each effort, up to the one in use. A frame's `fraction` is left
    as its start among the chunk's magnitudes, and its `soft_at` as its row of `soft`.
    """
    thresholds, magnitude, searched = efforts[-1], work.magnitude, count + 2 * MARGIN
    on_sample, between = work.pulses_on_sample[:searched], work.pulses_between[:searched]
    quiet, score = work.quiet[:searched], work.score[:searched]
    preamble.pulse_level(magnitude, wave.pulse_at[0], wave.pulse_weights[0], on_sample)
    preamble.pulse_level(magnitude, wave.pulse_at[1], wave.pulse_weights[1], between)
    preamble.quiet_level(magnitude, wave.quiet_at, quiet)
    min_level = thresholds.pulse_to_noise * noise
    preamble.threshold_preambles(
        on_sample, between, quiet, min_level, thresholds.pulse_to_quiet, score, work.candidates
    )

    found, radius = 0, math.ceil(SPACING_CHIPS * wave.chip_samples)
    data_from = int(PREAMBLE_CHIPS * wave.chip_samples)
    data_count = int(2 * SHORT_BITS * wave.chip_samples)
    strong_until = 0
    words = work.candidates.view(np.uint64)  # Few samples are marked, so test eight at a time.
    for word in range(MARGIN // 8, (MARGIN + count + 7) // 8):
        if words[word] == 0:
            continue
        for at in range(8 * word, min(8 * word + 8, MARGIN + count)):
            if not (work.candidates[at] and preamble.is_peak(score, at, radius)):
                continue
            data = preamble.mean(magnitude[at + data_from : at + data_from + data_count])
            if data < thresholds.data_to_noise * noise or data < MIN_DATA_TO_SCORE * score[at]:
                continue
            start = at + (0.5 if between[at] > on_sample[at] else 0.0)
            head_db = slicer.head_snr_db(magnitude, start, wave, chips)
            if head_db < thresholds.head_snr_db or (head_db < STRONG_SNR_DB and at < strong_until):
                continue
            start = slicer.refine_start(magnitude, start, wave, chips)
            amplitude, snr_db = slicer.slice_burst(magnitude, start, wave, chips, soft[found])
            if amplitude > 0 and passes_snr(thresholds, head_db, snr_db):
                frame = frames[found]
                fill_header(start, 0.0, amplitude, snr_db, soft[found], chips.reliabilities, frame)
                pulses = max(on_sample[at], between[at])
                effort = least_effort(efforts, pulses, quiet[at], data, noise, head_db, snr_db)
                frame.flags |= effort << LEAST_EFFORT_SHIFT
                if snr_db >= STRONG_SNR_DB:
                    length_chips = LONG_CHIPS if soft[found, 0] > 0 else SHORT_CHIPS
                    strong_until = at + int(length_chips * wave.chip_samples)
                frame.soft_at, found = found, found + 1
    return found
