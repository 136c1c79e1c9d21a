"""Detect the starts of bursts, on a grid of cells of 4 bits.

In IQ this is an energy detector: a burst is a rise in power. A strong burst can mask a weak one, so
a frame is also made one slot after each frame, for as long as the channel stays busy. In a
discriminator's audio the noise is louder than a burst, so a tone detector looks for the 2,400 Hz of
the training sequence.
"""

from typing import NamedTuple

import numpy as np

from coherer_core.kernels import Array, Record, kernel, record
from coherer_dsp.ais import BIT, SLOT

CELL = 4 * BIT  # samples, and one period of the tone
SLOT_CELLS = SLOT // CELL
POWER_CELLS, REFERENCE_CELLS, TRAINING_CELLS = 8, 4, 6  # after an edge, before it, and of the tone
# Frames lie at least this many cells apart, and the decoder looks less than half as far from each.
# So no two frames can give the same message.
MIN_SPACING = 16
MAX_SLOTS = 5
BEFORE = SLOT_CELLS + 2 * MIN_SPACING  # cells of context around the cell under test
AFTER = MAX_SLOTS * SLOT_CELLS + MIN_SPACING
FLOOR_CELLS = 2400  # the noise floor is the minimum power of the last second or two,
FLOOR_BIAS = 1.3  # which lies this far under the mean
BUSY_RATIO = 1.4  # times the floor: Eb/N0 of 2 dB
TONE = np.exp(-2j * np.pi * np.arange(CELL) / CELL).astype(np.complex64)


class Thresholds(NamedTuple):
    """Detection thresholds. Lower values detect more bursts, and give more false alarms."""

    power_ratio: float  # after the burst's start, over before it
    tone: float  # the tone's fraction of the audio's power
    slots_before: int  # kept in a frame, so that the decoder can cancel a long burst


def channel_state() -> Record:
    return record(
        minimum="f4", previous_minimum="f4", frame_cells=("i8", SLOT_CELLS), last_frame_cell="i8"
    )


@kernel
def cell_powers(samples: Array, power: Array) -> None:
    values = samples.view(np.float32)
    for c in range(len(power)):
        total, cell = np.float32(0), values[2 * CELL * c :]
        for n in range(2 * CELL):
            total += cell[n] * cell[n]
        power[c] = total / CELL


@kernel
def mean(power: Array, first: int, count: int) -> float:
    total = np.float32(0)
    for value in power[first : first + count]:
        total += value
    return float(total) / count


@kernel
def tone_fractions(audio: Array, fraction: Array) -> None:
    """For each cell, the tone's fraction of the power in a training sequence that starts there."""
    fraction[:] = 0
    for c in range(len(fraction) - TRAINING_CELLS):
        tone, total, squares = 0j, 0.0, 0.0
        for n in range(TRAINING_CELLS * CELL):
            value = audio[c * CELL + n].real
            tone, total = tone + value * TONE[n % CELL], total + value
            squares += value * value
        variance = TRAINING_CELLS * CELL * squares - total * total
        fraction[c] = 2 * abs(tone) ** 2 / variance if variance > 1e-6 * total * total else 0


@kernel
def track_noise_floor(power: Array, c: int, cell: int, state: Record) -> float:
    """Minimum statistics, updated with cell `c` (`cell` of the stream). Padding cells are 0."""
    if cell % FLOOR_CELLS == 0:
        state.previous_minimum, state.minimum = state.minimum, 0
    if power[c] > 0 and power[c + POWER_CELLS - 1] > 0:
        level = mean(power, c, POWER_CELLS)
        if level < state.minimum or state.minimum == 0:
            state.minimum = level
    minima = state.minimum, state.previous_minimum
    minimum = min(minima) or max(minima)
    return max(FLOOR_BIAS * minimum, 1e-30)


@kernel
def detection_statistic(
    power: Array, tones: Array, c: int, noise: float, thresholds: Thresholds
) -> float:
    """The evidence that a burst starts in cell `c`, scaled so that the threshold is 1."""
    if len(tones):
        return tones[c] / thresholds.tone
    reference = max(mean(power, c - REFERENCE_CELLS, REFERENCE_CELLS), noise)
    return mean(power, c, POWER_CELLS) / (thresholds.power_ratio * reference)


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
    """Whether cell `c` is a local peak over the threshold, or begins the next busy slot."""
    if cell < state.last_frame_cell + MIN_SPACING:
        return False
    score = detection_statistic(power, tones, c, noise, thresholds)
    follows = len(tones) == 0 and state.frame_cells[cell % SLOT_CELLS] == cell - SLOT_CELLS
    if score < 1 and not (follows and mean(power, c + 1, POWER_CELLS) > BUSY_RATIO * noise):
        return False
    for later in range(c + 1, c + MIN_SPACING):
        if detection_statistic(power, tones, later, noise, thresholds) > max(score, 1):
            return False
    state.last_frame_cell = state.frame_cells[cell % SLOT_CELLS] = cell
    return True


@kernel
def busy_slots(power: Array, c: int, noise: float) -> int:
    """How many slots the burst from cell `c` may fill."""
    slots = 1
    while (
        slots < MAX_SLOTS and mean(power, c + slots * SLOT_CELLS, POWER_CELLS) > BUSY_RATIO * noise
    ):
        slots += 1
    return slots
