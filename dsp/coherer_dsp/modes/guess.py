"""Guess a frame's aircraft and class from its bits as they are, for the queue to rank it by."""

import numpy as np

from coherer_dsp.modes.waveform import LONG_BITS, PREAMBLE_CHIPS, SHORT_BITS
from coherer_queues.frames import CLEAN, DOUBTS, FrameClass
from coherer_queues.kernels import Array, Record, kernel

EVENT, POSITION, OTHER = (int(c) for c in (FrameClass.EVENT, FrameClass.POSITION, FrameClass.OTHER))
EMERGENCY_SQUAWKS = (0x0AA2, 0x0A8A, 0x0AAA)  # 7500, 7600 and 7700, in the order of the pulses
RADAR_CODES = 80


def _powers_of_x() -> Array:
    powers = [1]
    for _ in range(LONG_BITS - 1):
        powers.append(powers[-1] << 1 ^ (0x1FFF409 if powers[-1] >> 23 else 0))
    return np.array(powers[::-1], np.int32)


PARITY = _powers_of_x()  # what each bit of a long message adds to the remainder


@kernel
def field(soft: Array, first: int, width: int) -> int:
    value = 0
    for b in range(first, first + width):
        value = value << 1 | (soft[b] > 0)
    return value


@kernel
def note_doubts(level: Array, first: int, effects: Array, frame: Record) -> None:
    """Note what the most suspect bits from `first` on would change in the target.

    A bit is suspect when even its weaker chip is strong, as under another burst's pulse.
    This overwrites `level`.
    """
    chips, suspicion = level[PREAMBLE_CHIPS + 2 * first :], level[: len(effects)]
    for b in range(len(effects)):
        suspicion[b] = min(chips[2 * b], chips[2 * b + 1])
    for n in range(DOUBTS):
        worst, most = 0, np.float32(0)
        for b in range(len(effects)):
            if suspicion[b] > most:
                worst, most = b, suspicion[b]
        frame.doubts[n], suspicion[worst] = effects[worst], 0


@kernel
def guess(soft: Array, level: Array, frame: Record) -> bool:
    """Set the frame's target, class and flags. Returns whether its format is one that we decode."""
    df = field(soft, 0, 5)
    parity = PARITY[0 if df >= 16 else LONG_BITS - SHORT_BITS :]
    remainder = np.int32(0)
    for b in range(len(parity)):
        remainder ^= parity[b] if soft[b] > 0 else np.int32(0)

    frame.target, frame.frame_class, frame.flags = remainder, OTHER, 0
    if df in (11, 17, 18):
        frame.target = field(soft, 8, 24)
        frame.flags = CLEAN if remainder < (RADAR_CODES if df == 11 else 1) else 0
    if frame.flags & CLEAN:
        frame.doubts[:] = 0
    elif df in (11, 17, 18):
        note_doubts(level, 8, PARITY[-24:], frame)  # whose last 24 entries are single bits
    else:
        note_doubts(level, 0, parity, frame)
    if df in (17, 18):
        type_code = field(soft, 32, 5)
        if 5 <= type_code <= 22 and type_code != 19:
            frame.frame_class = POSITION
        elif type_code == 28 and (field(soft, 37, 3) == 2 or field(soft, 40, 3) != 0):
            frame.frame_class = EVENT  # a collision advisory, or an emergency
    elif df in (5, 21) and field(soft, 19, 13) in EMERGENCY_SQUAWKS:
        frame.frame_class = EVENT
    elif df in (16, 20, 21) and field(soft, 32, 8) == 0x30 and field(soft, 40, 14) != 0:
        frame.frame_class = EVENT  # an active collision advisory
    return df in (0, 4, 5, 11, 16, 17, 18, 20, 21)
