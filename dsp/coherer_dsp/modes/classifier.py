"""Estimate a frame's ICAO address and class from its soft bits, for the queue to rank it by."""

from typing import NamedTuple

import numpy as np

from coherer_core.frames.header import CLEAN, ERROR_MASKS, IDENTIFIES, SOFT_PER_NAT, FrameClass
from coherer_core.kernels import Array, Record, kernel
from coherer_dsp.modes.address import COARSE_TISB, announced_target
from coherer_dsp.modes.crc import CRC24_BIT_SYNDROMES, crc24_syndrome
from coherer_dsp.modes.formats import (
    ADVISORY_REGISTER,
    DECODED_FORMATS,
    EMERGENCY_IDENTITY_CODES,
    IDENTIFICATION_REGISTER,
    INTERROGATOR_CODES,
    LONG_BITS,
    SHORT_BITS,
)

EVENT, POSITION, OTHER = (int(c) for c in (FrameClass.EVENT, FrameClass.POSITION, FrameClass.OTHER))
# A bit this reliable gets no error mask, which would only match some other aircraft's address.
RELIABLE_BIT = 12 * SOFT_PER_NAT
UNUSED_NATS = 10  # the prior cost of a value that no aircraft should send
UNKNOWN_FORMAT_PENALTY_DB = 2  # A frame of no decoded format is given the chance of a weaker one.


class Logistic(NamedTuple):
    """A probability that rises with SNR along a logistic curve."""

    floor: float
    rise: float
    midpoint_db: float
    width_db: float


# These curves were fitted to simulated traffic. The first two give the probability that a frame
# holds a message, by how it was detected. The third gives the probability that a DF11's
# interrogator code is sure enough for the decoder to output the message.
MESSAGE_BY_MAGNITUDE = Logistic(0.2, 0.79, 7.6, 0.95)
MESSAGE_BY_CARRIER = Logistic(0.12, 0.87, 6.2, 1.9)
SURE_INTERROGATOR_CODE = Logistic(0.03, 0.97, 9.4, 1.8)


def _prior_costs(nats: dict[int, int]) -> Array:
    return SOFT_PER_NAT * np.array([nats.get(value, UNUSED_NATS) for value in range(32)])


# The prior cost of each value, from its rarity in ordinary traffic in nats. Positions are favoured,
# since they matter most.
FORMAT_COSTS = _prior_costs({17: 0, 11: 1, 0: 2, 4: 2, 20: 2, 5: 3, 21: 3, 16: 4, 18: 5})
TYPE_CODE_COSTS = _prior_costs(
    dict.fromkeys((0, 1, 2, 3, *range(14, 19), 20, 21, 22), 5)
    | dict.fromkeys((4, 5, 6, 7, 8, 28, 29, 31), 3)
    | {9: 2, 10: 2, 11: 0, 12: 0, 13: 2, 19: 1}
)


@kernel
def hard_field(soft: Array, first: int, width: int) -> int:
    """Return the value of a field by the hard decisions of its soft bits."""
    value = 0
    for b in range(first, first + width):
        value = value << 1 | (soft[b] > 0)
    return value


@kernel
def likeliest_value(soft: Array, prior_costs: Array) -> int:
    """Return the maximum a posteriori value of a field of five soft bits."""
    hard = best = hard_field(soft, 0, 5)
    least_cost = prior_costs[hard]
    if min(abs(soft[0]), abs(soft[1]), abs(soft[2]), abs(soft[3]), abs(soft[4])) >= least_cost:
        return hard
    for value in range(32):
        cost = prior_costs[value]
        for b in range(5):
            cost += abs(soft[b]) * ((value ^ hard) >> 4 - b & 1)
        if cost < least_cost:
            best, least_cost = value, cost
    return best


@kernel
def set_error_masks(soft: Array, bit_masks: Array, reliabilities: Array, frame: Record) -> None:
    """Store in the frame the masks of the least reliable bits, with the least reliable first.

    A bit's mask is the change that flipping it makes to the address. `reliabilities` is workspace.
    """
    unreliable = np.int8(0)
    for b in range(len(soft)):  # This vectorises, and spares most strong frames the sort.
        unreliable = np.int8(unreliable | (soft[b] > -RELIABLE_BIT) & (soft[b] < RELIABLE_BIT))
    if not unreliable:
        return
    reliabilities[:ERROR_MASKS] = RELIABLE_BIT
    for b in range(len(soft)):
        reliability, n = abs(soft[b]), ERROR_MASKS - 1
        if reliability < reliabilities[n]:  # This is an insertion sort.
            while n > 0 and reliability < reliabilities[n - 1]:
                reliabilities[n], frame.error_masks[n] = (
                    reliabilities[n - 1],
                    frame.error_masks[n - 1],
                )
                n -= 1
            reliabilities[n], frame.error_masks[n] = reliability, bit_masks[b]


