"""Decide where bursts start, on a grid of cells of 4 bits.

In IQ a burst is a rise in power. A weak one can hide behind a strong one, so there is also a frame
one slot after each frame for as long as the channel stays busy. In a discriminator's audio the
noise is louder than a burst, and the mark is the 2,400 Hz tone of the training bits.
"""

from typing import NamedTuple

import numpy as np

from coherer_dsp.ais import BIT, SLOT
from coherer_queues.kernels import Array, Record, kernel, record

CELL = 4 * BIT  # samples, and one turn of the tone
SLOT_CELLS = SLOT // CELL
LONG, SHORT, TRAINING = 8, 4, 6  # cells after a rise, before it, and of the tone
# Frames lie at least this many cells apart, and the decoder looks less than half as far from each.
# So no two frames can give the same message.
SPACING = 16
MOST_SLOTS = 5
BEFORE = SLOT_CELLS + 2 * SPACING  # cells that must be at hand around one that is judged
AFTER = MOST_SLOTS * SLOT_CELLS + SPACING
FLOOR_CELLS = 2400  # the noise floor is the least power of the last second or two,
FLOOR_BIAS = 1.3  # which lies this far under the mean
BUSY = 1.4  # times the floor: Eb/N0 of 2 dB
TONE = np.exp(-2j * np.pi * np.arange(CELL) / CELL).astype(np.complex64)


class Boldness(NamedTuple):
    """What a burst needs to become a frame. Lower values hear more, and send more noise on."""

    rise: float  # in power
    tone: float  # the tone's share of the audio's power
    slots_before: int  # kept in a frame, so that the decoder can take a long burst off it


def channel_state() -> Record:
    return record(least="f4", last_least="f4", framed=("i8", SLOT_CELLS), last_framed="i8")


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
def tone_shares(audio: Array, share: Array) -> None:
    """For each cell, the tone's share of the power in the training bits that would start there."""
    share[:] = 0
    for c in range(len(share) - TRAINING):
        tone, total, squares = 0j, 0.0, 0.0
        for n in range(TRAINING * CELL):
            value = audio[c * CELL + n].real
            tone, total = tone + value * TONE[n % CELL], total + value
            squares += value * value
        swing = TRAINING * CELL * squares - total * total
        share[c] = 2 * abs(tone) ** 2 / swing if swing > 1e-6 * total * total else 0


@kernel
def track_floor(power: Array, c: int, cell: int, state: Record) -> float:
    """Take in cell `c`, which is `cell` of the stream. Cells that were never heard are 0."""
    if cell % FLOOR_CELLS == 0:
        state.last_least, state.least = state.least, 0
    if power[c] > 0 and power[c + LONG - 1] > 0:
        level = mean(power, c, LONG)
        if level < state.least or state.least == 0:
            state.least = level
    least = min(state.least, state.last_least) or max(state.least, state.last_least)
    return max(FLOOR_BIAS * least, 1e-30)


@kernel
def onset(power: Array, tones: Array, c: int, floor: float, bold: Boldness) -> float:
    """How much it looks as if a burst starts in cell `c`. It needs 1."""
    if len(tones):
        return tones[c] / bold.tone
    return mean(power, c, LONG) / (bold.rise * max(mean(power, c - SHORT, SHORT), floor))


@kernel
def starts_frame(
    power: Array, tones: Array, c: int, cell: int, floor: float, bold: Boldness, state: Record
) -> bool:
    if cell < state.last_framed + SPACING:
        return False
    score = onset(power, tones, c, floor, bold)
    follows = len(tones) == 0 and state.framed[cell % SLOT_CELLS] == cell - SLOT_CELLS
    if score < 1 and not (follows and mean(power, c + 1, LONG) > BUSY * floor):
        return False
    for later in range(c + 1, c + SPACING):
        if onset(power, tones, later, floor, bold) > max(score, 1):
            return False
    state.last_framed = state.framed[cell % SLOT_CELLS] = cell
    return True


@kernel
def busy_slots(power: Array, c: int, floor: float) -> int:
    """How many slots the burst from cell `c` may fill."""
    slots = 1
    while slots < MOST_SLOTS and mean(power, c + slots * SLOT_CELLS, LONG) > BUSY * floor:
        slots += 1
    return slots
