"""Detect bursts by their magnitudes alone, which needs no steady carrier."""

import math

import numpy as np

from coherer_core.frames.header import LEAST_EFFORT_SHIFT
from coherer_core.kernels import Array, Record, kernel
from coherer_dsp.modes import preamble
from coherer_dsp.modes.classifier import describe
from coherer_dsp.modes.preamble import MARGIN, SPACING_CHIPS, Workspace
from coherer_dsp.modes.slicer import head_snr_db, refine_start, soft_slice
from coherer_dsp.modes.waveform import LONG_CHIPS, PREAMBLE_CHIPS, SHORT_BITS, SHORT_CHIPS, Waveform

CLEAR_SNR_DB = (
    7.0  # Such a burst's data sets off many false alarms, so one inside it needs as much.
)


@kernel
def passes_snr(thresholds: Record, head_db: float, snr_db: float) -> bool:
    return bool(
        head_db >= thresholds.head_snr_db
        and (snr_db >= thresholds.snr_db or head_db >= thresholds.overlapped_snr_db)
    )


@kernel
def least_effort(
    rungs: Array, pulses: float, quiet: float, body: float, noise: float, head_db: float,
    snr_db: float,
) -> int:  # fmt: skip
    """The first rung whose thresholds a burst passes, given that it passes those of the last."""
    for effort in range(len(rungs) - 1):
        rung = rungs[effort]
        if (
            pulses > max(rung.pulse_to_noise * noise, rung.pulse_to_quiet * quiet)
            and body >= rung.data_to_noise * noise
            and passes_snr(rung, head_db, snr_db)
        ):
            return effort
    return len(rungs) - 1


@kernel
def detect(
    count: int, noise: float, wave: Waveform, rungs: Array, work: Workspace,
    frames: Array, soft: Array,
) -> int:  # fmt: skip
    """Find the bursts that start in the chunk's first `count` magnitudes, and say how many.

    A frame's `fraction` is left as its start, in magnitudes.
    """
    thresholds, magnitude, searched = rungs[-1], work.rows[0], count + 2 * MARGIN
    whole, half = work.rows[1, :searched], work.rows[2, :searched]
    quiet, score = work.rows[3, :searched], work.rows[4, :searched]
    preamble.pulse_level(magnitude, wave.pulse_at[0], wave.pulse_weights[0], whole)
    preamble.pulse_level(magnitude, wave.pulse_at[1], wave.pulse_weights[1], half)
    preamble.quiet_level(magnitude, wave.quiet_at, quiet)
    min_level = thresholds.pulse_to_noise * noise
    preamble.threshold_preambles(
        whole, half, quiet, min_level, thresholds.pulse_to_quiet, score, work.candidates
    )

    found, radius = 0, math.ceil(SPACING_CHIPS * wave.chip)
    body_from, body_count = int(PREAMBLE_CHIPS * wave.chip), int(2 * SHORT_BITS * wave.chip)
    busy_until = 0
    eights = work.candidates.view(np.uint64)  # most are 0, so skip them eight at a time
    for eight in range(MARGIN // 8, (MARGIN + count + 7) // 8):
        if eights[eight] == 0:
            continue
        for at in range(8 * eight, min(8 * eight + 8, MARGIN + count)):
            if not (work.candidates[at] and preamble.is_peak(score, at, radius)):
                continue
            body = preamble.mean(magnitude[at + body_from : at + body_from + body_count])
            if body < thresholds.data_to_noise * noise or body < 0.3 * score[at]:
                continue
            start = at + (0.5 if half[at] > whole[at] else 0.0)
            head_db = head_snr_db(magnitude, start, wave, work.chips)
            if head_db < thresholds.head_snr_db or (head_db < CLEAR_SNR_DB and at < busy_until):
                continue
            start = refine_start(magnitude, start, wave, work.chips)
            amplitude, snr_db = soft_slice(magnitude, start, wave, work.chips, soft[found])
            if amplitude > 0 and passes_snr(thresholds, head_db, snr_db):
                describe(start, 0.0, amplitude, snr_db, soft[found], work.chips[0], frames[found])
                pulses = max(whole[at], half[at])
                effort = least_effort(rungs, pulses, quiet[at], body, noise, head_db, snr_db)
                frames[found].flags |= effort << LEAST_EFFORT_SHIFT
                if snr_db >= CLEAR_SNR_DB:
                    chips = LONG_CHIPS if soft[found, 0] > 0 else SHORT_CHIPS
                    busy_until = at + int(chips * wave.chip)
                frames[found].soft_at, found = found, found + 1
    return found
