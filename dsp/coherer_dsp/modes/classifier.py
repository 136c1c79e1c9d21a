"""Estimate a frame's ICAO address and class from its soft bits, for the queue to rank it by."""

import numpy as np

from coherer_core.frames.header import CLEAN, ERROR_MASKS, SOFT_PER_NAT, FrameClass
from coherer_core.frames.identity import IDENTIFIES
from coherer_core.kernels import Array, Record, kernel
from coherer_dsp.modes.address import COARSE_TISB, announced_target
from coherer_dsp.modes.crc import CRC24_BIT_SYNDROMES, crc24_syndrome
from coherer_dsp.modes.waveform import LONG_BITS, SHORT_BITS

EVENT, POSITION, OTHER = (int(c) for c in (FrameClass.EVENT, FrameClass.POSITION, FrameClass.OTHER))
EMERGENCY_SQUAWKS = (0x0AA2, 0x0A8A, 0x0AAA)  # 7500, 7600 and 7700, in the order of the pulses
INTERROGATOR_CODES = 80
SURE_BIT = 12 * SOFT_PER_NAT  # a surer bit gets no mask, which could only name a neighbour
UNUSED_NATS = 10


def _prior_costs(nats: dict[int, int]) -> Array:
    return SOFT_PER_NAT * np.array([nats.get(value, UNUSED_NATS) for value in range(32)])


# Each value's rarity in a usual sky, in nats. Positions are favoured, since they matter most.
FORMAT_COSTS = _prior_costs({17: 0, 11: 1, 0: 2, 4: 2, 20: 2, 5: 3, 21: 3, 16: 4, 18: 5})
TYPE_CODE_COSTS = _prior_costs(
    dict.fromkeys((0, 1, 2, 3, *range(14, 19), 20, 21, 22), 5)
    | dict.fromkeys((4, 5, 6, 7, 8, 28, 29, 31), 3)
    | {9: 2, 10: 2, 11: 0, 12: 0, 13: 2, 19: 1}
)


@kernel
def field(soft: Array, first: int, width: int) -> int:
    value = 0
    for b in range(first, first + width):
        value = value << 1 | (soft[b] > 0)
    return value


@kernel
def likeliest(soft: Array, prior_costs: Array) -> int:
    """The maximum a posteriori value of a field of five soft bits."""
    hard = best = field(soft, 0, 5)
    least = prior_costs[hard]
    if min(abs(soft[0]), abs(soft[1]), abs(soft[2]), abs(soft[3]), abs(soft[4])) >= least:
        return hard
    for value in range(32):
        cost = prior_costs[value]
        for b in range(5):
            cost += abs(soft[b]) * ((value ^ hard) >> 4 - b & 1)
        if cost < least:
            best, least = value, cost
    return best


@kernel
def set_error_masks(soft: Array, bit_masks: Array, scratch: Array, frame: Record) -> None:
    """Store the address's error masks for the least reliable of the bits, the least first."""
    scratch[:ERROR_MASKS] = SURE_BIT
    for b in range(len(soft)):
        reliability, n = abs(soft[b]), ERROR_MASKS - 1
        if reliability < scratch[n]:  # an insertion sort
            while n > 0 and reliability < scratch[n - 1]:
                scratch[n], frame.error_masks[n] = scratch[n - 1], frame.error_masks[n - 1]
                n -= 1
            scratch[n], frame.error_masks[n] = reliability, bit_masks[b]


@kernel
def guess_target(soft: Array, scratch: Array, frame: Record) -> int:
    """Set the frame's target, error masks and flags. Returns its likeliest downlink format."""
    df = hard_df = field(soft, 0, 5)
    frame.flags, frame.error_masks[:] = 0, 0
    if df in (11, 17, 18):
        remainder = crc24_syndrome(soft[: SHORT_BITS if df == 11 else LONG_BITS])
        if remainder < (INTERROGATOR_CODES if df == 11 else 1):
            frame.target, frame.flags = announced_target(soft), CLEAN
            return df
    df = likeliest(soft, FORMAT_COSTS)
    if df in (11, 17, 18):
        frame.target = announced_target(soft) if df == hard_df else field(soft, 8, 24)
        set_error_masks(soft[8:32], CRC24_BIT_SYNDROMES[-24:], scratch, frame)  # single bits
        return df
    bits = LONG_BITS if df >= 16 else SHORT_BITS
    syndromes, address = CRC24_BIT_SYNDROMES[-bits:], crc24_syndrome(soft[:bits])
    for b in range(5):
        address ^= syndromes[b] * ((df ^ hard_df) >> 4 - b & 1)
    frame.target = address
    set_error_masks(soft[5:bits], syndromes[5:], scratch, frame)
    return df


@kernel
def classify(soft: Array, level: Array, frame: Record) -> bool:
    """Set the frame's target, class and flags. This overwrites `level`.

    Returns whether the hard decisions give a format that we decode.
    """
    df = guess_target(soft, level, frame)
    frame.frame_class = OTHER
    if df == 18 and field(soft, 5, 3) in (3, 4, 7):  # these have no type code
        frame.frame_class = POSITION if field(soft, 5, 3) == COARSE_TISB else OTHER
    elif df in (17, 18):
        clean = frame.flags & CLEAN
        type_code = field(soft, 32, 5) if clean else likeliest(soft[32:], TYPE_CODE_COSTS)
        if 5 <= type_code <= 22 and type_code != 19:
            frame.frame_class = POSITION
        elif 1 <= type_code <= 4:
            frame.error_masks[ERROR_MASKS - 1] = IDENTIFIES
        elif type_code == 28 and (field(soft, 37, 3) == 2 or field(soft, 40, 3) != 0):
            frame.frame_class = EVENT  # a collision advisory, or an emergency
    elif df in (5, 21) and field(soft, 19, 13) in EMERGENCY_SQUAWKS:
        frame.frame_class = EVENT
    elif df in (16, 20, 21) and field(soft, 32, 8) == 0x30 and field(soft, 40, 14) != 0:
        frame.frame_class = EVENT  # an active collision advisory
    elif df in (20, 21) and field(soft, 32, 8) == 0x20:
        frame.error_masks[ERROR_MASKS - 1] = IDENTIFIES
    return field(soft, 0, 5) in (0, 4, 5, 11, 16, 17, 18, 20, 21)


@kernel
def message_probability(snr_db: float, coherent: bool) -> float:
    """The probability that a frame holds a message: curves fitted to simulated traffic."""
    if coherent:
        return float(0.1 + 0.88 / (1 + np.exp((7.6 - snr_db) / 1.6)))
    return float(0.07 + 0.92 / (1 + np.exp((8.6 - snr_db) / 0.75)))


@kernel
def sure_code_probability(snr_db: float) -> float:
    """The probability that a DF11's interrogator code is sure enough to be written, fitted too."""
    return float(1 / (1 + np.exp((9.0 - snr_db) / 1.7)))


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
    if field(soft, 0, 5) == 11:
        frame.chance *= sure_code_probability(snr_db)
