"""Detect the starts of bursts, on a grid of cells that are 4 bits long.

For IQ samples this is an energy detector, which looks for a rise in power. A strong burst can mask
the start of a weak burst, so a frame is also made one slot after each frame for as long as the
channel stays busy. In a discriminator's audio the noise is louder than a burst, so a tone detector
looks for the training sequence's 2,400 Hz instead.
"""

from typing import NamedTuple

import numpy as np

from coherer_core.kernels import Array, Record, kernel, record
from coherer_dsp.ais import BIT_SAMPLES, SLOT_SAMPLES

CELL_SAMPLES = 4 * BIT_SAMPLES  # one period of the training tone
SLOT_CELLS = SLOT_SAMPLES // CELL_SAMPLES
# The cells over which power is averaged, after and before a candidate start. Longer averages are
# less noisy, and place the start less sharply.
POWER_CELLS, REFERENCE_CELLS = 8, 4
TRAINING_CELLS = 6  # the length of the training sequence
# Frames lie at least this many cells apart, and the decoder searches less than half as far from
# each frame's start. So no two frames can give the same message.
MIN_SPACING_CELLS = 16
MAX_SLOTS = 5  # the longest burst
# The context that is needed on each side of the cell under test.
CELLS_BEFORE = SLOT_CELLS + 2 * MIN_SPACING_CELLS
CELLS_AFTER = MAX_SLOTS * SLOT_CELLS + MIN_SPACING_CELLS
FLOOR_CELLS = 2400  # the noise floor comes from the minimum power in the last one to two seconds
FLOOR_BIAS = 1.3  # the noise's mean power is this many times that minimum
BUSY_RATIO = 1.4  # a channel is busy above this many times the noise floor, an Eb/N0 of 2 dB
# Two bursts beat, which makes false rises in power. So where a burst runs on into the next slot,
# that slot's start keeps the earlier frame's score, up to this limit. A far stronger burst can
# still make a frame off the slots' grid.
MAX_INHERITED_SCORE = 2.5
GUARD_FROM, GUARD_CELLS = -5, 3  # the cells before a slot that only a longer burst fills
TONE = np.exp(-2j * np.pi * np.arange(CELL_SAMPLES) / CELL_SAMPLES).astype(np.complex64)


class Thresholds(NamedTuple):
    """Detection thresholds. Lower values detect more bursts, and give more false alarms."""

    power_ratio: float  # the power after a burst's start, divided by the power before
    tone: float  # the training tone's fraction of the audio's power
    slots_before: int  # earlier slots kept in a frame, so that the decoder can cancel a long burst


def channel_state() -> Record:
    """Make one channel's detector state, in which no frame has been made yet."""
    state = record(
        minimum="f4",  # the least power in this period of FLOOR_CELLS, or 0 if there is none yet
        previous_minimum="f4",
        frame_cells=("i8", SLOT_CELLS),  # the latest cell that began a frame, by place in a slot
        frame_scores=("f4", SLOT_CELLS),  # those frames' scores
        last_frame_cell="i8",
    )
    state.last_frame_cell = state.frame_cells = -2 * SLOT_SAMPLES  # long before the first cell
    return state


@kernel
def cell_powers(samples: Array, power: Array) -> None:
    """Fill `power` with each cell's mean power."""
    values = samples.view(np.float32)
    for c in range(len(power)):
        total, cell = np.float32(0), values[2 * CELL_SAMPLES * c :]
        for n in range(2 * CELL_SAMPLES):
            total += cell[n] * cell[n]
        power[c] = total / CELL_SAMPLES


@kernel
def mean_power(power: Array, first: int, count: int) -> float:
    total = np.float32(0)
    for value in power[first : first + count]:
        total += value
    return float(total) / count


@kernel
def tone_fractions(audio: Array, fraction: Array) -> None:
    """Fill in, for each cell, the tone's share of the power in the TRAINING_CELLS from there."""
    fraction[:] = 0
    for c in range(len(fraction) - TRAINING_CELLS):
        tone, total, squares = 0j, 0.0, 0.0
        for n in range(TRAINING_CELLS * CELL_SAMPLES):
            value = audio[c * CELL_SAMPLES + n].real
            tone, total = tone + value * TONE[n % CELL_SAMPLES], total + value
            squares += value * value
        variance = TRAINING_CELLS * CELL_SAMPLES * squares - total * total
        fraction[c] = 2 * abs(tone) ** 2 / variance if variance > 1e-6 * total * total else 0


@kernel
def track_noise_floor(power: Array, c: int, cell: int, state: Record) -> float:
    """Update the minimum statistics with `power[c]`, and return the noise floor.

    `cell` counts cells from the stream's start. Cells of padding have a power of 0, and are
    ignored.
    """
    if cell % FLOOR_CELLS == 0:
        state.previous_minimum, state.minimum = state.minimum, 0
    if power[c] > 0 and power[c + POWER_CELLS - 1] > 0:
        level = mean_power(power, c, POWER_CELLS)
        if level < state.minimum or state.minimum == 0:
            state.minimum = level
    minima = state.minimum, state.previous_minimum
    minimum = min(minima) or max(minima)
    return max(FLOOR_BIAS * minimum, 1e-30)


@kernel
def detection_statistic(
    power: Array, tones: Array, c: int, noise: float, thresholds: Thresholds
) -> float:
    """Return the evidence that a burst starts in cell `c`, scaled so that the threshold is 1."""
    if len(tones):
        return tones[c] / thresholds.tone
    reference = max(mean_power(power, c - REFERENCE_CELLS, REFERENCE_CELLS), noise)
    return mean_power(power, c, POWER_CELLS) / (thresholds.power_ratio * reference)


@kernel
def inherited_score(power: Array, c: int, cell: int, noise: float, state: Record) -> float:
    """Return the score that cell `c` has from a frame one slot earlier, or 0 if it has none."""
    if state.frame_cells[cell % SLOT_CELLS] != cell - SLOT_CELLS:
        return 0.0
    if not mean_power(power, c + 1, POWER_CELLS) > BUSY_RATIO * noise:
        return 0.0
    if mean_power(power, c + GUARD_FROM, GUARD_CELLS) > BUSY_RATIO * noise:
        return min(float(state.frame_scores[cell % SLOT_CELLS]), MAX_INHERITED_SCORE)
    return 1.0


@kernel
def starts_frame(
    power: Array,
    tones: Array,
    c: int,
    cell: int,
    noise: float,
    thresholds: Thresholds,
    state: Record,
) -> bool:
    """Return whether cell `c` is a local peak over the threshold, or begins the next busy slot."""
    if cell < state.last_frame_cell + MIN_SPACING_CELLS:
        return False
    score = detection_statistic(power, tones, c, noise, thresholds)
    if len(tones) == 0:
        score = max(score, inherited_score(power, c, cell, noise, state))
    if score < 1:
        return False
    for n in range(1, MIN_SPACING_CELLS):
        if detection_statistic(power, tones, c + n, noise, thresholds) > score:
            return False
        if len(tones) == 0 and inherited_score(power, c + n, cell + n, noise, state) > score:
            return False
    state.frame_scores[cell % SLOT_CELLS] = score
    state.last_frame_cell = state.frame_cells[cell % SLOT_CELLS] = cell
    return True


@kernel
def busy_slots(power: Array, c: int, noise: float) -> int:
    """Return how many slots the burst that starts in cell `c` may fill."""
    slots = 1
    while (
        slots < MAX_SLOTS
        and mean_power(power, c + slots * SLOT_CELLS, POWER_CELLS) > BUSY_RATIO * noise
    ):
        slots += 1
    return slots