@kernel
def guess_target(soft: Array, reliabilities: Array, frame: Record) -> int:
    """Set the frame's target, error masks and flags. Return its likeliest downlink format."""
    df = hard_df = hard_field(soft, 0, 5)
    frame.flags, frame.error_masks[:] = 0, 0
    if df in (11, 17, 18):
        remainder = crc24_syndrome(soft[: SHORT_BITS if df == 11 else LONG_BITS])
        if remainder < (INTERROGATOR_CODES if df == 11 else 1):
            frame.target, frame.flags = announced_target(soft), CLEAN
            return df
    df = likeliest_value(soft, FORMAT_COSTS)
    if df in (11, 17, 18):
        frame.target = announced_target(soft) if df == hard_df else hard_field(soft, 8, 24)
        # The address is sent as it is, so each mask is one bit, like a parity bit's syndrome.
        set_error_masks(soft[8:32], CRC24_BIT_SYNDROMES[-24:], reliabilities, frame)
        return df
    # The address is the syndrome, once the format's bits have been corrected.
    bits = LONG_BITS if df >= 16 else SHORT_BITS
    syndromes, address = CRC24_BIT_SYNDROMES[-bits:], crc24_syndrome(soft[:bits])
    for b in range(5):
        address ^= syndromes[b] * ((df ^ hard_df) >> 4 - b & 1)
    frame.target = address
    set_error_masks(soft[5:bits], syndromes[5:], reliabilities, frame)
    return df


@kernel
def classify(soft: Array, reliabilities: Array, frame: Record) -> bool:
    """Set the frame's target, class and flags.

    Return whether the hard decisions give a format that the decoder handles.
    """
    df = guess_target(soft, reliabilities, frame)
    frame.frame_class = OTHER
    if df == 18 and hard_field(soft, 5, 3) in (3, 4, 7):  # These control fields have no type code.
        frame.frame_class = POSITION if hard_field(soft, 5, 3) == COARSE_TISB else OTHER
    elif df in (17, 18):
        clean = frame.flags & CLEAN
        type_code = (
            hard_field(soft, 32, 5) if clean else likeliest_value(soft[32:], TYPE_CODE_COSTS)
        )
        if 5 <= type_code <= 22 and type_code != 19:
            frame.frame_class = POSITION
        elif 1 <= type_code <= 4:
            frame.error_masks[ERROR_MASKS - 1] = IDENTIFIES
        elif type_code == 28 and (hard_field(soft, 37, 3) == 2 or hard_field(soft, 40, 3) != 0):
            frame.frame_class = EVENT  # a collision advisory, or an emergency
    elif df in (5, 21) and hard_field(soft, 19, 13) in EMERGENCY_IDENTITY_CODES:
        frame.frame_class = EVENT
    elif (
        df in (16, 20, 21)
        and hard_field(soft, 32, 8) == ADVISORY_REGISTER
        and hard_field(soft, 40, 14) != 0
    ):
        frame.frame_class = EVENT  # an active collision advisory
    elif df in (20, 21) and hard_field(soft, 32, 8) == IDENTIFICATION_REGISTER:
        frame.error_masks[ERROR_MASKS - 1] = IDENTIFIES
    return hard_field(soft, 0, 5) in DECODED_FORMATS


@kernel
def probability(curve: Logistic, snr_db: float) -> float:
    odds_against = np.exp((curve.midpoint_db - snr_db) / curve.width_db)
    return float(curve.floor + curve.rise / (1 + odds_against))


@kernel
def fill_header(
    start: float, carrier_hz: float, amplitude: float, snr_db: float, soft: Array,
    reliabilities: Array, frame: Record,
) -> None:  # fmt: skip
    """Fill in a frame's header, with `start` as its `fraction`.

    `carrier_hz` is 0 for a burst that was detected by magnitude.
    """
    frame.fraction, frame.offset_hz = start, carrier_hz
    frame.level, frame.snr_db = amplitude, snr_db
    known_format = classify(soft, reliabilities, frame)
    curve = MESSAGE_BY_CARRIER if carrier_hz != 0 else MESSAGE_BY_MAGNITUDE
    chance = probability(curve, snr_db - UNKNOWN_FORMAT_PENALTY_DB * (not known_format))
    frame.chance = 1.0 if frame.flags & CLEAN else chance
    if hard_field(soft, 0, 5) == 11:
        frame.chance *= probability(SURE_INTERROGATOR_CODE, snr_db)
