"""Estimate a frame's ICAO address and class from hard decisions, for the queue to rank it by."""

import numpy as np

from coherer_dsp.modes.waveform import LONG_BITS, PREAMBLE_CHIPS, SHORT_BITS
from coherer_queues.coding.crc import CRC24_BIT_SYNDROMES, crc24_syndrome
from coherer_queues.coding.modes_address import COARSE_TISB, announced_target
from coherer_queues.frames.header import CLEAN, ERROR_MASKS, FrameClass
from coherer_queues.kernels import Array, Record, kernel

EVENT, POSITION, OTHER = (int(c) for c in (FrameClass.EVENT, FrameClass.POSITION, FrameClass.OTHER))
EMERGENCY_SQUAWKS = (0x0AA2, 0x0A8A, 0x0AAA)  # 7500, 7600 and 7700, in the order of the pulses
INTERROGATOR_CODES = 80


@kernel
def field(soft: Array, first: int, width: int) -> int:
    value = 0
    for b in range(first, first + width):
        value = value << 1 | (soft[b] > 0)
    return value


@kernel
def set_error_masks(level: Array, first: int, bit_masks: Array, frame: Record) -> None:
    """Store the address's error masks for the least reliable bits from `first` on.

    A bit is unreliable when even its weaker chip is strong, as under another burst's pulse. This
    overwrites `level`.
    """
    chips, interference = level[PREAMBLE_CHIPS + 2 * first :], level[: len(bit_masks)]
    for b in range(len(bit_masks)):
        interference[b] = min(chips[2 * b], chips[2 * b + 1])
    for n in range(ERROR_MASKS):
        worst, highest = 0, np.float32(0)
        for b in range(len(bit_masks)):
            if interference[b] > highest:
                worst, highest = b, interference[b]
        frame.error_masks[n], interference[worst] = bit_masks[worst], 0


@kernel
def classify(soft: Array, level: Array, frame: Record) -> bool:
    """Set the frame's target, class and flags. Returns whether its format is one that we decode."""
    df = field(soft, 0, 5)
    bits = LONG_BITS if df >= 16 else SHORT_BITS
    remainder = crc24_syndrome(soft[:bits])

    frame.target, frame.frame_class, frame.flags = remainder, OTHER, 0
    if df in (11, 17, 18):
        frame.target = announced_target(soft)
        frame.flags = CLEAN if remainder < (INTERROGATOR_CODES if df == 11 else 1) else 0
    if frame.flags & CLEAN:
        frame.error_masks[:] = 0
    elif df in (11, 17, 18):
        set_error_masks(level, 8, CRC24_BIT_SYNDROMES[-24:], frame)  # these are single bits
    else:
        set_error_masks(level, 0, CRC24_BIT_SYNDROMES[-bits:], frame)
    if df == 18 and field(soft, 5, 3) in (3, 4, 7):  # these have no type code
        frame.frame_class = POSITION if field(soft, 5, 3) == COARSE_TISB else OTHER
    elif df in (17, 18):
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


@kernel
def message_probability(snr_db: float, coherent: bool) -> float:
    """The probability that a frame holds a message: curves fitted to simulated traffic."""
    if coherent:
        return float(0.1 + 0.88 / (1 + np.exp((7.6 - snr_db) / 1.6)))
    return float(0.07 + 0.92 / (1 + np.exp((8.6 - snr_db) / 0.75)))


@kernel
def describe(
    start: float, carrier_hz: float, amplitude: float, snr_db: float, soft: Array, level: Array,
    frame: Record,
) -> None:  # fmt: skip
    """Fill in a frame, with `start` as its `fraction`. `carrier_hz` is 0 if it was not measured."""
    frame.fraction, frame.offset_hz, frame.level, frame.snr_db = (
        start,
        carrier_hz,
        amplitude,
        snr_db,
    )
    known_format = classify(soft, level, frame)
    chance = message_probability(snr_db - 2 * (not known_format), carrier_hz != 0)
    frame.chance = 1.0 if frame.flags & CLEAN else chance
